"""A run's temporary folder, and clearing away those of runs that were killed."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..models.errors import UsageError

_PREFIX = "deadheat-run-"
_NAME = re.compile(rf"{_PREFIX}\w{{8}}")
_MARKER = "owned"


@contextmanager
def workspace(parent: Path | None = None) -> Iterator[Path]:
    """A folder that is locked for as long as this process lives, and removed afterwards."""
    try:
        parent = parent or Path(tempfile.gettempdir())
        _sweep(parent)
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    except OSError as error:
        raise UsageError(f"Cannot make a temporary folder: {error}. Set TMPDIR.") from None
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Other runs remove marked folders that are not locked, so the mark follows the lock.
        (folder / _MARKER).touch()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
        # Again, for the folders of our own jobs that were cut short.
        _sweep(parent)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            ours = _NAME.fullmatch(folder.name) and folder.lstat().st_uid == os.geteuid()
            if ours and (folder / _MARKER).exists():
                lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
                finally:
                    os.close(lock)
