"""One fault often breaks several invariants. Put the plainest finding first, and fold the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .contract import Contract, Invariant
from .result import STALE_READ, Finding


def folded(findings: Sequence[Finding], contracts: Sequence[Contract]) -> list[Finding]:
    """The same findings, each lead followed by those that are folded under it."""
    by_name = {each.name: each for each in contracts}
    invariants = {(c.name, name): each for c in contracts for name, each in c.invariants.items()}
    by_faults = {_subject(each) for each in findings if each.fault is not None}

    def distance(finding: Finding) -> tuple[int, ...]:
        invariant = invariants.get(_subject(finding), Invariant(""))
        return _distance_from_the_fault(finding, invariant, _subject(finding) in by_faults)

    groups: list[list[Finding]] = []
    for finding in sorted(findings, key=distance):
        # All findings of one invariant stay in one group.
        same = [g for g in groups if any(_subject(each) == _subject(finding) for each in g)]
        contract = by_name.get(finding.contract)
        same += [g for g in groups if contract and any(_is_same(e, finding, contract) for e in g)]
        if same:
            same[0].append(finding)
        else:
            groups.append([finding])
    for lead, *rest in groups:
        for finding in (each for each in rest if each.invariant != lead.invariant):
            finding.folded_under = lead.invariant
    return [finding for group in groups for finding in group]


def _subject(finding: Finding) -> tuple[str, str]:
    return finding.contract, finding.invariant


def _distance_from_the_fault(
    finding: Finding, invariant: Invariant, broken_by_a_fault: bool
) -> tuple[int, ...]:
    """A sort key that puts first the finding which points most directly at the cause.

    A failure with one caller comes first, since it needs no race. Of races, the shortest comes
    first. A race's history may fit several invariants, but a single caller that is cut off leaves
    no such doubt, so an invariant that an injected fault also breaks goes before the others.
    """
    scenario = finding.scenario
    if scenario is None:
        return (3,)
    kind = 0 if not scenario.actors else 1 if finding.steps else 2
    leads = len(scenario.actors) > 1 and invariant.is_root
    doubtful = bool(scenario.actors) and not broken_by_a_fault
    size = sum(1 for _ in scenario.requests())
    has_fault = finding.fault is not None
    return kind, has_fault, not leads, doubtful, invariant.is_broad, finding.draft, size


def _is_same(one: Finding, other: Finding, contract: Contract) -> bool:
    if one.contract != other.contract:
        return False
    if one.invariant in other.also_breaks and not other.draft:
        return True
    if (ours := _stale_read(one)) and (theirs := _stale_read(other)):
        return ours == theirs
    # A race and a torn write are different faults, even in one operation.
    if one.steps and other.steps and (one.fault is None) != (other.fault is None):
        return False
    return bool(_writes_at_fault(one, contract) & _writes_at_fault(other, contract))


def _stale_read(finding: Finding) -> str:
    """Its text without its values."""
    sql = next((step.sql for step in finding.steps if step.mark == STALE_READ), "")
    return re.sub(r"'[^']*'|\d+", "?", sql)


def _writes_at_fault(finding: Finding, contract: Contract) -> set[str]:
    """The operations that raced, or with one caller, the last that wrote."""
    if (scenario := finding.scenario) is None:
        return set()
    racing = {each.op for script in scenario.actors for each in script if contract.writes(each)}
    return racing or set([each.op for each in scenario.before if contract.writes(each)][-1:])
