"""From a step's records to its history, its figures and its judgement, in bounded memory.

The checker judges each message or chat alone, so they are dealt into shards on disk and judged a
shard at a time, each with the joins and the moves of the clock.
"""

from __future__ import annotations

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import UNSET
from msgspec.structs import astuple, replace

from ...models.checker import judge
from ...models.contracts import CONTRACTS
from ...models.errors import UsageError
from ...models.history import Error, Operation, overlapping
from ...models.history_file import header_line, operation_line
from ...models.judgement import Violation
from ...models.load import WORKLOADS
from ...models.result import Run
from ...targets.disk import full_folder, tells_of_a_full_disk
from ...targets.secrets import hide
from .figures import Figures
from .protocol import Plan
from .recording import Recording, Track

SHARD_OPERATIONS = 5_000
_SHARED = ("join", "advance")
_NO_CONNECTION = ("too many clients", "too many connections", "connection slots are reserved")

#: The likeliest start and end on the master's clock, of an operation that counts for overlap.
_Span = tuple[int, int] | None


def lacks_connections(message: str) -> bool:
    return any(phrase in message for phrase in _NO_CONNECTION)


@dataclass
class Audit:
    figures: Figures
    run: Run
    violations: dict[str, Violation] = field(default_factory=dict)
    #: Whether every record arrived from a step that ran to its end. If not, no history is kept.
    whole: bool = True
    lost: int = 0
    out_of_connections: bool = False


def audit(plan: Plan, recording: Recording, history: Path, folder: Path) -> Audit:
    contract = WORKLOADS[plan.workload]
    found = Audit(Figures(recording.window), Run("load", contract, plan.database))
    shards = _Shards(folder, recording.records // SHARD_OPERATIONS + 1)
    partial = history.with_name(f".{history.name}.{plan.prefix}")
    try:
        with partial.open("wb") as file:
            file.write(header_line(contract, plan.profile))
            for track in recording.tracks:
                _merge(track, file, shards, found)
        shards.flush()
        closed = all(track.made is not None for track in recording.tracks)
        found.whole = closed and not (found.lost or recording.problem or found.out_of_connections)
        if found.whole:
            partial.replace(history)
    except OSError as error:
        remedy = "Choose another --out."
        if tells_of_a_full_disk(str(error)):
            remedy = full_folder(history.parent)
        raise UsageError(
            f"Cannot write the history {history.name}: {error.strerror}. {remedy}"
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()
    for number, shard in enumerate(shards):
        _count_overlap(shard, found.figures)
        _judge(plan, [operation for operation, _ in shard], shards.shared, number == 0, found)
    found.run.overlapped = found.figures.overlapped
    return found


def _merge(track: Track, history: BinaryIO, shards: _Shards, found: Audit) -> None:
    clock, arrived = track.clock, 0
    for batch in track.batches():
        arrived += len(batch)
        for actor, op, args, start, end, ok, failure, late in batch:
            operation, likely = Operation(actor, op, args, start, end, ok), 0
            if clock is not None:
                # Widened to all that it may have covered, so no order is assumed that did not hold.
                least, likely, _ = clock.offset(start)
                operation.start = start + least
                operation.end = max(end + clock.offset(end)[2], operation.start)
            if failure is not None:
                operation.ok, operation.error = UNSET, Error(failure[0], hide(failure[1]))
                found.out_of_connections |= lacks_connections(failure[1])
            history.write(operation_line(operation))
            counts = found.figures.add(operation, start + likely, end - start + late)
            shards.add(operation, (start + likely, end + likely) if counts else None)
    if track.made is not None:
        found.lost += abs(track.made - arrived)


def _subject(operation: Operation) -> str:
    args = operation.args
    return str(args["chat"] if "chat" in args else args.get("message", operation.ok))


def _count_overlap(shard: list[tuple[Operation, _Span]], figures: Figures) -> None:
    rivals = defaultdict(list)
    for operation, span in shard:
        if span is not None:
            rivals[_subject(operation)].append(replace(operation, start=span[0], end=span[1]))
    figures.overlapped += sum(map(overlapping, rivals.values()))


def _judge(
    plan: Plan, operations: list[Operation], shared: list[Operation], first: bool, found: Audit
) -> None:
    contract, profile = WORKLOADS[plan.workload], plan.profile
    if found.whole:
        judgement = judge(contract, profile, [*shared, *operations])
        if not first:
            judgement.operations -= len(shared)
            for invariant in ("no-leaked-error", "progress"):
                judgement.exercised[invariant] -= sum(each.error is None for each in shared)
        found.run.record(
            CONTRACTS[contract], [*shared, *operations] if first else operations, judgement
        )
    elif plan.workload in ("herd", "spread"):
        # What is missing could explain any other fault, but where nothing is ever released, no
        # missing record explains two winners.
        wins = [op for op in operations if op.op == "claim" and op.outcome in ("claimed", "true")]
        judgement = judge(contract, replace(profile, ops=frozenset({"claim"})), wins)
    else:
        return
    found.violations = judgement.violations | found.violations


class _Shards:
    def __init__(self, folder: Path, count: int) -> None:
        self.shared: list[Operation] = []
        self._paths = [folder / f"{number}.shard" for number in range(count)]
        self._waiting: dict[int, list[tuple[tuple[Any, ...], _Span]]] = defaultdict(list)
        self._size = 0

    def add(self, operation: Operation, span: _Span) -> None:
        if operation.op in _SHARED:
            self.shared.append(operation)
            return
        number = zlib.crc32(_subject(operation).encode(errors="replace")) % len(self._paths)
        self._waiting[number].append((astuple(operation), span))
        self._size += 1
        if self._size >= SHARD_OPERATIONS + 10 * len(self._paths):
            self.flush()

    def flush(self) -> None:
        for number, chunk in self._waiting.items():
            with self._paths[number].open("ab") as file:
                pickle.dump(chunk, file)
        self._waiting.clear()
        self._size = 0

    def __iter__(self) -> Iterator[list[tuple[Operation, _Span]]]:
        for path in self._paths:
            shard: list[tuple[Operation, _Span]] = []
            with suppress(FileNotFoundError, EOFError), path.open("rb") as file:
                while True:
                    shard += [(Operation(*fields), span) for fields, span in pickle.load(file)]
            yield shard
