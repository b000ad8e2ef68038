"""A result for the terminal."""

from __future__ import annotations

import os
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TextIO

from ..models.contracts import wording_of
from ..models.history import Operation
from ..models.result import MASKED, RACE, Finding, RegressionOutcome, Result, Run
from . import findings, tables
from .lanes import lanes
from .load_table import load_blocks
from .text import clipped, grouped_by, operation_text, printable
from .tracebacks import gist_of

_COLOURS = {
    **dict.fromkeys(("held", "PASS"), "32"),
    **dict.fromkeys(("violated", "FAIL"), "1;31"),
    **dict.fromkeys(("waived", "not-checked", "INCONCLUSIVE"), "33"),
}
_IN_ASCII = {"→": "->", "⇒": "=>", "…": "...", "·": ".", "×": "x", "±": "+-", "◄": "<"}
#: More than any one contract has.
_MOST_HELD = 20
_MOST_OPERATIONS = 40
_MOST_TEXT = 4000
_TRACK = 24
_MOST_MASKED = 5
#: The lines of a finding. One more may name the other pairs that have it.
_SCREEN = 39


def render(result: Result, stream: TextIO, out: Path | None = None) -> str:
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    width = _width()

    def paint(word: str, size: int = 0) -> str:
        padding = " " * (size - len(word))
        return f"\x1b[{_COLOURS[word]}m{word}\x1b[0m{padding}" if colour else word + padding

    blocks = list(load_blocks(result.load))
    if result.command == "regressions":
        left = [regression_line(each) for each in result.regressions if each.status != "caught"]
        blocks.append([*left, tables.summary(result)])
    else:
        blocks.append([*_invariant_lines(result, width, paint)])
        for finding, others, folded in findings.with_folded(result.findings):
            heading, *rest = finding_lines(finding, width, on_one_screen=True)
            rest += [printable(findings.also_found(others))] if others else []
            rest += _folded_lines(folded, width)
            blocks.append([heading.replace("FAIL", paint("FAIL"), 1), *rest])
        blocks += [[*_accepted_lines(result)], [*_route_lines(result, width)]]
    for label, remarks in (
        ("Note", [*map(_short_note, result.notes)]),
        ("Not settled", result.reasons),
    ):
        blocks.append([printable(f"{label}: {x}", lines=True) for x in tables.each_once(remarks)])
    seed = "" if result.seed is None else f", seed {result.seed}"
    reports = "" if out is None else f"  Reports: {printable(str(out / 'report.html'))}"
    verdict = paint(result.verdict.upper()) + (f" ({result.caveat})" if result.caveat else "")
    blocks.append([f"{verdict}  {printable(result.target)}{seed}{reports}"])
    text = "".join(
        "\n" + "".join(f"{line.rstrip()}\n" for line in block) for block in blocks if block
    )
    return _encodable(text, stream.encoding or "utf-8")


def _width() -> int:
    return max(shutil.get_terminal_size((120, 24)).columns, 80)


def _invariant_lines(result: Result, width: int, paint: Callable[[str, int], str]) -> Iterator[str]:
    """Many that held are only named, so that the others stand out. The reports have them all."""
    held = [name for name, status in result.invariants.items() if status == "held"]
    if only_named := len(held) > _MOST_HELD:
        first, *rest = _wrapped(f"  held: {', '.join(held)}", width, " " * 8)
        yield from [first.replace("held", paint("held", 0), 1), *rest]
    for name, status in result.invariants.items():
        if not (only_named and status == "held"):
            evidence = printable(result.evidence.get(name, "").partition("\n")[0])
            yield f"  {name:22}{paint(status, 13)}{clipped(evidence, width - 38)}"


def _folded_lines(folded: Sequence[Finding], width: int) -> Iterator[str]:
    if folded and folded[0].invariant == RACE:
        yield clipped(printable(findings.also_shown(folded)), width)
        return
    if folded:
        yield "The same fault seems to break these too. The HTML report shows each in full."
    for each in folded:
        summary = clipped(each.summary.partition("\n")[0], _MOST_TEXT)
        yield from _wrapped(printable(f"  {each.invariant}: {summary}"), width, "    ")
        yield from [f"    {printable(each.command)}"] if each.command else []


def _accepted_lines(result: Result) -> Iterator[str]:
    for each in (each for each in result.accepted if not each.folded_under):
        place, reason = (f" ({it})" * bool(it) for it in (each.source, each.reason))
        yield printable(f"Accepted: {each.summary.splitlines()[0]}{place}{reason}")


def _route_lines(result: Result, width: int) -> Iterator[str]:
    for status in ("raced", "only read"):
        if names := [each.name for each in result.routes if each.status == status]:
            # A line breaks at no NUL, and `printable` has left none.
            text = " ".join(f"{printable(name)},".replace(" ", "\0") for name in names)
            lines = _wrapped(f"{status.capitalize()}: {text[:-1]}", width, "  ")
            yield from (line.replace("\0", " ") for line in lines)
    left_out = (each for each in result.routes if each.reason)
    for same in grouped_by(left_out, lambda each: (each.status, each.reason)):
        label = "Not raced" if same[0].status == "not raced" else "Raced in part"
        text = f"{label}: {', '.join(each.name for each in same)}. {same[0].reason}"
        yield from _wrapped(printable(text), width, "  ")


