"""The pages of a SQLite database, read from its file. That is ten times as fast as `serialize`."""

from __future__ import annotations

import sqlite3
from pathlib import Path


class LivePages:
    """Close it last: closing a file drops every lock that this process has on that file."""

    def __init__(self, db: sqlite3.Connection, file: Path) -> None:
        self._db, self._file = db, file.open("rb", buffering=0)
        self._image = bytearray()

    def read(self) -> bytes | bytearray:
        """The next call overwrites what this one returns."""
        [(busy, in_the_wal, copied)] = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        if busy or in_the_wal != copied:
            return self._db.serialize()
        with self._db:
            # The query takes a lock, which keeps writers from the file until the block ends.
            self._db.execute("BEGIN")
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            [(size,)] = self._db.execute(sql)
            if len(self._image) != size:
                self._image = bytearray(size)
            self._file.seek(0)
            is_whole = self._file.readinto(self._image) == size
        return self._image if is_whole else self._db.serialize()

    def close(self) -> None:
        self._file.close()
