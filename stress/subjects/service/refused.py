"""Whether a race file's requests needed anything that the run neither restores nor compares."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ....models.errors import UsageError
from ....targets.guard.refusals import Refusals
from ..calls.verdicts import Inconclusive
from .application import Application

_SQLITE_HEADER = b"SQLite format 3\0"
#: A schedule is played this many more times to tell its own attempts from those of a timer.
_REPLAYS = 10


class NeedsOutside(Exception):
    """The calls did not run as they would in production, so no trial counts, nor any finding."""


class _Suspect(NamedTuple):
    """A trial in which the service tried an address that it also tries with no request."""

    name: str
    attempts: int
    seconds: float
    again: Callable[[], object]


class RefusalWatch:
    def __init__(self, application: Application, refusals: Refusals, url: str) -> None:
        self._application, self._refusals = application, refusals
        path = url.partition(":///")[2]
        self._scratch = Path(path).resolve() if path else None
        self._suspects: list[_Suspect] = []
        self._needed: set[str] = set()

    def go_on(self) -> None:
        """After NeedsOutside, with other requests than the one that it was raised for."""
        self._refusals.dismiss(self._needed)
        self._suspects = [each for each in self._suspects if each.name not in self._needed]

    def in_doubt(self) -> bool:
        """Whether the service has been refused something that a request may have needed."""
        return bool(self._refusals.doubts())

    def settle_doubts(self) -> None:
        """Call it with the rows restored, or a poller would act on what a request left there."""
        self._raise_for(self._refusals.needed(self._application.run_control))

    @contextmanager
    def watching_calls(self, again: Callable[[], object]) -> Iterator[None]:
        """Around the calls of one trial. `again` repeats that trial."""
        files, counts, start = self._second_files(), self._refusals.counts(), time.monotonic()
        yield
        seconds = time.monotonic() - start
        self._raise_for(self._refusals.names(self._application.raced_commands))
        for name, count in (Counter(self._refusals.counts()) - Counter(counts)).items():
            self._suspects.append(_Suspect(name, count, seconds, again))
        for file, state in self._second_files().items():
            if state != files.get(file):
                remedy = "Keep those tables in the database in $DATABASE_URL."
                if file in self._refusals.temporary_files:
                    remedy += " If it is only a cache, name the folder of temporary files in allow."
                raise NeedsOutside(
                    f"A request wrote to a second SQLite database, {file}, which deadheat can "
                    f"neither restore nor compare. {remedy}"
                )

    @contextmanager
    def concluding(self, settle: Callable[[], None], notes: list[str]) -> Iterator[None]:
        """Around the whole search. `settle` restores the rows and calls `settle_doubts`."""
        settled = False
        try:
            yield
            if self.in_doubt():
                settle()
            self._replay_suspects()
            settled = True
        except (UsageError, Inconclusive) as error:
            # The service may be dead or stuck, so no control can clear a doubt now.
            kind = NeedsOutside if self.in_doubt() else type(error)
            raise kind(self._refusals.explaining(str(error))) from None
        finally:
            notes += self._refusals.notes(with_refusals=settled)

    def _replay_suspects(self) -> None:
        """A timer's attempts may hide a request's. Only those of a request come with each trial."""
        suspects, self._suspects = self._suspects, []
        for name, attempts, seconds, again in suspects:
            rate = self._refusals.background_rate(name)
            if attempts <= rate * seconds:
                continue
            start, before = time.monotonic(), self._refusals.counts().get(name, 0)
            for _ in range(_REPLAYS):
                self._suspects.clear()
                again()
                if not any(
                    s.name == name and s.attempts > rate * s.seconds for s in self._suspects
                ):
                    break
            else:
                between = self._refusals.counts()[name]
                self._application.idle(time.monotonic() - start)
                when_idle = self._refusals.counts()[name] - between
                if between - before - when_idle >= _REPLAYS / 2:
                    self._raise_for([name])

    def _raise_for(self, names: list[str]) -> None:
        if names:
            self._needed.update(names)
            raise NeedsOutside(self._refusals.why_needed(names))

    def _second_files(self) -> dict[str, list[tuple[int, int]]]:
        """The run's other SQLite databases, each with the size and time of it and of its log."""
        found = {}
        for file in (*self._beside_scratch(), *map(Path, self._refusals.temporary_files)):
            with suppress(OSError), file.open("rb") as opened:
                if opened.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                    found[str(file)] = [*_sizes_and_times(file, Path(f"{file}-wal"))]
        return found

    def _beside_scratch(self) -> Iterable[Path]:
        if self._scratch is None:
            return ()
        # Closing one of the scratch database's own files would drop our locks on it.
        own = {f"{self._scratch}{suffix}" for suffix in ("", "-journal", "-wal", "-shm")}
        walk = os.walk(self._scratch.parent)
        files = (Path(folder, name) for folder, _, names in walk for name in names)
        return [each for each in files if str(each) not in own and not each.is_symlink()]


def _sizes_and_times(*files: Path) -> Iterator[tuple[int, int]]:
    for file in files:
        # A reader makes an empty log.
        with suppress(FileNotFoundError):
            if (stat := file.stat()).st_size:
                yield stat.st_size, stat.st_mtime_ns