def _encodable(text: str, encoding: str) -> str:
    for sign, plain in _IN_ASCII.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def finding_lines(finding: Finding, width: int = 120, on_one_screen: bool = False) -> list[str]:
    """Bounded in size, and free of control characters. `on_one_screen` leaves a race's lesser
    steps to the HTML report."""
    title = clipped(f"FAIL {finding.invariant}  ({findings.context(finding)})", _MOST_TEXT)
    summary = printable(clipped(finding.summary, _MOST_TEXT), lines=True).split("\n")
    lines = _wrapped(printable(title), width, "     ")
    lines += [part for line in summary for part in _wrapped(line, width, "  ")]
    before, timeline, after = findings.calls_of(finding, _MOST_OPERATIONS)
    last = "  ".join(filter(None, (findings.repeated(finding), printable(finding.command))))
    lines += _block([*_in_sequence(before, finding.contract, width, finding.engine != "model")])
    gist = [f"  {printable(clipped(line, 2 * width - 4))}" for line in gist_of(finding.traceback)]
    ending: list[str] = []
    for part in (
        _timeline(timeline, finding.contract),
        [*_in_sequence(after, finding.contract, width, named=True)],
        ["The service's log has:", *gist] if gist else [],
        _wrapped(printable(finding.cause), width, "") if finding.cause else [],
        [last] if last else [],
    ):
        ending += _block(part)
    room = _SCREEN - 1 - sum(max(-(-len(line) // width), 1) for line in (*lines, *ending))
    is_cut = on_one_screen and finding.invariant == RACE
    return [*lines, *_block(lanes(finding, width, room if is_cut else None)), *ending]


def _block(lines: list[str]) -> list[str]:
    return ["", *lines] if lines else []


def _short_note(note: str) -> str:
    """The reports have the whole list."""
    places = note.split(", ")
    if not note.startswith(MASKED) or len(places) <= _MOST_MASKED:
        return note
    return f"{', '.join(places[: _MOST_MASKED - 1])} and {len(places) - _MOST_MASKED + 1} more."


def _wrapped(line: str, width: int, indent: str) -> list[str]:
    return textwrap.wrap(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    ) or [""]


def _in_sequence(
    operations: Sequence[Operation | int], contract: str, width: int, named: bool
) -> Iterator[str]:
    """A call to a line. An actor's consecutive calls of one operation share a line if they
    return nothing."""
    size = max((len(_actor(op)) for op in operations if isinstance(op, Operation)), default=0)

    def kind(op: Operation | int) -> object:
        return (op.actor, op.op) if isinstance(op, Operation) and _is_void(op) else id(op)

    for _, (first, *others) in groupby(operations, kind):
        if isinstance(first, int):
            yield f"  {_left_out(first)}"
            continue
        who = f"  {_actor(first):{size}}  " if named else "  "
        calls = [
            wording_of(contract).call(op.op, op.args)
            for op in (first, *others)
            if isinstance(op, Operation)
        ]
        text = ", ".join(calls) if _is_void(first) else operation_text(first, contract)
        yield from _wrapped(who + printable(clipped(text, _MOST_TEXT)), width, " " * (len(who) + 2))


def _is_void(operation: Operation) -> bool:
    return operation.error is None and operation.ok is None


def _timeline(timeline: Sequence[findings.Span | int], contract: str) -> list[str]:
    rows = [["", "in order of events", "ms", ""]] if timeline else []
    for span in timeline:
        if isinstance(span, int):
            rows.append(["", "", "", _left_out(span)])
            continue
        left, right = round(span.left * _TRACK), round(span.right * _TRACK)
        end = ">" if span.operation.end is None else "]"
        bar = " " * left + (f"[{'=' * (right - left - 1)}{end}" if right > left else "|")
        text = printable(clipped(operation_text(span.operation, contract), _MOST_TEXT))
        rows.append([_actor(span.operation), bar, span.when, text])
    return [f"  {line}" for line in tables.aligned(rows, right=[2])]


def _actor(operation: Operation) -> str:
    return printable(clipped(operation.actor, 32))


def _left_out(count: int) -> str:
    return f"… ({count:,} operations left out)"


def run_line(run: Run, failed: bool) -> str:
    status = "FAIL" if failed else "cut" if run.inconclusive else "-" if run.not_checked else "ok"
    overlapped = f", {run.overlapped:,} overlapped" if run.overlapped else ""
    details = f"{run.seconds:5.1f} s  {run.operations:,} operations{overlapped}"
    line = f"{status:5}{run.engine:9}{run.contract:12}{run.database:9}"
    if run.not_checked or not run.covered:
        return line + ("not checked" if run.not_checked else details)
    fits = len(f"{line}{details}; {run.covered}") <= _width()
    return line + details + ("; " if fits else "\n     ") + run.covered


def regression_line(outcome: RegressionOutcome) -> str:
    return f"{outcome.status:13}{outcome.name:28}{outcome.breaks:22}{', '.join(outcome.engines)}"
