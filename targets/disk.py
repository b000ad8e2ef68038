"""Saying which folder is full."""

from __future__ import annotations

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

#: As the system, PostgreSQL and SQLite word it.
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|database or disk is full")
_NEARLY_FULL = 2**20


def tells_of_a_full_disk(error: str) -> bool:
    return _NO_ROOM.search(error) is not None


def is_full(folder: Path) -> bool:
    return _room(folder) < _NEARLY_FULL


def full_folder(*suspects: Path) -> str:
    """A sentence that names the one with the least room, of these and the temporary folder."""
    temporary = Path(tempfile.gettempdir())
    folder = min([*suspects, temporary], key=_room)
    remedy = ", or set TMPDIR to another" if folder.is_relative_to(temporary) else ""
    return f"The folder {folder} is full. Make room there{remedy}."


def _room(folder: Path) -> float:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return float("inf")
