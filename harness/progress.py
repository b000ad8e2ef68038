"""Progress on stderr: a line for each run that ends, and on a terminal a live one beneath."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence

from ..reports.terminal import run_line
from .gate import grouped, merged
from .jobs import Job


class Progress:
    def __init__(self, jobs: Sequence[Job], each_run: bool = True) -> None:
        self._pending = grouped(jobs)
        self._total = len(self._pending)
        self._each_run = each_run
        self._live = sys.stderr.isatty()

    def update(self) -> None:
        for group in [group for group in self._pending if all(job.ended for job in group)]:
            self._pending.remove(group)
            if self._each_run:
                self.say(run_line(merged(group), any(job.findings for job in group)))
        if self._live:
            active = [merged(group) for group in self._pending if any(job.spans for job in group)]
            doing = ", ".join(
                f"{r.engine} {r.contract} {r.database} {r.operations:,}" for r in active
            )
            line = f"[{self._total - len(self._pending)}/{self._total}] {doing}" * bool(
                self._pending
            )
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)

    def say(self, line: str) -> None:
        print(("\r\x1b[K" if self._live else "") + line, file=sys.stderr, flush=True)
