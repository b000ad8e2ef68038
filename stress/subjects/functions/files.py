"""Where `race()` leaves its reports and its replay file."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from ....models.errors import UsageError
from ....models.result import Finding
from ....reports.files import REPORTS, prepare_folder, write_reports
from ...findings.report import numbered, result_of, write_replay
from ..calls.verdicts import Coverage


class RaceFiles:
    """A folder that the caller names gets reports of every verdict. Otherwise only a finding is
    written, to a folder of its own under `.deadheat`."""

    def __init__(self, labels: dict[str, str], kind: str, out: Path | None) -> None:
        self._labels, self._asked = labels, out is not None
        self._target = " | ".join(labels.values())
        # Without a partial's values, which may differ from run to run.
        names = [label.partition("(")[0] for label in labels.values()]
        caller = os.environ.get("PYTEST_CURRENT_TEST") or sys.argv[:1]
        mark = hashlib.sha256(ascii([caller, names, kind]).encode()).hexdigest()[:6]
        words = re.findall(r"[A-Za-z0-9_]+", " ".join(dict.fromkeys(names)))
        self._name = f"race-{'-'.join(words)[:40]}-{mark}"
        self._folder = out or Path(".deadheat", self._name)
        if out is not None:
            prepare_folder(out)

    def write_findings(self, findings: list[Finding], played: Path | None) -> str:
        """Returns lines for the end of the failure. `played` led to the first finding, if given."""
        try:
            for number, finding in enumerate(findings, 1):
                path = self._folder / f"{numbered(self._name, number)}.replay.json"
                if played is not None and number == 1:
                    path = played
                else:
                    write_replay(finding, self._target, self._labels, path)
                finding.replay, finding.command = str(path), f"race(…, replay={str(path)!r})"
            # A test may expect this failure, and in GitHub's step summary it would look real.
            write_reports(result_of(self._target, findings), self._folder, step_summary=self._asked)
        except UsageError as error:
            return str(error).replace("--out", "folder with out=")
        which = "it" if len(findings) == 1 else "the first"
        return (
            f"To play {which} again: {findings[0].command}\nReports: {self._folder / 'report.html'}"
        )

    def write_ending(self, ending: Coverage | str) -> None:
        """`ending` is what a pass covered, or why the race is inconclusive."""
        if self._asked:
            write_reports(result_of(self._target, ending), self._folder)
            return
        # An earlier run's failure must not be mistaken for this verdict. Its replay file stays.
        for name in REPORTS:
            with suppress(OSError):
                (self._folder / name).unlink()
