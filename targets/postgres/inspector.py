"""Asking PostgreSQL who is blocked, and what a statement does where its text could mislead.

A `SELECT` may read a view that takes a lock, a look-up of `pg_type` may be half of a race, and a
`CALL` may commit on the way. The explorer leaves out a step only if the server rules those out.
"""

from __future__ import annotations

from typing import Any

import psycopg

from ...models.errors import UsageError
from ..stepping.statements import ParsedSql
from .definitions import VERSION, Definitions

_DEFAULT_ISOLATION = """
SELECT current_setting('default_transaction_isolation')
UNION ALL SELECT setconfig::text FROM pg_db_role_setting
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
UNION ALL SELECT prosrc FROM pg_proc WHERE oid >= 16384 AND prosrc ~* 'isolation'
"""
_USERS_NAMES = """
SELECT lower(relname) FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 'I', 't', 'c')
UNION ALL SELECT lower(proname) FROM pg_proc WHERE oid >= 16384
"""
#: Changes whenever a type, a table, a column or a function does, other than a temporary one.
_TYPES_VERSION = """
SELECT count(*) || ':' || coalesce(sum(version::text::int8), 0) FROM (
    SELECT xmin, typnamespace FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT xmin, pronamespace FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT xmin, 0 FROM pg_enum
    UNION ALL SELECT a.xmin, relnamespace FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE attrelid >= 16384 AND c.oid >= 16384
) AS entry (version, schema)
WHERE schema NOT IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(toast_)?temp')
"""
_LOCKS = b"""
SELECT relation, mode FROM pg_lock_status()
WHERE pid = $1 AND locktype IN ('relation', 'transactionid', 'object') AND mode <> 'SIReadLock'
"""
_BLOCKERS = "SELECT unnest(pg_blocking_pids(%s) || pg_safe_snapshot_blocking_pids(%s))"
#: Asked between an autocommit statement and its commit. Its transaction began with its Parse or
#: Bind, before it ran; if that transaction is gone or has been replaced, the statement committed.
_COMMITTED = """
SELECT 1 FROM pg_stat_get_activity(%s) WHERE xact_start IS NULL OR xact_start >= query_start
"""
_LOST = "The connection to PostgreSQL was lost. Check that it is running."
_DEFINES = ("create", "alter", "import", "do", "call")


class Inspector:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        connection.pgconn.prepare(b"locks", _LOCKS)
        self.definitions: Definitions
        self._version: Any = None
        self._is_up_to_date = False
        #: Whether `definitions` may be out of date for the rest of this schedule.
        self.is_defining = True
        #: Whether any transaction may be REPEATABLE READ or above, and whether SERIALIZABLE.
        self.keeps_snapshots = self.is_serializable = False
        self._lookups_matter = False
        #: The version of the types when this schedule first let a look-up pass.
        self._version_at_lookup: Any = None

    def begin_schedule(self) -> None:
        self.is_defining, self._is_up_to_date, self._version_at_lookup = False, False, None

    def _update_definitions(self) -> None:
        """Called for a schedule's first statement, while that is still held."""
        self._is_up_to_date = True
        if (version := self.ask(VERSION)) == self._version:
            return
        for (setting,) in self.ask(_DEFAULT_ISOLATION):
            self.note_isolation(setting.encode())
        # Reading a definition waits for any session that is changing it, and that may be held.
        self._connection.execute("SET lock_timeout = 100")
        try:
            self.definitions = Definitions(lambda sql: self._connection.execute(sql).fetchall())
            self._version = version
        except psycopg.Error:
            self.is_defining = True
        self.ask("SELECT set_config('lock_timeout', '0', false)")

    def end_schedule(self) -> bool:
        """Whether the catalogue changed after a look-up, which makes all later look-ups steps."""
        version, self._version_at_lookup = self._version_at_lookup, None
        changed = version is not None and version != self.ask(_TYPES_VERSION)
        self._lookups_matter |= changed
        return changed

    def classify(self, parsed: ParsedSql, pid: int) -> ParsedSql:
        """`parsed`, with the kind that the statement is to be stepped as."""
        if not self._is_up_to_date:
            self._update_definitions()
        self.is_defining |= parsed.shape.startswith(_DEFINES)
        as_data, as_session = parsed._replace(kind="data"), parsed._replace(kind="session")
        if parsed.kind == "read":
            is_plain = not self.is_defining and self.definitions.reach(parsed).only_reads
            return parsed if is_plain else as_data
        if parsed.kind == "unlock" and pid not in self.advisory_lock_holders():
            return as_session
        if parsed.kind == "lookup":
            if self._lookups_matter or self._names_a_users_object(parsed):
                return as_data
            self._version_at_lookup = self._version_at_lookup or self.ask(_TYPES_VERSION)
            return as_session
        return parsed

    def note_isolation(self, message: bytes) -> None:
        """A client may ask for a level in SQL, in a parameter or as it connects."""
        text = message.lower()
        self.is_serializable |= b"serializable" in text
        self.keeps_snapshots |= self.is_serializable or b"repeatable" in text

    def committed_midway(self, pid: int) -> bool:
        return bool(self.ask(_COMMITTED, pid))

    def locks_of(self, pid: int) -> list[tuple[int | None, str]]:
        """Each lock's relation, if it is on one, and its mode."""
        # This is asked after most statements, and a cursor would cost more than the query does.
        found = self._connection.pgconn.exec_prepared(b"locks", [b"%d" % pid])
        if found.status != psycopg.pq.ExecStatus.TUPLES_OK:
            raise UsageError(_LOST)
        rows = ((found.get_value(n, 0), found.get_value(n, 1)) for n in range(found.ntuples))
        return [(int(oid) if oid else None, (mode or b"").decode()) for oid, mode in rows]

    def blockers(self, pid: int) -> set[int]:
        return {blocker for (blocker,) in self.ask(_BLOCKERS, pid, pid)}

    def advisory_lock_holders(self) -> set[int]:
        return {pid for (pid,) in self.ask("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")}

    def ask(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(sql, values or None, prepare=True).fetchall()
        except psycopg.OperationalError:
            raise UsageError(_LOST) from None

    def _names_a_users_object(self, parsed: ParsedSql) -> bool:
        return any(name in parsed.sources for (name,) in self.ask(_USERS_NAMES))
