"""Whether a chat fits the specification with no waiver used, in time linear in a long chat.

It names no invariant. tests/models/transcript/test_fast_judge.py compares the two.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence

from ..linearizability import Broken, OrderSearch, search
from .chat import Chat, ChatCall, Row

_DOES_NOT_FIT = Broken("", "The call does not fit here.")


class Log:
    """A chat's rows as an immutable value that is extended without copying.

    All versions share one dict. The version last looked at owns it; every other one keeps the
    changes that lead from a neighbour to itself, so a depth-first search never copies the rows.

    Equality leaves order out. The search may do that because reads fix the order of all rows that
    they show, and no call can tell the order of the rest.
    """

    __slots__ = ("_changes", "_hash", "_neighbour", "_rows", "users")

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._neighbour: Log | None = None
        self._changes: Sequence[tuple[str, Row | None]] = ()
        self._hash = 0
        self.users = 0

    @property
    def rows(self) -> Mapping[str, Row]:
        """By id, in order. Valid until another version's rows are asked for."""
        way, owner = [], self
        while owner._neighbour is not None:
            way.append(owner)
            owner = owner._neighbour
        rows = self._rows
        for version in reversed(way):
            undo = []
            for key, row in version._changes:
                undo.append((key, rows.get(key)))
                if row is None:
                    del rows[key]
                else:
                    rows[key] = row
            owner._neighbour, owner._changes = version, undo[::-1]
            version._neighbour, owner = None, version
        return rows

    def put(self, changed: Sequence[Row]) -> Log:
        """With new rows added at the end, and stored ones replaced where they stand."""
        if not changed:
            return self
        rows, log = self.rows, Log()
        log._rows, log._neighbour = self._rows, self
        log._changes = [(row.id, row) for row in changed]
        log._hash, log.users = self._hash, self.users
        for row in changed:
            old = rows.get(row.id)
            log._hash ^= hash(row) ^ (hash(old) if old else 0)
            log.users += old is None and row.role == "user"
        return log

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Log) and self._hash == other._hash and dict(self.rows) == other.rows
        )


def search_fast(
    chat: Chat, ordered: bool, effort: int, explain: bool = False
) -> OrderSearch[ChatCall, Log]:
    """The reads say which new ids come next, so the search need not try each order of writes."""
    by_size = sorted(chat.reads, key=lambda read: len(read.rows))
    sizes = [len(read.rows) for read in by_size]
    longest = chat.longest_read()
    first_shown = {row.id: len(read.rows) for read in reversed(by_size) for row in read.rows}

    def come_next(new: list[str], size: int) -> bool:
        if size >= len(longest):
            return True
        if ordered:
            return new == longest[size : size + len(new)]
        next_size = sizes[bisect_right(sizes, size)]
        return all(first_shown.get(key) == next_size for key in new)

    def step(log: Log, call: ChatCall) -> Log | Broken:
        rows, op = log.rows, call.source.op
        if op == "count_user_messages":
            return log if call.answer == log.users else _DOES_NOT_FIT
        if op == "read":
            if len(rows) != len(call.rows):
                return _DOES_NOT_FIT
            kind = tuple if ordered else set
            return log if kind(rows.values()) == kind(call.rows) else _DOES_NOT_FIT
        changed = [
            row
            for row in call.rows
            if ((stored := rows.get(row.id)) is None and op != "finalize")
            or (stored and row.id in call.finalizes and stored.role == row.role)
        ]
        if call.answer is not None and call.answer != bool(changed):
            return _DOES_NOT_FIT
        new = [row.id for row in changed if row.id not in rows]
        return log.put(changed) if come_next(new, len(rows)) else _DOES_NOT_FIT

    return search(chat.calls(), Log(), step, effort=effort, explain=explain)
