"""Where the replay file of each finding of a race of requests goes."""

from __future__ import annotations

from pathlib import Path

from ....reports.replay_file import file_mark, race_replay_path
from .pair_search import Found


class ReplayNames:
    def __init__(self, out: Path, target: str | Path) -> None:
        self._out, self._mark = out, file_mark(target)
        self._taken: set[Path] = set()

    def path_for(self, found: Found) -> Path:
        """Recorded requests are named for their routes, so two pairs may have the same names."""
        name = f"race-{'-'.join(call.file_name for call in found.group.calls)}-{self._mark}"
        number = found.number
        while (path := race_replay_path(self._out, name, number)) in self._taken:
            number += 1
        self._taken.add(path)
        return path
