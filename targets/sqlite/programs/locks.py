"""What a program's lock calls say about its transactions, by SQLite's locking protocol."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ...file_locks import (
    PENDING,
    RESERVED,
    SHARED,
    WAL_READS,
    WAL_WRITE,
    held_locks,
    requested_lock,
)
from ...processes import read_bytes
from ...seccomp import SystemCall

#: SQLite writes each frame's header to the write-ahead log by itself.
FRAME_HEADER_BYTES = 24
#: In the `-shm` file: a header that each commit changes, and a mark for each read lock.
_HEADER, _MARKS, _MARK_BYTES = slice(0, 48), 100, 4
#: In the database file: a byte that is 2 in WAL mode.
_JOURNAL_MODE = 18
_MOST_OPEN_FILES = 32


class Action(StrEnum):
    """The points at which a program is held, as a finding's lanes word them."""

    READ = "begins to read"
    WRITE = "asks for the write lock"
    EXCLUDE = "asks for the exclusive lock"
    COMMIT = "commits"
    UNLOCK = "gives up the write lock"


#: With a rollback journal, by a lock's type and first byte.
_ACTIONS = {
    (fcntl.F_RDLCK, PENDING): Action.READ,
    (fcntl.F_WRLCK, RESERVED): Action.WRITE,
    (fcntl.F_WRLCK, PENDING): Action.EXCLUDE,
}


class Lock(NamedTuple):
    call: SystemCall
    in_shm: bool
    #: F_RDLCK, F_WRLCK or F_UNLCK.
    type: int
    start: int


