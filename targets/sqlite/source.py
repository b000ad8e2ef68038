"""Scratch SQLite databases: a file each."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..database_source import DatabaseSource, Monitor
from ..disk import full_folder, is_full, tells_of_a_full_disk
from ..scratch_database import Database
from ..seccomp import why_unavailable
from ..target import Target
from ..workspace import workspace
from .database_copy import SqliteCopy
from .install import InstalledHolder
from .interceptor import SqliteInterceptor
from .paths import path_of, url_of
from .programs.holder import ProgramHolder
from .programs.service_holder import ServiceHolder
from .snapshot import SqliteSnapshot
from .sql_session import SqliteSqlSession

_NO_LOCK_CALLS = (
    "it made no lock call on the file in DATABASE_URL. That is so of SQLite built for WebAssembly, "
    "of other locking modes, and of a process that the command does not itself start, as in Docker."
)


class _FileMonitor(Monitor):
    def durability(self) -> str:
        mode, uri = "unknown", f"{path_of(self.database.url).as_uri()}?mode=rw"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, 1, uri=True)) as file:
            # Only WAL is kept in the file. Each connection chooses among the other modes.
            wal = file.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            mode = "WAL" if wal else "rollback"
        return f"{mode} journal, synchronous as the store sets it"


class SqliteSource(DatabaseSource):
    kind = "sqlite"
    holder = InstalledHolder
    service_holder = ServiceHolder
    interceptor = SqliteInterceptor
    snapshot = SqliteSnapshot
    sql_session = SqliteSqlSession
    copy = SqliteCopy
    monitor = _FileMonitor
    faults = ("lose-reply", "kill")
    is_embedded = True
    how_to_connect = "with the URL that it is given, through Python's sqlite3"
    error_attributes = ("sqlite_errorcode",)

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def scratch(self, template: str | None = None) -> Iterator[Database]:
        """`template` is a path, or a `file:` URI, as of a database in this process's memory."""
        file = Path(tempfile.mkdtemp(dir=self._folder), "scratch.db")
        try:
            if template is not None:
                with (
                    closing(sqlite3.Connection(template, uri=True)) as original,
                    closing(sqlite3.Connection(file)) as copy,
                ):
                    original.backup(copy)
            yield Database("sqlite", url_of(file), holder=self.holder, program_holder=ProgramHolder)
        finally:
            shutil.rmtree(file.parent, ignore_errors=True)

    def parts_of(self, url: str) -> dict[str, str]:
        # Django and Laravel take the file's path as the database's name.
        path = str(path_of(url))
        return {"path": path, "name": path, "url": url, "jdbc": f"jdbc:sqlite:{path}"}

    def outage(self, error: str | None = None) -> str | None:
        if error is not None and (tells_of_a_full_disk(error) or is_full(self._folder)):
            return full_folder(self._folder.parent)
        return None

    def is_invalid_sql(self, error: BaseException) -> bool:
        if isinstance(error, sqlite3.OperationalError):
            return any(words in str(error) for words in ("no such", "syntax error", "has no"))
        return isinstance(error, sqlite3.ProgrammingError)

    def why_out_of_reach(self, target: Target) -> str | None:
        return _NO_LOCK_CALLS if target.kind == "exec" else None

    def why_not_steppable(self, target: Target) -> str | None:
        if target.kind == "exec" and (why := why_unavailable()):
            return f"a program is stepped by holding SQLite's lock calls, and {why}"
        return None


@contextmanager
def open_databases(url: None, durable: bool, connections: int | None) -> Iterator[SqliteSource]:
    with workspace(None if durable else _ram_folder()) as folder:
        yield SqliteSource(folder)


def _ram_folder() -> Path | None:
    """Checks need real files and real locks, but no disk: syncing to one is most of their time."""
    shared = Path("/dev/shm")
    if "TMPDIR" in os.environ or not os.access(shared, os.W_OK):
        return None
    return shared if shutil.disk_usage(shared).free > 2**29 else None
