"""Recognising a full disk, so that its errors are not blamed on the store."""

from __future__ import annotations

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

#: The messages of the operating system and of each database.
_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|database or disk is full|Disk (is )?full \("
)
_NEARLY_FULL = 2**20


def tells_of_a_full_disk(error: str) -> bool:
    return _DISK_FULL.search(error) is not None


def is_full(folder: Path) -> bool:
    return _free_bytes(folder) < _NEARLY_FULL


def full_folder(*suspects: Path) -> str:
    """An error message that names the fullest of these folders and the temporary folder."""
    temporary = Path(tempfile.gettempdir())
    folder = min([*suspects, temporary], key=_free_bytes)
    remedy = ", or set TMPDIR to another" if folder.is_relative_to(temporary) else ""
    return f"The folder {folder} is full. Make room there{remedy}."


def _free_bytes(folder: Path) -> float:
    with suppress(OSError):
        return shutil.disk_usage(folder).free
    return float("inf")
