"""What PostgreSQL says of a statement, where its text could mislead.

A `SELECT` may read a view that takes a lock, a look-up of `pg_type` may be half of a race, and a
`CALL` may commit on the way. The explorer leaves out a step only if the server rules those out.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import psycopg

from ...models.errors import UsageError
from ..stepping.statements import ParsedSql

#: The user's tables and functions, and whether reading each can do more than give rows. An operator
#: or a cast has no name to look for, so it counts as `*`: any statement may use it.
_NAMES = """
SELECT lower(relname), relkind IN ('v', 'S', 'f') OR relrowsecurity
FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 'I', 't', 'c')
UNION ALL SELECT lower(proname), true FROM pg_proc WHERE oid >= 16384
UNION ALL SELECT '*', true FROM pg_proc WHERE provolatile = 'v' AND oid = ANY(ARRAY(
    SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT castfunc FROM pg_cast WHERE oid >= 16384))
"""
#: Changes whenever a type, a table, a column or a function does, other than a temporary one.
_VERSION = """
SELECT count(*) || ':' || coalesce(sum(version::text::int8), 0) FROM (
    SELECT xmin, typnamespace FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT xmin, pronamespace FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT xmin, 0 FROM pg_enum
    UNION ALL SELECT a.xmin, relnamespace FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE attrelid >= 16384 AND c.oid >= 16384
) AS entry (version, schema)
WHERE schema NOT IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(toast_)?temp')
"""
_ADVISORY = "SELECT 1 FROM pg_locks WHERE pid = %s AND locktype = 'advisory' LIMIT 1"
#: Asked once an autocommit statement has run and before its commit, when its transaction should
#: still be the one that began with its Parse or Bind, just before it ran.
_COMMITTED = """
SELECT 1 FROM pg_stat_get_activity(%s) WHERE xact_start IS NULL OR xact_start >= query_start
"""
LOST_CONNECTION = "The connection to PostgreSQL was lost. Check that it is running."
_DEFINES = ("create", "alter", "import", "do ", "call")


class _Names(NamedTuple):
    every: frozenset[str]
    #: Views, sequences, functions and the like.
    active: frozenset[str]


class Evidence:
    def __init__(self, monitor: psycopg.Connection[Any]) -> None:
        self._monitor = monitor
        self._names: _Names | None = None
        #: Whether this schedule may have defined something that our own session cannot see yet.
        self._defining = False
        self._lookups_matter = False
        #: The catalogue's version when this schedule first let a look-up pass.
        self._looked_up: Any = None

    def begin_schedule(self) -> None:
        self._names, self._defining, self._looked_up = None, False, None

    def end_schedule(self) -> bool:
        """Whether look-ups have turned out to matter, so that from now on they are steps."""
        changed = self._looked_up is not None and self._looked_up != self._ask(_VERSION)
        self._lookups_matter |= changed
        self._looked_up = None
        return changed

    def confirmed(self, parsed: ParsedSql, pid: int) -> ParsedSql:
        """The same, but with the kind that the statement is to be stepped as."""
        self._defining |= parsed.shape.startswith(_DEFINES)
        if parsed.kind == "read" and not self._reads_only_tables(parsed):
            return parsed._replace(kind="data")
        if parsed.kind == "unlock" and not self._ask(_ADVISORY, pid):
            return parsed._replace(kind="session")
        if parsed.kind == "lookup":
            if self._lookups_matter or parsed.sources & self._known().every:
                return parsed._replace(kind="data")
            self._looked_up = self._looked_up or self._ask(_VERSION)
            return parsed._replace(kind="session")
        return parsed

    def committed_on_the_way(self, pid: int) -> bool:
        return bool(self._ask(_COMMITTED, pid))

    def _reads_only_tables(self, parsed: ParsedSql) -> bool:
        if self._defining or any(word.startswith("pg_") for word in parsed.words):
            return False
        active = self._known().active
        return "*" not in active and active.isdisjoint(parsed.words)

    def _known(self) -> _Names:
        if self._names is None:
            rows = [
                (word, active)
                for name, active in self._ask(_NAMES)
                for word in (name, re.sub(r"\W", "_", name))
            ]
            active = frozenset(word for word, active in rows if active)
            self._names = _Names(frozenset(word for word, _ in rows), active)
        return self._names

    def _ask(self, sql: str, *values: int) -> list[Any]:
        try:
            return self._monitor.execute(sql, values or None, prepare=True).fetchall()
        except psycopg.OperationalError:
            raise UsageError(LOST_CONNECTION) from None
