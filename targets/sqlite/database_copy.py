"""A copy of a SQLite database, page by page."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..database_copy import CopyError, DatabaseCopy
from .paths import path_of

_ROW = re.compile(r'INSERT INTO "([^"]*)"')


class SqliteCopy(DatabaseCopy):
    surroundings = "SELECT sqlite_version()"

    def save(self, file: Path) -> None:
        with _opened(path_of(self._url)) as scratch, _opened(file) as copy:
            scratch.backup(copy)

    def load(self, file: Path) -> None:
        with _opened(file) as copy, _opened(path_of(self._url)) as scratch:
            copy.backup(scratch)

    def lines(self, file: Path) -> Iterator[tuple[str, str]]:
        with _opened(file) as copy:
            copy.text_factory = lambda data: data.decode(errors="replace")
            for line in copy.iterdump():
                yield row[1] if (row := _ROW.match(line)) else "", line


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        # Not `sqlite3.connect`, which holds statements for as long as a race lasts.
        with closing(sqlite3.Connection(file)) as database:
            yield database
    except sqlite3.Error as error:
        raise CopyError(f"SQLite could not copy it ({error})") from None
