"""The distinct flaws of one race, each confirmed by playing its schedule again."""

from __future__ import annotations

import shutil
from dataclasses import dataclass

import msgspec

from ...models.result import Finding
from ...reports.terminal import finding_lines
from ...reports.text import printable
from ..subjects.calls.result import RaceResult
from ..subjects.calls.verdicts import INVARIANT, RaceFound
from .flaws import Flaw


@dataclass
class Confirmed:
    flaw: Flaw
    #: The run that is shown.
    run: RaceResult
    engine: str
    where: str
    #: How many reruns had the flaw again, and how many there were. A hang is not rerun.
    repeated: tuple[int, int] | None
    remark: str = ""

    def finding(self, database: str) -> Finding:
        run = self.run
        run.failures[INVARIANT] = "\n".join(
            filter(None, (self.flaw.describe(), run.cycle, self.remark))
        )
        finding = run.finding(INVARIANT, self.engine, database, self.where)
        finding.repeated, finding.rank = self.repeated, int(self.flaw.rank)
        finding.harms = sorted(self.flaw.harms)
        return finding


def race_found(found: list[Confirmed], database: str, notes: list[str]) -> RaceFound:
    """`notes` say what kept the search from going on, or what else it has seen."""
    found = sorted(found, key=lambda each: (each.flaw.rank, each.flaw.mildness))
    findings = [each.finding(database) for each in found]
    worst, shown = findings[0], found[0].run
    text = "\n\n".join([*map(_text_of, findings), *(printable(it, lines=True) for it in notes)])
    error = RaceFound(
        text, "".join(worst.schedule), [*shown.results.values()], worst.repeated, worst
    )
    error.findings, error.notes = findings, notes
    error.severities = [(each.flaw.rank, each.flaw.mildness) for each in found]
    return error


def _text_of(finding: Finding) -> str:
    """The finding as an exception's message."""
    command = f'To play it first: race(…, schedule="{"".join(finding.schedule)}")'
    command = "" if finding.fault or not finding.schedule else command
    bare = msgspec.structs.replace(finding, summary="", engine="", command=command)
    # pytest puts a margin before each line.
    width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
    heading, _, *rest = finding_lines(bare, width)
    # The reason is kept from being wrapped, which would break a `pytest.raises(match=…)`.
    return "\n".join([heading, printable(finding.summary, lines=True), *rest])
