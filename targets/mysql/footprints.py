"""The footprint of each statement, from the tables that `Definitions` says it can reach.

A table is two resources:

- Its committed rows are read by statements, and changed by a commit.
- Its locks are changed by every statement that locks or writes, and by the end of its transaction.
  Two such statements never commute, even if both went through: an insert waits for a lock on its
  gap, but that lock does not wait for the insert. They also share the table's AUTO_INCREMENT.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..proxy.wire_session import AUTOCOMMIT
from ..stepping.footprint import CLOCK, NOTHING, UNKNOWN, Footprint
from .dialect import NAMED_LOCKS
from .inspector import Inspector
from .session import MysqlSession
from .statement import MysqlStatement

#: Changed by every commit of a write. A snapshot reads it, since it fixes what all tables show.
_ANY_ROWS = "rows of any table"


@dataclass
class Transaction:
    """The tables that it may have used in any way, have locks in, and have written."""

    used: set[str] = field(default_factory=set)
    locked: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    #: Whether it has done something that those do not tell of.
    is_unknown: bool = False


class Footprints:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        #: By the id of its session, each open transaction that has had a statement stepped.
        self.transactions: dict[int, Transaction] = {}

    def note(self, session: MysqlSession, statement: MysqlStatement) -> None:
        """Give the statement its footprint and its tables, as soon as it has been answered."""
        parsed, sql, was_open = statement.parsed, statement.reading, statement.was_in_transaction
        # What a transaction did before the schedule began was not seen.
        known = self.transactions.pop(session.pid, None) if was_open else None
        transaction = known or Transaction(is_unknown=was_open)
        statement.tables = frozenset()
        if parsed.kind == "begin":
            # It commits any transaction that was open, and frees the locks of LOCK TABLES.
            footprint = UNKNOWN if was_open or statement.had_tables_locked else NOTHING
            if "snapshot" in parsed.words:
                footprint = footprint.plus(Footprint.of(reads=[_ANY_ROWS]))
            transaction = Transaction()
        elif parsed.sets_or_releases_savepoint:
            footprint = NOTHING
        elif parsed.kind == "end":
            is_plain = parsed.ends_own_transaction or parsed is AUTOCOMMIT
            footprint = _of_end(transaction, statement.commits) if is_plain else UNKNOWN
        elif sql.is_query or sql.changes_rows:
            footprint = self._of_data(session, statement, transaction)
        else:
            footprint, statement.tables = UNKNOWN, frozenset() if parsed.kind == "read" else None
        if statement.error is not None:
            # The error may have ended the transaction, and freed its locks.
            footprint = UNKNOWN
        statement.footprint = footprint
        if statement.left_open:
            transaction.is_unknown |= footprint.is_unknown
            self.transactions[session.pid] = transaction

    def _of_data(
        self, session: MysqlSession, statement: MysqlStatement, transaction: Transaction
    ) -> Footprint:
        inspector, sql = self._inspector, statement.reading
        reach, is_read = inspector.reach(sql), statement.parsed.kind == "read"
        writes = sql.changes_rows or reach.may_write
        locked = frozenset[str]()
        if inspector.reads_meet_locks or not is_read:
            locked = reach.tables | reach.checked
        transaction.used |= reach.tables | reach.checked
        transaction.locked |= locked
        transaction.written |= reach.tables if writes else set()
        statement.tables = reach.tables if writes else frozenset()
        if (reach.is_hidden and writes) or not reach.words.isdisjoint(NAMED_LOCKS):
            statement.tables = None
        others = inspector.other_databases
        is_elsewhere = session.database != others.scratch or any(others.named_in(statement.sql))
        if reach.is_hidden or is_elsewhere or session.locks_tables:
            return UNKNOWN
        reads = [*_each("rows", reach.tables | reach.checked), *[_ANY_ROWS] * session.in_block]
        clock = [CLOCK] * (statement.parsed.reads_clock or reach.reads_clock)
        footprint = Footprint.of(reads, [*_each("locks", locked), *clock])
        if statement.left_open:
            return footprint
        return footprint.plus(_of_end(transaction, commits=True))


def _of_end(transaction: Transaction, commits: bool) -> Footprint:
    if transaction.is_unknown:
        return UNKNOWN
    written = transaction.written if commits else set()
    changed = [*_each("rows", written), *[_ANY_ROWS] * bool(written)]
    return Footprint.of(writes=[*changed, *_each("locks", transaction.locked)])


def _each(what: str, tables: Iterable[str]) -> list[tuple[str, str]]:
    return [(what, table) for table in tables]
