"""The footprint of each statement, from the locks that its session holds once it has run.

A transaction keeps a lock on every relation that it has touched, also through a view, a trigger or
a function, and the lock's mode tells reading from writing. Locks add up over a transaction, so one
that was held already counts for a statement only if `Definitions` says that it is within reach.

A table is three resources:

- Its committed rows are read by statements, and changed by a commit.
- Its row locks are freed by the end of a transaction. Two statements that both got their locks
  would have got them in either order, so taking one counts as a read, unless it skips locked rows.
- The order of its uncommitted writes decides where each new row is stored.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..proxy.wire_session import AUTOCOMMIT
from ..stepping.footprint import CLOCK, NOTHING, UNKNOWN, Footprint
from ..stepping.statements import TRANSACTION_TIME, Statement
from .definitions import USES_A_TIME, USES_TRANSACTION_TIME, Reach
from .inspector import Inspector

#: Any other mode keeps readers or writers out of a whole table.
_READS, _LOCKS_ROWS, _WRITES = _MODES = ("AccessShareLock", "RowShareLock", "RowExclusiveLock")
#: Changed by every commit of a write. A snapshot reads it, since it fixes what all tables show.
_ANY_ROWS = "rows of any table"
_PLAIN_STATEMENTS = (
    "select",
    "insert",
    "update",
    "delete",
    "with",
    "merge",
    "values",
    "table",
    "(",
)


@dataclass
class _Transaction:
    #: Each relation's name, with each mode in which it is locked.
    locks: set[tuple[str, str]] = field(default_factory=set)
    #: The server gives a transaction an id when it first writes or locks a row.
    has_id: bool = False
    #: Whether it has done something that its locks do not tell of.
    is_unknown: bool = False


class Footprints:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        #: By the id of its backend, each open transaction that has had a statement stepped.
        self._transactions: dict[int, _Transaction] = {}
        #: The backends that may hold something past their transactions, such as an advisory lock.
        self._may_hold: set[int] = set()
        #: Whether any statement has used `now()` or its like. Until then, a BEGIN reads no clock.
        self._uses_transaction_time = False
        self._has_just_learnt = False

    def begin_schedule(self) -> None:
        self._transactions.clear()
        self._may_hold.clear()

    def have_changed(self) -> bool:
        """Whether those of earlier schedules have turned out to be too small."""
        learnt, self._has_just_learnt = self._has_just_learnt, False
        return learnt

    def may_hold_locks(self, pid: int) -> bool:
        """For a session that has been closed."""
        return self._transactions.pop(pid, None) is not None or pid in self._may_hold

    def of(self, statement: Statement, pid: int) -> Footprint:
        """Ask as soon as the statement has been answered."""
        parsed = statement.parsed
        # What a transaction did before the schedule began was not seen.
        unseen = _Transaction(is_unknown=parsed.kind not in ("begin", "data"))
        transaction = self._transactions.pop(pid, unseen)
        if statement.error is not None:
            # The error has freed its locks already.
            footprint = UNKNOWN
        elif parsed.kind == "begin":
            footprint = Footprint.of(writes=[CLOCK] * self._uses_transaction_time)
        elif parsed.sets_or_releases_savepoint:
            footprint = NOTHING
        elif parsed.kind == "end":
            is_plain = parsed.ends_own_transaction or parsed is AUTOCOMMIT
            footprint = self._of_end(transaction, statement.commits) if is_plain else UNKNOWN
        else:
            footprint = self._of_query(statement, pid, transaction)
        if footprint.is_unknown:
            self._may_hold.add(pid)
        if statement.left_open:
            transaction.is_unknown |= footprint.is_unknown
            self._transactions[pid] = transaction
        if self._inspector.keeps_snapshots and parsed.kind != "end":
            return footprint.plus(Footprint.of(reads=[_ANY_ROWS]))
        return footprint

    def _of_query(self, statement: Statement, pid: int, transaction: _Transaction) -> Footprint:
        parsed, inspector = statement.parsed, self._inspector
        if inspector.is_defining or not parsed.shape.startswith(_PLAIN_STATEMENTS):
            return UNKNOWN
        definitions = inspector.definitions
        reach = definitions.reach(parsed)
        inspector.is_defining |= reach.may_define
        names_it = parsed.reads_clock and TRANSACTION_TIME.search(statement.sql)
        if names_it or reach.is_hidden or USES_TRANSACTION_TIME in reach.words:
            self._has_just_learnt |= not self._uses_transaction_time
            self._uses_transaction_time = True
        if reach.is_hidden or not (reach.only_reads or statement.left_open):
            return UNKNOWN
        locks = self._locks_taken(pid, transaction, reach)
        if locks is None:
            return UNKNOWN
        used = {name for name, _ in locks}
        locked = {name for name, mode in locks if mode != _READS}
        # A sequence takes no part in transactions: what one draws, all others see at once.
        written = {name for name, mode in locks if mode == _WRITES} | used & definitions.sequences
        if inspector.is_serializable:
            # The server then tracks reads too, and may abort a reader for an uncommitted write.
            written = used
        sees_locks = not reach.words.isdisjoint(("locked", "nowait"))
        clock = [CLOCK] * (parsed.reads_clock or USES_A_TIME in reach.words)
        return Footprint.of(
            [*_each("rows", used), *_each("locks", locked)],
            [*_each("order", written), *_each("locks", locked if sees_locks else ()), *clock],
        )._replace(awaits=frozenset(_each("locks", locked)))

    def _locks_taken(
        self, pid: int, transaction: _Transaction, reach: Reach
    ) -> set[tuple[str, str]] | None:
        """Those that the last statement may have asked for. None if one is out of the ordinary."""
        if reach.only_reads:
            return {(name, _READS) for name in reach.relations}
        definitions, before, held = self._inspector.definitions, transaction.locks, set()
        for relation, mode in self._inspector.locks_of(pid):
            if relation is None and mode == "ExclusiveLock":
                transaction.has_id = True
            elif relation not in definitions.names or mode not in _MODES:
                return None
            elif (name := definitions.names[relation]) is not None:
                held.add((name, mode))
        transaction.locks = held
        # Checking a foreign key locks a row in the table at its other end.
        checked = {(name, _LOCKS_ROWS) for name in definitions.tied_to(reach.relations)}
        return held - before | held & checked | {it for it in held if it[0] in reach.relations}

    def _of_end(self, transaction: _Transaction, commits: bool) -> Footprint:
        if transaction.is_unknown or self._inspector.is_serializable:
            return UNKNOWN
        if not transaction.has_id:
            return NOTHING
        locked = {name for name, mode in transaction.locks if mode != _READS}
        written = {name for name, mode in transaction.locks if mode == _WRITES and commits}
        # A deferred foreign key is checked only now, so no lock has told of its other table.
        checked = self._inspector.definitions.tied_to(written)
        changed = [*_each("rows", written), *[_ANY_ROWS] * bool(written)]
        return Footprint.of(_each("rows", checked), [*changed, *_each("locks", locked | checked)])


def tables_written(footprint: Footprint) -> set[str]:
    return {each[1] for each in footprint.writes if isinstance(each, tuple) and each[0] == "order"}


def _each(what: str, tables: Iterable[str]) -> list[tuple[str, str]]:
    return [(what, table) for table in tables]
