"""The folder through which pytest's processes and the workers that race their requests share a run.

Under pytest-xdist several processes see like requests. The one that creates a pair's file races it.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from ....targets.guard.allow import Allow
from ....targets.recording.drivers import Origin
from ..calls.settings import RaceSettings
from .conclusion import RacedPair
from .request import RecordedPair, Sighting


class RunSettings(NamedTuple):
    race: RaceSettings
    #: A value of `--db` to race on, in place of the tests' own server if it is of that kind.
    database: str | None
    allow: Allow
    project: Path
    #: When the budget ends, on the monotonic clock.
    deadline: float


class Job(NamedTuple):
    """The new pairs that one request is the later of, by their keys."""

    pairs: dict[str, RecordedPair]
    origin: Origin


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: The workers listen here.
        self.address = path / "jobs"

    def save_settings(self, settings: RunSettings) -> None:
        self._write("settings", settings)

    def settings(self) -> RunSettings:
        settings: RunSettings = pickle.loads((self.path / "settings").read_bytes())
        return settings

    def add_sighting(self, sighting: Sighting) -> None:
        self._write(f"seen-{_digest(repr(sighting))}", sighting)

    def sightings(self) -> list[Sighting]:
        return self._read("seen-*")

    def claim(self, key: str, planned: RacedPair) -> bool:
        """Whether this process is the first to ask."""
        try:
            os.close(os.open(self.path / f"claim-{_digest(key)}", os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return False
        self.save_pair(key, planned)
        return True

    def save_pair(self, key: str, pair: RacedPair) -> None:
        self._write(f"pair-{_digest(key)}", pair)

    def pairs(self) -> list[RacedPair]:
        return sorted(self._read("pair-*"), key=lambda each: (not each.is_twice, each.routes))

    def add_reason(self, reason: str) -> None:
        """Why the whole run cannot be a pass."""
        self._write(f"reason-{_digest(reason)}", reason)

    def reasons(self) -> list[str]:
        return self._read("reason-*")

    def add_note(self, note: str) -> None:
        self._write(f"note-{_digest(note)}", note)

    def notes(self) -> list[str]:
        return self._read("note-*")

    def schema_file(self, origin: Origin, schema: str) -> Path:
        return self.path / f"schema-{_digest(origin.kind + schema)}"

    def _write(self, name: str, value: Any) -> None:
        """Whole or not at all. The test may have mocked `open`, so this does without."""
        partial = self.path / f"partial-{os.getpid()}"
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            data = memoryview(pickle.dumps(value))
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        partial.replace(self.path / name)

    def _read(self, pattern: str) -> list[Any]:
        return [pickle.loads(each.read_bytes()) for each in sorted(self.path.glob(pattern))]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
