"""The `contend` engine: real processes, released together by a barrier, round after round."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....models.history import Operation, overlapping
from ....models.scenario import Scenario
from ....targets.case import Case
from ...findings.minimise import rerun
from .alternating import run_alternating
from .case_result import CaseResult
from .context import EngineContext
from .crowd import Crowd, bursts
from .explore import reproduced

#: Rounds in which writers overlapped: shared among a contract's crowds, and the fewest for each.
_ROUNDS, _FEWEST_ROUNDS = 140, 20
#: A pair of calls, or a large scenario, gets one in this many of a crowd's rounds.
_SMALL_SHARE = 10
#: On a busy machine fewer rounds overlap, so up to this many times as many are played.
_PATIENCE = 8
_FEWEST_TRIES = 16
_ENOUGH_FAILURES = 5
_RERUNS = 20
#: Calls at once in one process. Some mistakes show only when its pool, often of 10 or 15, is full.
_BEYOND_A_POOL, _POOL_ROUNDS = 24, 10


def run_contend(context: EngineContext) -> None:
    derived, asked = context.scenarios, context.settings.rounds
    if context.settings.one_process:
        crowds = context.playable(derived.crowds(max(context.settings.actors, _BEYOND_A_POOL)))
        contend(context, [(s, 1 if _is_large(s) else asked or _POOL_ROUNDS) for s in crowds])
        return
    crowds = derived.crowds(context.settings.actors)
    usual = asked or max(_ROUNDS // max(len(crowds), 1), _FEWEST_ROUNDS)
    scenarios = context.playable([*crowds, *derived.pairs()])
    names, few = {each.name for each in crowds}, math.ceil(usual / _SMALL_SHARE)
    rounds = [usual if each.name in names and not _is_large(each) else few for each in scenarios]
    contend(context, list(zip(scenarios, rounds, strict=True)))
    context.run.dropped = derived.dropped
    context.run.covered += f"; {run_alternating(context)} sequences in turn"


def contend(context: EngineContext, scenarios: Sequence[tuple[Scenario, int]]) -> None:
    """Play each scenario until its writers have overlapped in its number of rounds."""
    context.source.prepare_for_contention(context.database)
    crowd, run = Crowd(context), context.run
    crowd.ensure_actors(max((len(scenario.actors) for scenario, _ in scenarios), default=0))
    rounds = contended = 0
    never: list[str] = []
    seldom: list[str] = []
    with context.working():
        for scenario, enough in scenarios:
            overlaps = failures = 0
            most = _playings(scenario, max(enough * _PATIENCE, _FEWEST_TRIES))
            for number, case in enumerate(crowd.cases(scenario), 1):
                result, raced = _play(context, crowd, scenario, case, counted=True)
                rounds += len(raced)
                run.overlapped += sum(map(overlapping, raced))
                overlaps += sum(_overlapped(context, burst) for burst in raced)
                failures += bool(result.failures)
                for invariant in context.new_failures(result):
                    _report(context, crowd, result, invariant, f"round {number}")
                context.stop_if_stuck(result)
                if overlaps >= enough or number >= most or failures >= _ENOUGH_FAILURES:
                    break
            contended += overlaps
            if overlaps < enough and not failures:
                (seldom if overlaps else never).append(scenario.name)
    for names, how in ((never, "never overlapped"), (seldom, "overlapped in too few rounds")):
        if names:
            some = "; ".join([*names[:3], *["…"] * (len(names) > 3)])
            context.gap(f"In {len(names)} of {len(scenarios)} scenarios the actors {how}: {some}")
    crowd.close()
    run.covered = (
        f"{rounds} rounds of {len(scenarios)} scenarios, writers overlapping in {contended}"
    )
    if scenarios and not contended and not context.findings:
        run.inconclusive = (
            f"No two writes overlapped in {rounds} rounds, so nothing was contended. Run it on two "
            "or more cores."
        )


def _is_large(scenario: Scenario) -> bool:
    return bursts(scenario)[0].is_large


def _playings(scenario: Scenario, rounds: int) -> int:
    """Each burst counts as a round, so that a long scenario costs no more than a short one."""
    return math.ceil(rounds / len(bursts(scenario)))


def _overlapped(context: EngineContext, raced: Sequence[Operation]) -> bool:
    """Whether two writers were in flight together; where there is one, it and a reader."""
    writes = list(filter(context.contract.writes, raced))
    return overlapping(writes if len({op.actor for op in writes}) > 1 else raced) > 0


def _play(
    context: EngineContext, crowd: Crowd, scenario: Scenario, case: Case, counted: bool = False
) -> tuple[CaseResult, list[list[Operation]]]:
    """The result, and the operations of each burst."""
    raced = [crowd.race(burst, case) for burst in bursts(scenario) if not case.stuck]
    context.perform(case, "last", scenario.after)
    return context.judge(scenario, case, counted), raced


def _report(
    context: EngineContext, crowd: Crowd, result: CaseResult, invariant: str, where: str
) -> None:
    scenario, finding = result.scenario, context.finding(result, invariant, where)
    context.publish(finding, final=False)
    if not context.why_not_steppable and (stepped := reproduced(context, scenario, invariant)):
        schedule = stepped.where[stepped.where.rindex(", schedule ") :]
        stepped.where = f"{finding.where}; then stepped{schedule}"
        context.publish(stepped)
        return
    cases, times = crowd.cases(scenario), _playings(scenario, _RERUNS)
    _, finding.repeated = rerun(
        result, invariant, lambda _: _play(context, crowd, scenario, next(cases))[0], times
    )
    finding.beyond_explorer = not context.why_not_steppable
    context.publish(finding)
