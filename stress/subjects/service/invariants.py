"""A race file's invariants: queries that must be true after every trial."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....models.errors import UsageError
from ....reports.text import clipped
from ....targets.database_source import SqlError, SqlSession
from .references import Scope


class Invariants:
    def __init__(self, queries: Sequence[str], sql: SqlSession, scope: Callable[[], Scope]) -> None:
        self._queries, self._sql, self._scope = queries, sql, scope

    def refuse_false_ones(self) -> None:
        """Before any request. One that is NULL then may only be waiting for its first row."""
        for query in self._queries:
            if self._value_of(query) is False:
                raise UsageError(
                    f"The invariant `{query:.100}` is false before any request. Correct it, or "
                    "the seed."
                )

    def failure(self) -> str | None:
        """A line for each invariant that does not hold."""
        lines = [
            f"The invariant is {'NULL' if value is None else 'false'}: {_one_line(query, 300)}"
            for query in self._queries
            if not (value := self._value_of(query))
        ]
        return "\n".join(lines) or None

    def _value_of(self, query: str) -> bool | None:
        """An invariant may give a row for each thing that it is about. None stands for NULL."""
        named = f"The invariant `{_one_line(query, 100)}`"
        try:
            rows = self._sql.read(self._scope().text(query) if "${" in query else query)
        except SqlError as error:
            raise UsageError(f"{named} failed: {error}. Correct its SQL.") from None
        if any(len(row) != 1 or row[0] not in (True, False, None) for row in rows):
            raise UsageError(f"{named} must select one column that is true or false.")
        values = {row[0] for row in rows}
        return None if not rows or None in values else False not in values


def _one_line(query: str, most: int) -> str:
    return clipped(" ".join(query.split()), most)