class Locks:
    """The locks that one program has on one database."""

    def __init__(self, file: Path, read: Callable[[str, int, int], bytes] = read_bytes) -> None:
        self._read = read
        self._file, self._shm_file = str(file), f"{file}-shm"
        #: By thread and descriptor, its open file in /proc. Opening costs more than reading.
        self._fdinfo: dict[tuple[int, int], int] = {}
        #: The names of other SQLite databases that it has locked.
        self.other_databases: set[str] = set()
        #: The locks that others may have to wait for. A reader in WAL mode is in nobody's way.
        self.reading = self.writing = self._exclusive = False
        self._released = self._was_reading = False
        #: Whether it got the write lock on a snapshot that another commit had made out of date.
        self.is_stale = False
        self._read_locks: set[int] = set()
        self._snapshot = b""
        self._committed = False

    def lock_in(self, call: SystemCall, skips_routine: bool) -> Lock | None:
        """None unless the call is about a lock on this database. With `skips_routine`, also None
        for the calls that only complete a read lock or an unlock, which tell nothing new."""
        if call.name != "fcntl":
            return None
        kind, start = requested_lock(call)
        if skips_routine and (
            (kind == fcntl.F_UNLCK and start == PENDING)
            or (kind == fcntl.F_RDLCK and start == SHARED and not self.writing)
        ):
            return None
        if (file := call.file()) in (self._file, self._shm_file):
            return Lock(call, file != self._file, kind, start)
        if start == PENDING:
            self.other_databases.add(Path(file).name)
        return None

    def is_commit(self, call: SystemCall) -> bool:
        """Whether it writes the frame that ends a transaction, which others cannot see yet."""
        if call.name != "pwrite" or not self.writing or self._committed:
            return False
        # Only that frame's header has the database's size.
        in_log = call.file() == f"{self._file}-wal"
        self._committed = in_log and any(call.read(1, FRAME_HEADER_BYTES)[4:8])
        return self._committed

    def action_of(self, lock: Lock) -> Action | None:
        """None for a call that only continues an action, or that is SQLite's own housekeeping."""
        if lock.in_shm:
            return self._action_with_a_log(lock)
        if lock.type != fcntl.F_WRLCK and lock.start in (0, SHARED) and self.writing:
            return Action.COMMIT if self._exclusive else Action.UNLOCK
        action = _ACTIONS.get((lock.type, lock.start))
        # In WAL mode the database file is locked only as connections open and close.
        return action if action and not self._uses_a_log() else None

    def _action_with_a_log(self, lock: Lock) -> Action | None:
        if lock.start in WAL_READS and lock.type == fcntl.F_RDLCK:
            return Action.READ
        # Recovery and checkpoints take the write lock too, but with no read lock.
        if lock.start == WAL_WRITE and lock.type == fcntl.F_WRLCK and self._read_locks:
            return Action.WRITE
        ends = lock.start == WAL_WRITE and lock.type == fcntl.F_UNLCK and self.writing
        if not ends or self._committed or self.is_stale:
            return None
        # A build that does not write with pwrite is first held when its commit is visible.
        return Action.UNLOCK if self._shm()[_HEADER] == self._snapshot else Action.COMMIT

    def read_state(self, lock: Lock) -> bytes:
        """If this changes between a WAL reader's choice of snapshot and its read lock, SQLite gives
        the lock back and chooses again."""
        if not lock.in_shm:
            return b""
        shm, mark = self._shm(), _MARKS + _MARK_BYTES * (lock.start - WAL_READS.start)
        return shm[_HEADER] + shm[mark : mark + _MARK_BYTES]

    def was_granted(self, lock: Lock) -> bool:
        """Ask before the program's next lock call runs."""
        held = held_locks(self._read_fdinfo(lock.call))
        return any(kind == lock.type and lock.start in span for kind, span in held)

    def _read_fdinfo(self, call: SystemCall) -> bytes:
        key = call.thread, call.arguments[0]
        if key in self._fdinfo:
            try:
                return os.pread(self._fdinfo[key], 8192, 0)
            except OSError:
                # The thread has ended, and another may have its id by now.
                os.close(self._fdinfo.pop(key))
        if len(self._fdinfo) >= _MOST_OPEN_FILES:
            os.close(self._fdinfo.pop(next(iter(self._fdinfo))))
        self._fdinfo[key] = os.open(call.fdinfo(), os.O_RDONLY)
        return os.pread(self._fdinfo[key], 8192, 0)

    def take(self, lock: Lock, action: Action | None) -> None:
        """The program has been granted this lock."""
        if action == Action.READ and lock.in_shm:
            self._read_locks.add(lock.start)
            self._snapshot = self._shm()[_HEADER]
        elif action == Action.READ:
            self.reading = True
        elif action == Action.WRITE:
            self.writing, self._committed = True, False
            self.is_stale = lock.in_shm and self._shm()[_HEADER] != self._snapshot
        elif not lock.in_shm and (lock.type, lock.start) == (fcntl.F_WRLCK, SHARED):
            self._exclusive = True

    def give_up(self, lock: Lock) -> None:
        """The call is about to run. It may unlock, or weaken a lock."""
        if lock.in_shm and lock.type == fcntl.F_UNLCK:
            self._read_locks.discard(lock.start)
            if lock.start == WAL_WRITE and self.writing:
                self._released |= not self.is_stale
                self.writing = False
                self._snapshot = self._snapshot if self.is_stale else self._shm()[_HEADER]
        elif not lock.in_shm and lock.type != fcntl.F_WRLCK and lock.start in (0, SHARED):
            ends_reading = self.reading and lock.type == fcntl.F_UNLCK
            self._released |= self.writing or (ends_reading and self._was_reading)
            self.reading &= not ends_reading
            self.writing = self._exclusive = False

    def released(self) -> bool:
        """Whether it has given up a lock that others could have met when this was last asked.

        A waiter's own try takes and frees a read lock, which must not wake another waiter.
        """
        released, self._released, self._was_reading = self._released, False, self.reading
        return released

    def connections(self, call: SystemCall) -> int:
        """How many the caller's process has open. Each has the database file open once."""
        return list(call.open_files()).count(self._file)

    def close(self) -> None:
        while self._fdinfo:
            os.close(self._fdinfo.popitem()[1])

    def _uses_a_log(self) -> bool:
        return self._read(self._file, 1, _JOURNAL_MODE) == b"\2"

    def _shm(self) -> bytes:
        return self._read(self._shm_file, WAL_WRITE, 0)
