"""A chat's rows as an immutable value that is extended without copying."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .chat import Row


class Log:
    """All versions share one dict. The version last looked at owns it; every other one keeps the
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
