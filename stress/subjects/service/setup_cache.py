"""The databases that `setup` has made, kept in the output folder for later runs.

Each is a zip file, whose checksums tell if it is damaged. It holds the database's copy, and what
that depends on.
"""

from __future__ import annotations

import os
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ....targets.database_copy import CopyError
from ....targets.guard.file_use import state_of

FORMAT = 1
_MOST_COPIES, _MOST_BYTES = 5, 200_000_000
_MANIFEST, _DATABASE = "manifest.json", "database"
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Manifest(msgspec.Struct):
    format: int
    #: When `setup` began, in seconds since 1970, and how long it took.
    began: float
    seconds: float
    #: Until when the times in its rows are as good as new.
    good_until: float
    #: By path, the state in which `setup` left each file and folder that it used.
    files: dict[str, str]


class SetupCache:
    def __init__(self, out: Path, is_forced: bool, say: Callable[[str], None]) -> None:
        """If it `is_forced`, only a copy that is made from now on is used."""
        self.folder, self._say = out.resolve() / "setup", say
        self._not_before, self._first_worker = time.time() * is_forced, os.getpid()
        self._said: set[str] = set()
        #: Set once this run has found that its database cannot be saved.
        self.is_useless = False

    def say(self, text: str) -> None:
        """Only once, although calls that change the schema have every trial set up anew."""
        if os.getpid() == self._first_worker and text not in self._said:
            self._said.add(text)
            self._say(text)

    def take(self, key: str, into: Path) -> tuple[Manifest, Path] | None:
        """The copy, if there is one. Raises CopyError if that may be stale."""
        if not (file := self.folder / f"{key}.zip").is_file():
            return None
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = msgspec.json.decode(archive.read(_MANIFEST), type=Manifest)
                if manifest.format != FORMAT:
                    raise CopyError("another version of deadheat saved its database")
                if manifest.began < self._not_before:
                    return None
                _refuse_stale(manifest)
                return manifest, Path(archive.extract(_DATABASE, into))
        except (*_DAMAGE, msgspec.DecodeError):
            raise CopyError("its saved database cannot be read") from None

    def forget(self, key: str) -> None:
        with suppress(OSError):
            (self.folder / f"{key}.zip").unlink()

    def keep(self, key: str, manifest: Manifest, copy: Path) -> None:
        """Whole or not at all, even with several runs in one folder."""
        try:
            self.folder.mkdir(exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".part") as partial:
                with zipfile.ZipFile(
                    partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1
                ) as archive:
                    archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
                    archive.write(copy, _DATABASE)
                partial.flush()
                self.forget(key)
                with suppress(FileExistsError):
                    os.link(partial.name, self.folder / f"{key}.zip")
        except (OSError, UnicodeError) as error:
            raise CopyError(f"it cannot be written to {self.folder} ({error})") from None
        with suppress(OSError):
            # A run that was killed may have left a part.
            files = [*self.folder.glob(f"{'?' * len(key)}.zip"), *self.folder.glob("tmp*.part")]
            for old in sorted(files, key=lambda each: -each.stat().st_mtime)[_MOST_COPIES:]:
                old.unlink()


def refuse_too_large(copy: Path) -> None:
    if copy.stat().st_size > _MOST_BYTES:
        raise CopyError(f"its database is larger than {_MOST_BYTES // 10**6} MB")


def _refuse_stale(manifest: Manifest) -> None:
    for path, state in manifest.files.items():
        if state_of(path) != state:
            raise CopyError(f"{path} has changed")
    if not manifest.began <= time.time() < manifest.good_until:
        raise CopyError(
            "the times in its rows have aged. Rows that seed or a [[before]] makes are always new"
        )
