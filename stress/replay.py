"""Playing a finding again. A fix changes the statements, so the old schedule is not enough."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from ..models.claims.requests import AUTHOR, Claims
from ..models.errors import UsageError
from ..models.result import Fault
from ..models.scenario import NO_SUCH_MESSAGE, Request, Scenario, actor_name
from ..targets.environment import InspectedTarget
from .contend import contend
from .context import EngineContext
from .explore.engine import Witness, explore_all, parts_of, polished
from .explore.runner import open_runner
from .faults import strike_all
from .sequential import RERUNS, play_alone

_ROUNDS = 300


def fitted(scenario: Scenario, inspected: InspectedTarget, ttl: float | None) -> Scenario:
    """The same scenario for a target that may have another ttl, or want its messages posted."""
    profile = inspected.profile
    if lacking := sorted({each.op for each in scenario.requests()} - profile.ops):
        raise UsageError(
            f"The replay uses {', '.join(lacking)}, which {inspected.target.name} does not offer. "
            "Name the target that it was found on."
        )
    if scenario.contract != "claims":
        return scenario
    scale = profile.lifetime / (ttl or profile.lifetime)

    def scaled(requests: list[Request]) -> list[Request]:
        return [
            replace(each, args={"seconds": round(each.args["seconds"] * scale, 3)})
            if each.op == "advance" and scale != 1
            else each
            for each in requests
        ]

    made, can = list(scenario.requests()), Claims(profile)
    posted = {NO_SUCH_MESSAGE, *(each.gives for each in made)}
    used = dict.fromkeys(each.args["message"] for each in made if "message" in each.args)
    opening: list[Request] = []
    if can.rooms and all(each.op != "join" for each in made):
        opening += can.join(
            [AUTHOR, *(each.args["handle"] for each in made if "handle" in each.args)]
        )
    opening += [post for name in used if name not in posted for post in can.post(name)]
    return replace(
        scenario,
        before=[*opening, *scaled(scenario.before)],
        actors=list(map(scaled, scenario.actors)),
        after=scaled(scenario.after),
    )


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
        run.inconclusive = "Two instances act as one handle in it, and the target is sticky."
        return
    scenario = scenarios[0]
    unreachable = context.why_not_steppable
    if not scenario.actors:
        with context.working():
            for each in [*scenarios] * RERUNS:
                play_alone(context, each)
    elif len(scenario.actors) == 1 and unreachable:
        run.inconclusive = f"No fault can be injected: {unreachable}"
    elif len(scenario.actors) == 1:
        strike_all(context, scenarios, fault)
    elif unreachable or beyond_explorer:
        contend(context, scenarios[-1:], _ROUNDS)
        if not context.findings:
            why = unreachable or "the explorer could not reproduce it when it was found."
            run.inconclusive = f"It did not recur under contention, which proves little, and {why}"
    elif not schedule:
        explore_all(context, [part for each in scenarios for part in parts_of(each)])
    elif not _still_fails(context, scenario, schedule):
        explore_all(context, scenarios)


def _still_fails(context: EngineContext, scenario: Scenario, schedule: Sequence[str]) -> bool:
    numbers = {actor_name(index): index for index in range(len(scenario.actors))}
    prefix = [numbers.get(name, -1) for name in schedule]
    with open_runner(context) as runner:
        runner.ensure_actors(scenario)
        runner.scheduler.careful = True
        with context.working():
            # A store's first calls may send statements that the recorded ones did not.
            for number in (1, 2):
                performance, show = runner.once(scenario, prefix, counted=True)
                witness = Witness(performance, show, number)
                for invariant in show.judgement.violations:
                    context.publish(polished(runner, invariant, witness, smaller=False))
                if context.findings:
                    return True
    return False
