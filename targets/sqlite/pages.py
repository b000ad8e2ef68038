"""Which rows can differ between two images of a SQLite database, told from their pages.

Comparing pages takes a hundredth of the time of reading rows. The layout is the one in SQLite's
"Database File Format". Pages are numbered from 1.
"""

from __future__ import annotations

import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path

#: A page of a b-tree starts with one of these. Only a table's leaves hold rows.
_TABLE_LEAF, _B_TREE = 13, (2, 5, 10, 13)


def rowids_on_changed_pages(old: bytes, new: bytes | bytearray, most: int) -> set[int] | None:
    """The rowids, of any table, on each page that differs. The schema must be the same in both.

    None if there are more than `most`, or if a page differs whose row cannot be told.
    """
    if old[16:18] != new[16:18]:
        return None
    size = int.from_bytes(old[16:18]) if old[16:18] != b"\0\1" else 65536
    view, rowids = memoryview(old), set[int]()
    old_free, new_free = set(_free_pages(old, size)), set(_free_pages(new, size))
    # The first page has the header and the schema.
    changed = {
        start // size + 1
        for start in range(size, max(len(old), len(new)), size)
        if start >= len(old) or not new.startswith(view[start : start + size], start)
    }
    # A page may be freed with all its bytes left as they were.
    for number in changed | (old_free ^ new_free):
        place = slice((number - 1) * size, number * size)
        before = b"" if number in old_free else old[place]
        after = b"" if number in new_free else new[place]
        # The end of a long row lies on a page of its own, which does not say whose it is.
        if before and before[0] not in _B_TREE:
            return None
        rowids.update(_rowids(before), _rowids(after))
        if len(rowids) > most:
            return None
    return rowids


def _free_pages(image: bytes | bytearray, size: int) -> Iterator[int]:
    """The header points to a chain of free pages, each of which lists more of them."""
    (number,) = struct.unpack_from(">I", image, 32)
    while number:
        yield number
        start = (number - 1) * size
        number, count = struct.unpack_from(">II", image, start)
        yield from struct.unpack_from(f">{count}I", image, start + 8)


def _rowids(page: bytes | bytearray) -> Iterator[int]:
    if page and page[0] == _TABLE_LEAF:
        for start in struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, 8):
            # A row starts with its length, and then has its rowid.
            _, start = _varint(page, start)
            yield _varint(page, start)[0]


def _varint(page: bytes | bytearray, start: int) -> tuple[int, int]:
    """A signed number of up to nine bytes, and where it ends."""
    value = 0
    for at in range(start, start + 8):
        value = value << 7 | page[at] & 0x7F
        if page[at] < 0x80:
            return value, at + 1
    value = value << 8 | page[start + 8]
    return value - (value >> 63 << 64), start + 9


class LivePages:
    """The pages of a database, read from its file. That is ten times as fast as `serialize`.

    Close it last: closing a file drops every lock that this process has on that file.
    """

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
