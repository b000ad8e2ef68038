"""Playing a finding again. A fix changes the statements, so the old schedule is not enough."""

from __future__ import annotations

from collections.abc import Sequence

from ....models.errors import UsageError
from ....models.result import Fault
from ....models.scenario import Scenario, actor_name
from ....models.setup import CONCURRENT_SETUP, is_setup_scenario
from ....targets.environment import InspectedTarget
from ...findings.minimise import RERUNS
from .contend import contend
from .context import EngineContext
from .explore import explore_all, minimised, parts_of
from .faults import inject_all
from .scenario_runner import ScenarioRunner, ensure_actors, open_scheduler
from .sequential import play_alone
from .start import contend_setups, explore_setups

_ROUNDS, _SETUP_ROUNDS = 300, 30


def fitted(scenario: Scenario, inspected: InspectedTarget, ttl: float | None) -> Scenario:
    """The same scenario for this target, which need not be the one that it was found on."""
    if is_setup_scenario(scenario):
        return scenario
    scenario = inspected.contracts[0].fitted(scenario, inspected.profile, ttl)
    if lacking := sorted({each.op for each in scenario.requests()} - inspected.profile.ops):
        raise UsageError(
            f"The replay uses {', '.join(lacking)}, which {inspected.target.name} does not offer. "
            "Name the target that it was found on."
        )
    return scenario


def run_replay(
    context: EngineContext,
    scenarios: Sequence[Scenario],
    schedule: Sequence[str],
    fault: Fault | None,
    beyond_explorer: bool,
) -> None:
    """`scenarios` are the shrunk one and, if it differs, the one that it was shrunk from."""
    run = context.run
    if not (scenarios := context.playable(scenarios)):
        run.inconclusive = "Two instances act as one caller in it, and the target is sticky."
        return
    scenario = scenarios[0]
    unreachable = context.why_not_steppable
    if is_setup_scenario(scenario):
        _replay_setups(context, schedule, beyond_explorer)
    elif not scenario.actors:
        with context.working():
            for each in [*scenarios] * RERUNS:
                play_alone(context, each)
    elif len(scenario.actors) == 1 and unreachable:
        run.inconclusive = f"No fault can be injected: {unreachable}"
    elif len(scenario.actors) == 1:
        inject_all(context, scenarios, fault)
    elif unreachable or beyond_explorer:
        contend(context, [(scenarios[-1], _ROUNDS)])
        if not context.findings:
            why = unreachable or "the explorer could not reproduce it when it was found."
            run.inconclusive = f"It did not recur under contention, which proves little, and {why}"
    elif not schedule:
        explore_all(context, [part for each in scenarios for part in parts_of(each)])
    elif not _still_fails(context, scenario, schedule):
        explore_all(context, scenarios)
    run.inconclusive = run.inconclusive or run.not_checked


def _replay_setups(context: EngineContext, schedule: Sequence[str], beyond_explorer: bool) -> None:
    run, unreachable = context.run, context.why_not_steppable
    if context.target.kind == "http":
        run.inconclusive = "A service has started already, so its start cannot be raced."
    elif not context.profile.holds(CONCURRENT_SETUP):
        run.inconclusive = f"The target does not promise {CONCURRENT_SETUP}."
    elif unreachable or beyond_explorer:
        contend_setups(context, _SETUP_ROUNDS)
        if not context.findings:
            why = unreachable or "the explorer could not reproduce it when it was found."
            run.inconclusive = f"It did not recur under contention, which proves little, and {why}"
    else:
        explore_setups(context, _prefix(schedule, 2))


def _prefix(schedule: Sequence[str], actors: int) -> list[int]:
    numbers = {actor_name(index): index for index in range(actors)}
    return [numbers.get(name, -1) for name in schedule]


def _still_fails(context: EngineContext, scenario: Scenario, schedule: Sequence[str]) -> bool:
    prefix = _prefix(schedule, len(scenario.actors))
    with open_scheduler(context) as scheduler:
        ensure_actors(scheduler, len(scenario.actors))
        scheduler.pins_deadlock_victim = True
        with context.working():
            # A store's first calls may send statements that the recorded ones did not.
            for number in (1, 2):
                result = ScenarioRunner(context, scheduler, scenario, counted=True).play(prefix)
                result.number = context.run.schedules = number
                for invariant in result.failures:
                    context.publish(minimised(context, scheduler, result, invariant, shrink=False))
                if result.failures:
                    return True
    return False
