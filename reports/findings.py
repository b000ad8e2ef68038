"""What a finding shows and in which order, the same in every format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..models.contracts import INVARIANTS
from ..models.history import Operation
from ..models.result import RACE, Finding, Result
from .text import both_ends, grouped_by


class Span(NamedTuple):
    """An operation on a timeline."""

    operation: Operation
    #: From 0 to 1. Starts and ends are spaced evenly, in order: what counts is who overlapped
    #: whom, and on a true scale one slow call would squeeze all the others into a point.
    left: float
    right: float
    #: Milliseconds since the first start, such as `0.120 to 1.875`.
    when: str


class ShownCalls(NamedTuple):
    """A finding's operations. A number among them stands for that many that are left out."""

    before: list[Operation | int]
    #: For operations that ran freely side by side. Stepped ones are in the finding's lanes.
    timeline: list[Span | int]
    after: list[Operation | int]


def calls_of(finding: Finding, most: int) -> ShownCalls:
    operations = sorted(finding.operations, key=lambda operation: operation.start)
    in_turn = finding.engine == "model" or (finding.scenario and not finding.scenario.actors)
    if not finding.steps and not in_turn:
        return ShownCalls([], _spans(both_ends(operations, most)), [])
    stepped = {step.actor for step in finding.steps}
    first = next((op.start for op in operations if op.actor in stepped), None)
    others = [op for op in operations if op.actor not in stepped]
    before = [op for op in others if first is None or op.start < first]
    return ShownCalls(both_ends(before, most), [], both_ends(others[len(before) :], most))


def _spans(shown: Sequence[Operation | int]) -> list[Span | int]:
    operations = [each for each in shown if isinstance(each, Operation)]
    moments = sorted({at for op in operations for at in (op.start, op.end) if at is not None})
    last = max(len(moments) - all(op.end is not None for op in operations), 1)
    place = {at: rank / last for rank, at in enumerate(moments)}

    def span(op: Operation) -> Span:
        start = f"{(op.start - moments[0]) / 1e6:.3f}"
        if op.end is None:
            return Span(op, place[op.start], 1, f"{start} onward")
        when = f"{start} to {(op.end - moments[0]) / 1e6:.3f}"
        return Span(op, place[op.start], place[op.end], when)

    return [span(each) if isinstance(each, Operation) else each for each in shown]


def clearest(findings: Sequence[Finding]) -> Iterator[tuple[Finding, list[Finding]]]:
    """For each invariant, the finding that is easiest to act on, and the others."""

    def subject(finding: Finding) -> object:
        is_distinct = finding.invariant == RACE or is_limit(finding)
        return id(finding) if is_distinct else (finding.contract, finding.invariant)

    for group in grouped_by(findings, subject):
        best, *others = sorted(
            group, key=lambda f: (f.engine != "model", not f.steps, f.engine == "contend")
        )
        yield best, others


def with_folded(
    findings: Sequence[Finding],
) -> Iterator[tuple[Finding, list[Finding], list[Finding]]]:
    """Each finding of `clearest` that is not folded, with its others and with the findings that
    are folded under it."""
    groups = list(clearest(findings))
    for best, others in groups:
        if not best.folded_under:
            under = (best.contract, best.name or best.invariant)
            yield best, others, [f for f, _ in groups if (f.contract, f.folded_under) == under]


def is_limit(finding: Finding) -> bool:
    """A load step that missed a limit, such as `max-p99`. No two of these are the same fault."""
    return finding.invariant not in INVARIANTS and not finding.steps


def findings_for(result: Result, regression: str) -> list[Finding]:
    return [finding for finding in result.findings if finding.where.startswith(f"{regression}: ")]


def at_route(route: str, findings: Sequence[Finding]) -> list[Finding]:
    """Those that it has a part in, and that are folded under no other."""
    return [it for it in findings if route in it.routes.values() and not it.folded_under]


def context(finding: Finding) -> str:
    engine = ": ".join(filter(None, (finding.engine, finding.where)))
    return ", ".join(filter(None, (finding.contract, finding.database, engine)))


def also_found(others: Sequence[Finding]) -> str:
    places = dict.fromkeys(" on ".join(filter(None, (f.engine, f.database))) for f in others)
    return f"Also found by {', '.join(places)}." if others else ""


def also_shown(folded: Sequence[Finding]) -> str:
    """For the findings that are folded under a race."""
    pairs = ", ".join(dict.fromkeys(each.where.partition(",")[0] for each in folded))
    count = f"{len(folded)} more finding{'s' * (len(folded) != 1)}"
    return f"The HTML report has {count} of the same fault, for {pairs}." if folded else ""


def repeated(finding: Finding) -> str:
    return "Repeated {} of {} times.".format(*finding.repeated) if finding.repeated else ""
