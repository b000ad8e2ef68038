"""A result as JUnit XML. It is green only if the verdict is a pass."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..models.result import Result
from .findings import also_found, also_shown, at_route, clearest, with_folded
from .terminal import finding_lines
from .text import for_a_file

_MOST_TEXT = 50_000
_MARKS = {"caught": None, "missed": "failure", "inconclusive": "error"}


class _Case(NamedTuple):
    name: str
    #: The element that marks it: failure, error or skipped. One that passed has none.
    mark: str | None
    message: str
    details: str = ""
    seconds: float = 0.0
    #: `file:line`, and perhaps its caller.
    source: str = ""


def render(result: Result) -> str:
    kind = _routes if result.routes else _invariants
    cases = [*(_regressions if result.command == "regressions" else kind)(result)]
    cases += _accepted(result)
    red = any(case.mark in ("failure", "error") for case in cases)
    if result.verdict != "pass" and (result.reasons or not red):
        reasons = result.reasons or [f"The verdict is {result.verdict}."]
        cases.append(_Case("verdict", "error", f"Not settled: {reasons[0]}", "\n".join(reasons)))

    marks, target = [case.mark for case in cases], for_a_file(result.target, 200)
    totals = {
        "name": f"deadheat {result.command}",
        "tests": str(len(cases)),
        "failures": str(marks.count("failure")),
        "errors": str(marks.count("error")),
        "time": f"{sum(run.seconds for run in result.runs):.3f}",
    }
    root = Element("testsuites", totals)
    # Jenkins' schema has this attribute on a suite, but not on the root.
    suite = SubElement(root, "testsuite", totals, skipped=str(marks.count("skipped")))
    properties = SubElement(suite, "properties")
    for name, value in (("target", target), ("verdict", result.verdict), ("seed", result.seed)):
        if value is not None:
            SubElement(properties, "property", name=name, value=str(value))
    for case in cases:
        name, seconds = for_a_file(case.name), f"{case.seconds:.3f}"
        element = SubElement(suite, "testcase", classname=target, name=name, time=seconds)
        if place := re.match(r"(.+?):(\d+)", for_a_file(case.source)):
            element.attrib |= {"file": place[1], "line": place[2]}
        if case.mark is None:
            SubElement(element, "system-out").text = for_a_file(case.message)
        else:
            mark = SubElement(element, case.mark, message=for_a_file(case.message))
            mark.text = for_a_file(case.details, _MOST_TEXT)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _invariants(result: Result) -> Iterator[_Case]:
    """A case for each invariant, and for each limit that a load test missed."""
    for name in dict.fromkeys([*result.invariants, *(f.invariant for f in result.findings)]):
        status, evidence = result.invariants.get(name, "violated"), result.evidence.get(name, "")
        if status == "violated":
            found = list(clearest([f for f in result.findings if f.invariant == name]))
            texts = [[*finding_lines(best, 100), also_found(rest)] for best, rest in found]
            message = found[0][0].summary if found else evidence
            details, source = "\n".join(map("\n".join, texts)), found[0][0].source if found else ""
            yield _Case(name, "failure", message, details, source=source)
        elif status == "held":
            yield _Case(name, None, evidence)
        else:
            yield _Case(name, "skipped", f"{status}: {evidence}")


def _routes(result: Result) -> Iterator[_Case]:
    """A case for each fault, and one for each route that has none."""
    for finding, _, folded in with_folded(result.findings):
        details = "\n".join([*finding_lines(finding, 100), also_shown(folded)])
        yield _Case(finding.name, "failure", finding.summary, details, source=finding.source)
    for route in result.routes:
        if not at_route(route.name, [*result.findings, *result.accepted]):
            message = ": ".join(filter(None, (route.status, route.reason)))
            yield _Case(route.name, None if route.status == "raced" else "skipped", message)


def _accepted(result: Result) -> Iterator[_Case]:
    for each in (each for each in result.accepted if not each.folded_under):
        message = ": ".join(filter(None, ("accepted", each.reason)))
        yield _Case(each.name, "skipped", message, each.summary, source=each.source)


def _regressions(result: Result) -> Iterator[_Case]:
    """A regression's case passes if its fault was found."""
    for each in result.regressions:
        due = f"{each.breaks}, by {' and by '.join(each.engines)}"
        found = f"Found broken: {', '.join(each.violated) or 'nothing'}."
        yield _Case(each.name, _MARKS[each.status], f"{each.status}: {due}", found, each.seconds)
