"""A result for the terminal."""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ..models.lanes import lanes
from ..models.result import Finding, RegressionOutcome, Result, Run
from .text import operation_text, printable

_COLOURS = {
    **dict.fromkeys(("held", "PASS"), "32"),
    **dict.fromkeys(("violated", "FAIL"), "1;31"),
    **dict.fromkeys(("waived", "not-checked", "INCONCLUSIVE"), "33"),
}


def render(result: Result, stream: TextIO, out: Path | None = None) -> str:
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    width = max(shutil.get_terminal_size((120, 24)).columns, 80)

    def paint(word: str, size: int = 0) -> str:
        padding = " " * (size - len(word))
        return f"\x1b[{_COLOURS[word]}m{word}\x1b[0m{padding}" if colour else word + padding

    blocks: list[list[str]] = []
    if result.command == "regressions":
        caught = sum(outcome.status == "caught" for outcome in result.regressions)
        left = [regression_line(each) for each in result.regressions if each.status != "caught"]
        blocks.append([*left, f"Caught {caught} of {len(result.regressions)} regressions."])
    else:
        blocks.append(
            [
                f"  {name:22}{paint(status, 13)}"
                + textwrap.shorten(
                    printable(result.evidence.get(name, "")), width - 38, placeholder=" …"
                )
                for name, status in result.invariants.items()
            ]
        )
        for finding, others in clearest(result.findings):
            heading, *rest = finding_lines(finding, width)
            also = dict.fromkeys(f"{other.engine} on {other.database}" for other in others)
            rest += [f"Also found by {', '.join(also)}."] if also else []
            blocks.append([heading.replace("FAIL", paint("FAIL"), 1), *rest])
    blocks.append([printable(f"Note: {note}", lines=True) for note in result.notes])
    blocks.append([printable(f"Not settled: {reason}", lines=True) for reason in result.reasons])
    seed = "" if result.seed is None else f", seed {result.seed}"
    reports = "" if out is None else f"  Reports: {printable(str(out / 'report.html'))}"
    blocks.append([f"{paint(result.verdict.upper())}  {printable(result.target)}{seed}{reports}"])
    return "".join(
        "\n" + "".join(f"{line.rstrip()}\n" for line in block) for block in blocks if block
    )


def clearest(findings: list[Finding]) -> Iterator[tuple[Finding, list[Finding]]]:
    """For each invariant, the finding that is easiest to act on, and the others."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.contract, finding.invariant), []).append(finding)
    for group in groups.values():
        best, *others = sorted(
            group, key=lambda f: (f.engine != "model", not f.steps, f.engine == "contend")
        )
        yield best, others


def finding_lines(finding: Finding, width: int = 120) -> list[str]:
    engine = ": ".join(filter(None, (finding.engine, finding.where)))
    context = ", ".join(filter(None, (finding.contract, finding.database, engine)))
    lines = [printable(f"FAIL {finding.invariant}  ({context})")]
    lines += [*printable(finding.summary, lines=True).split("\n"), ""]
    stepped = {step.actor for step in finding.steps}
    plain = [op for op in finding.operations if op.actor not in stepped]
    first = min((op.start for op in finding.operations if op.actor in stepped), default=None)
    earlier = [op for op in plain if first is None or op.start < first]
    size = max((len(printable(op.actor)) for op in plain), default=0)
    origin = min((op.start for op in plain), default=0)
    timed = not finding.steps and finding.engine != "model"
    rows = {}
    for op in plain:
        end = "" if op.end is None else f"{(op.end - origin) / 1e6:.3f}"
        when = f"{(op.start - origin) / 1e6:10.3f} to {end:>9} ms  " if timed else ""
        who = "" if finding.engine == "model" else f"{printable(op.actor):{size}}  "
        rows[id(op)] = f"  {when}{who}{printable(operation_text(op))}"
    for part in (
        [rows.pop(id(op)) for op in earlier],
        lanes(finding.steps, width),
        list(rows.values()),
    ):
        lines += [*part, ""] if part else []
    repeated = "Repeated {} of {} times.  ".format(*finding.repeated) if finding.repeated else ""
    return (
        [*lines, repeated + printable(finding.command)]
        if repeated or finding.command
        else lines[:-1]
    )


def run_line(run: Run, failed: bool) -> str:
    status = "FAIL" if failed else "cut" if run.inconclusive else "-" if run.not_checked else "ok"
    overlapped = f", {run.overlapped:,} overlapped" if run.overlapped else ""
    details = f"{run.seconds:5.1f} s  {run.operations:,} operations{overlapped}"
    details += f"; {run.covered}" if run.covered else ""
    details = "not checked" if run.not_checked else details
    return f"{status:5}{run.engine:9}{run.contract:12}{run.database:9}{details}"


def regression_line(outcome: RegressionOutcome) -> str:
    return f"{outcome.status:13}{outcome.name:28}{outcome.breaks:22}{', '.join(outcome.engines)}"
