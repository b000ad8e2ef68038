"""What the proxy's sessions need to know of the database that their statements do not tell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pymysql

from ..stepping.state import SchedulerState
from .admin import Admin
from .definitions import Definitions, Reach
from .dialect import NAMED_LOCKS, Sql
from .other_databases import OtherDatabases
from .statement import MysqlStatement

_DEFAULTS = """
SHOW GLOBAL VARIABLES
WHERE variable_name IN ('tx_isolation', 'transaction_isolation', 'init_connect')
"""
#: Under these two levels, a plain read neither takes locks nor sees what is not committed.
_USUAL_LEVEL = re.compile(r"read.committed|repeatable.read", re.IGNORECASE)
_OTHER_LEVEL = re.compile(r"serializable|uncommitted", re.IGNORECASE)
#: Whichever run holds this lock may use locks with names.
_TURN = "deadheat: named locks"
_SHARED_NAMES = (
    "The names of GET_LOCK are shared by the whole server, and another run on it was using such "
    "locks too. The two may have met."
)


class Inspector:
    def __init__(self, state: SchedulerState, admin: Admin) -> None:
        self._state, self._admin = state, admin
        # Reading a definition waits for any session that is changing it, and that may be held.
        admin.ask("SET lock_wait_timeout = 1")
        self.other_databases = OtherDatabases(state.database, admin)
        self._definitions: Definitions | None = None
        self._table_names: Sequence[Any] | None = None
        self._is_checked = self._has_turn = False
        #: Whether the definitions may be out of date for the rest of this schedule.
        self.is_defining = False
        #: Whether any transaction may be SERIALIZABLE or READ UNCOMMITTED.
        self.reads_meet_locks = any(_OTHER_LEVEL.search(it) for _, it in admin.ask(_DEFAULTS))

    def begin_schedule(self) -> None:
        self._is_checked = self.is_defining = False
        self.let_other_runs_in()

    def knows(self, table: str) -> bool:
        return self._definitions is not None and table in self._definitions.tables

    def reach(self, sql: Sql) -> Reach:
        if not self._is_checked:
            self._update_definitions()
        if self._definitions is None:
            return Reach(words=sql.parsed.words, is_hidden=True)
        reach = self._definitions.reach(sql)
        return reach._replace(is_hidden=True) if self.is_defining else reach

    def _update_definitions(self) -> None:
        """A change of the schema is seen as it passes the proxy, or else by its new tables."""
        self._is_checked = True
        try:
            if (names := self._admin.ask("SHOW TABLES")) != self._table_names:
                self._definitions, self._table_names = Definitions(self._admin.ask), names
                self.reads_meet_locks |= "isolation" in " ".join(self._definitions.routine_words)
        except pymysql.MySQLError:
            self._definitions = self._table_names = None
        if self.is_defining:
            self._table_names = None

    def note(self, text: str, sql: Sql) -> None:
        """Called for each statement that goes to the server, stepped or not."""
        if sql.defines or sql.runs_others:
            self.is_defining, self._table_names = True, None
        if not (sql.is_query or sql.changes_rows) and "isolation" in text.lower():
            # A level may also be given as a number, a parameter or a variable.
            is_usual = _USUAL_LEVEL.search(text) and not _OTHER_LEVEL.search(text)
            self.reads_meet_locks |= not (is_usual or sql.code.startswith("show"))

    def may_take_named_lock(self, sql: Sql) -> bool:
        words = self._definitions.reach(sql).words if self._definitions else sql.parsed.words
        return sql.runs_others or not words.isdisjoint(NAMED_LOCKS)

    def keep_other_runs_out(self) -> None:
        """A lock's name belongs to the server and not to a database, so runs that share a server
        would take each other's locks. They take turns instead, for a schedule at a time."""
        if not self._has_turn:
            self._has_turn = True
            seconds = max(round(self._state.timeout / 4), 1)
            if self._admin.ask("SELECT GET_LOCK(%s, %s)", _TURN, seconds)[0][0] != 1:
                self._state.unseen.gap(_SHARED_NAMES)

    def let_other_runs_in(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._admin.ask("DO RELEASE_LOCK(%s)", _TURN)

    def note_unstepped_parts(self, statement: MysqlStatement, results: int) -> None:
        """Say so if the statement has run others, with commits that could not be held."""
        sql, shape = statement.reading, statement.parsed.shape[:80]
        if sql.runs_others:
            ends = not self.reach(sql).words.isdisjoint(("commit", "transaction", "autocommit"))
            is_unstepped = statement.commits or ends
        else:
            is_unstepped = results > 1
        if is_unstepped:
            gap = f"`{shape}` commits as it runs, so it could not be stepped."
            self._state.unseen.gap(gap)
            self._state.unseen.doubt(f"{gap} A race that ends before that commit would not show.")
