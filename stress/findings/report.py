"""How a race ended, as the result that all reports are drawn from, and as a replay file."""

from __future__ import annotations

from pathlib import Path

from ...models import jsontext
from ...models.result import Finding, Result, Run
from ...reports.files import write_file
from ..subjects.calls.verdicts import INVARIANT, Coverage
from .replay_file import FORMAT, RaceReplay


def result_of(target: str, ending: Coverage | list[Finding] | str) -> Result:
    """`ending` is what a pass covered, what was found, or why the race is inconclusive."""
    result = Result(command="race", verdict="pass", target=target)
    if isinstance(ending, list):
        result.verdict, result.findings = "fail", ending
        result.invariants[INVARIANT], result.evidence[INVARIANT] = "violated", ending[0].summary
    elif isinstance(ending, str):
        result.verdict, result.reasons = "inconclusive", [ending]
        result.invariants[INVARIANT], result.evidence[INVARIANT] = "not-checked", "not settled"
    else:
        result.invariants[INVARIANT], result.evidence[INVARIANT] = "held", ending.reach
        result.runs, result.notes = [run_of(ending)], list(ending.remarks)
    return result


def run_of(covered: Coverage) -> Run:
    return Run(
        "explore" if covered.schedules else "contend",
        "",
        covered.database,
        covered.seconds,
        schedules=covered.schedules,
        exhaustive=covered.exhaustive,
        scenarios=1,
        exhausted=int(covered.exhaustive),
        preemptions=covered.preemptions,
        bursts=covered.bursts,
        covered=covered.reach,
        gaps=list(covered.notes),
    )


def numbered(name: str, number: int) -> str:
    """The name of a race's replay file. That of its worst finding has no number."""
    return name if number == 1 else f"{name}-{number}"


def write_replay(finding: Finding, target: str, labels: dict[str, str], path: Path) -> None:
    replay = RaceReplay(
        format=FORMAT,
        target=target,
        invariant="race",
        summary=finding.summary.partition("\n")[0],
        database=finding.database,
        calls={actor: label[:200] for actor, label in labels.items()},
        schedule="".join(finding.schedule),
        fault=finding.fault,
    )
    write_file(path, jsontext.pretty(replay))
    finding.replay = str(path)
