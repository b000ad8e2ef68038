"""A finding of recorded requests as a replay file, which holds the requests and their rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from ....models.errors import UsageError
from ....models.scenario import actor_name
from ....reports.replay_file import (
    RaceReplay,
    Recording,
    StoredRequest,
    StoredTable,
    write_race_replay,
)
from ....targets.rows import Rows, TableRows, Tagged, Value
from ..service.call_group import CallGroup
from ..service.pair_search import Found
from .credentials import Credentials
from .request import RecordedRequest

#: With more, a file would be too large to read back. Its replay then runs the tests again.
_MOST_TEXT = 16 << 20


def write_replay(
    found: Found, target: str, path: Path, variables: Mapping[str, str], apart: bool
) -> None:
    """`variables` are those that the tests ran with."""
    credentials, group = Credentials(variables), found.group
    calls = [call for call in group.calls if isinstance(call, RecordedRequest)]
    recording = Recording({call.label[:200]: _stored(call, credentials) for call in calls})
    rows = calls[0].rows
    if rows is not None and sum(len(each.text) for each in rows.tables.values()) < _MOST_TEXT:
        recording.counters = rows.counters
        recording.tables = {
            name: StoredTable([*table.columns], _changed(table.values(), credentials.removed))
            for name, table in rows.tables.items()
        }
    labels = {actor_name(index): call.label for index, call in enumerate(calls)}
    write_race_replay(found.finding, target, labels, path, apart, group.repeats, recording)


def group_in(replay: RaceReplay, variables: Mapping[str, str]) -> CallGroup:
    assert replay.recording is not None
    credentials, recording, rows = Credentials(variables), replay.recording, None
    if recording.tables is not None:
        tables = {
            name: TableRows.of(table.columns, _changed(table.rows, credentials.filled))
            for name, table in recording.tables.items()
        }
        rows = Rows(tables, recording.counters)
    requests = {
        name: _request(name, each, rows, credentials) for name, each in recording.requests.items()
    }
    if list(replay.calls) not in (["a", "b"], ["a", "b", "c"]) or len(requests) > 2:
        raise UsageError("The finding is not of a pair of requests. Use one that deadheat wrote.")
    group = CallGroup(tuple(map(requests.__getitem__, replay.calls.values())), (), replay.repeats)
    return group.apart() if replay.apart else group


def _stored(request: RecordedRequest, credentials: Credentials) -> StoredRequest:
    headers = {name: credentials.removed_from_header(it) for name, it in request.headers.items()}
    path, status = credentials.removed(request.path), request.expect or 0
    stored = StoredRequest(request.method, path, status, headers, origin=request.origin)
    try:
        stored.body = credentials.removed(request.content.decode())
    except UnicodeError:
        stored.hex = credentials.removed(request.content.hex())
    return stored


def _request(
    name: str, stored: StoredRequest, rows: Rows | None, credentials: Credentials
) -> RecordedRequest:
    try:
        content = credentials.filled(stored.body).encode()
        content += bytes.fromhex(credentials.filled(stored.hex))
    except ValueError:
        raise UsageError(
            f"The body of {name} is damaged. Use a file that deadheat wrote."
        ) from None
    return RecordedRequest(
        name=name,
        method=stored.method,
        path=credentials.filled(stored.path),
        headers={key: credentials.filled_header(value) for key, value in stored.headers.items()},
        content=content,
        expect=stored.status,
        origin=stored.origin,
        signature=name,
        rows=rows,
        wrote=True,
    )


def _changed(rows: list[list[Value]], change: Callable[[str], str]) -> list[list[Value]]:
    def changed(value: Value) -> Value:
        if isinstance(value, Tagged) and value.hex:
            return Tagged(hex=change(value.hex))
        return change(value) if isinstance(value, str) else value

    return [[*map(changed, row)] for row in rows]
