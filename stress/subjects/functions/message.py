"""The message of `RaceFound`."""

from __future__ import annotations

import shutil
from collections.abc import Sequence

import msgspec

from ....models.result import Finding
from ....reports.terminal import finding_lines
from ....reports.text import printable


def failure_message(findings: Sequence[Finding], notes: Sequence[str]) -> str:
    return "\n\n".join([*map(_text_of, findings), *(printable(it, lines=True) for it in notes)])


def _text_of(finding: Finding) -> str:
    command = f'To play it first: race(…, schedule="{"".join(finding.schedule)}")'
    command = "" if finding.fault or not finding.schedule else command
    bare = msgspec.structs.replace(finding, summary="", engine="", command=command)
    # pytest puts a margin before each line.
    width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
    heading, _, *rest = finding_lines(bare, width)
    # The reason is kept from being wrapped, which would break a `pytest.raises(match=…)`.
    return "\n".join([heading, printable(finding.summary, lines=True), *rest])
