"""The footprints of one actor's steps. SQLite locks the whole file, so it has two resources: the
committed rows, and the one lock that a writer needs."""

from __future__ import annotations

from ..stepping.footprint import CLOCK, NOTHING, UNKNOWN, Footprint
from ..stepping.statements import Statement
from .programs.locks import Action

_READS = Footprint.of(reads=["rows"])
#: Taking the write lock, or giving it up with nothing committed.
LOCKS = Footprint.of(reads=["rows"], writes=["the write lock"])
_COMMITS = Footprint.of(writes=["rows", "the write lock"])
#: Waiting for another's write lock changes nothing, so two waiters commute.
WAITS = Footprint.of(reads=["rows", "the write lock"])
_TAKES_THE_LOCK = ("insert", "update", "delete", "begin immediate", Action.WRITE.value)


class Footprints:
    def __init__(self) -> None:
        self.has_write_lock = False
        #: Whether its open transaction is known to have done nothing but read.
        self._only_read = False

    def of(self, statement: Statement) -> Footprint:
        """Ask as soon as the statement has run."""
        parsed, footprint = statement.parsed, self._of(statement)
        is_open = statement.left_open and statement.error is None
        still_reads = self._only_read and parsed.kind == "read"
        self._only_read = is_open and (footprint == NOTHING or still_reads)
        self.has_write_lock = is_open and (
            self.has_write_lock or parsed.shape.startswith(_TAKES_THE_LOCK)
        )
        return footprint.plus(Footprint.of(writes=[CLOCK] * parsed.reads_clock))

    def _of(self, statement: Statement) -> Footprint:
        kind, shape = statement.parsed.kind, statement.parsed.shape
        # With a rollback journal, an exclusive transaction keeps readers out.
        if statement.error or (kind == "begin" and "exclusive" in shape):
            return UNKNOWN
        if kind == "begin":
            return LOCKS if "immediate" in shape else NOTHING
        if kind == "read":
            return _READS
        if statement.left_open and (kind == "data" or statement.parsed.sets_or_releases_savepoint):
            # Once it has the lock, nobody can notice what a transaction does until it ends.
            return _READS if self.has_write_lock else LOCKS
        if kind == "end" and self._only_read:
            return _READS
        return _COMMITS if kind in ("data", "end") else UNKNOWN
