"""The guard's answers to system calls on SQLite databases.

SQLite takes a lock before it writes anything, its journal included. So refusing that lock leaves a
database as it was, while reading goes on.
"""

from __future__ import annotations

import errno
import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from ..file_locks import (
    LOCK_CALLS,
    PENDING,
    RESERVED,
    SHARED,
    WAL_READS,
    WAL_WRITE,
    held_locks,
    requested_lock,
)
from ..processes import read_bytes
from ..seccomp import Rule, SystemCall
from .allow import Allow
from .journal import Event, Journal, Kind

_CREATES = os.O_CREAT | os.O_RDWR
#: The mode that `mkdtemp` gives a folder.
PRIVATE_MODE = 0o700
RULES = (
    *LOCK_CALLS,
    Rule("open", 1, _CREATES, mask=_CREATES),
    Rule("openat", 2, _CREATES, mask=_CREATES),
    Rule("mkdir", 1, PRIVATE_MODE),
    Rule("mkdirat", 2, PRIVATE_MODE),
)
WRITE = "a write to the SQLite database"


def temporary_roots() -> set[Path]:
    return {Path(it).resolve() for it in ("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir())}


class Files:
    def __init__(self, allow: Allow, journal: Journal) -> None:
        self._allow, self._journal = allow, journal
        self._scratch_folders: tuple[str, ...] = ()
        self._temporary_roots = temporary_roots()
        #: What the run has made in one of those, as `mkstemp` and `mkdtemp` do.
        self._temporary: set[Path] = set()
        self._created: set[str] = set()

    def admit(self, scratch: Path) -> None:
        self._scratch_folders = (*{*self._scratch_folders, f"{scratch.resolve().parent}/"},)

    def add_temporary_root(self, folder: str) -> None:
        self._temporary_roots.add(Path(os.path.realpath(folder)))

    def on_call(self, call: SystemCall, command: str) -> int | None:
        """The error to fail it with, or None to run it."""
        if call.name == "fcntl":
            return self._on_lock(call, command)
        # If the path cannot be read, the file is just not known to be the run's own.
        with suppress(OSError):
            name = call.path()
            if not (name.startswith(self._scratch_folders) or os.path.lexists(name)):
                path = Path(os.path.realpath(name))
                flags = call.arguments[1 + call.name.endswith("at")]
                is_unique = call.name.startswith("mkdir") or flags & os.O_EXCL
                if is_unique and path.parent in self._temporary_roots:
                    self._temporary.add(path)
                self._created.add(str(path))
        return None

    def _on_lock(self, call: SystemCall, command: str) -> int | None:
        if (file := call.file()).startswith(self._scratch_folders) or file.endswith(" (deleted)"):
            return None
        kind, start = requested_lock(call)
        in_shm = file.endswith("-shm") and start == WAL_WRITE
        if not (in_shm or start in (PENDING, RESERVED, SHARED)):
            return None
        database = file.removesuffix("-shm") if in_shm else file
        is_allowed = self._allow.has_path(database)
        if not self._temporary.isdisjoint((Path(database), *Path(database).parents)):
            if not is_allowed:
                self._journal.add_once("temporary", command, database)
                return None
        elif not is_allowed:
            how: Kind = "created" if database in self._created else "opened"
            self._journal.add_once(how, command, database)
        if kind != fcntl.F_WRLCK:
            return None
        # The first reader of a WAL database takes the write lock too, to build the log's index,
        # but it has no read lock then.
        held = held_locks(read_bytes(call.fdinfo())) if in_shm else []
        if in_shm and not any(span.start in WAL_READS for _, span in held):
            return None
        # And the last one to close it asks for the whole file, and does not mind a refusal.
        closes = not in_shm and start != RESERVED and f"{database}-shm" in call.open_files()
        if not closes and is_allowed:
            self._journal.add_once("reached", command, database, WRITE)
        elif not closes:
            self._journal.add("refused", command, database, WRITE)
        # With EAGAIN or EACCES, SQLite would take the file to be busy, and wait.
        return None if is_allowed else errno.EPERM


def remove_leftovers(events: Iterable[Event]) -> None:
    """Once the commands have ended: the empty files that merely opening a database has made."""
    opened = {(each.kind, each.name) for each in events if each.kind in ("opened", "created")}
    for kind, name in opened:
        with suppress(OSError, sqlite3.Error):
            if kind == "created" and not Path(name).stat().st_size:
                Path(name).unlink()
            elif not Path(f"{name}-wal").stat().st_size:
                # SQLite removes the log on closing, and only if nobody else is using it.
                uri = f"{Path(name).as_uri()}?mode=rw"
                with closing(sqlite3.Connection(uri, timeout=0, uri=True)) as database:
                    database.execute("PRAGMA schema_version")
