"""Crashing a durable PostgreSQL server under contention, and checking what it acknowledged."""

from __future__ import annotations

import random
import time

from ..models.scenario import Scenario
from ..models.sticky import after_losing_the_instances
from ..targets.case import Case
from .contend import Crowd
from .context import EngineContext
from .crowds import crowds

#: Rounds played whole before each crash, so that there are acknowledged writes to lose.
_ROUNDS_BEFORE = 3


def run_crashes(context: EngineContext, crashes: int, only: Scenario | None = None) -> None:
    run, restarts = context.run, []
    scenarios = [only] if only else crowds(run.contract, context.profile, context.settings.actors)
    scenarios = [
        each
        for each in context.playable(scenarios)
        # After a crash, a look may not rely on a chat or a member that was being made.
        if each.after and all(script[0].op not in ("create_chat", "join") for script in each.actors)
    ]
    chance, crowd = random.Random(context.settings.seed), Crowd(context)

    def crash() -> None:
        time.sleep(chance.uniform(0, 0.004))
        restarts.append(context.source.crash())

    with context.working():
        for number in range(1, crashes + 1):
            picked = [chance.choice(scenarios) for _ in range(_ROUNDS_BEFORE + 1)]
            # Every `advance` comes first: one made later would age the other cases unrecorded.
            picked.sort(key=lambda scenario: all(each.op != "advance" for each in scenario.before))
            played: list[tuple[Scenario, Case]] = [
                (each, next(crowd.cases(each))) for each in picked
            ]
            for scenario, case in played:
                last = case is played[-1][1]
                crowd.meanwhile, crowd.faulty = crash if last else None, last
                crowd.race(scenario, case)
            crowd.disband()
            context.director.end()
            restarts.pop()()
            for scenario, case in played:
                case.homes.clear()
                context.perform(
                    case, "fresh", after_losing_the_instances(scenario, context.profile)
                )
                for violation in context.news(context.judge(case)):
                    where = f"{scenario.name}, server crash {number}"
                    finding = context.finding(violation, scenario, where)
                    finding.server_crashes = crashes
                    context.publish(finding)
                context.stop_if_stuck(case)
            run.schedules += 1
    run.covered = f"{crashes} crash{'es' * (crashes != 1)} of the server, with durability on"
