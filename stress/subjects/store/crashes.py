"""Crashing a durable server under contention, and checking what it acknowledged."""

from __future__ import annotations

import random
import time

from ....models.history import Operation
from ....models.scenario import Scenario
from ...search.strategy import Rounds
from .context import EngineContext
from .crowd import Crowd, in_rounds

#: Rounds played whole before each crash, so that there are acknowledged writes to lose.
_ROUNDS_BEFORE = 3


def run_crashes(context: EngineContext, crashes: int, only: Scenario | None = None) -> None:
    run, contract, restarts = context.run, context.contract, []
    scenarios = [
        # The crash comes within milliseconds, so later rounds would only meet a dead server.
        in_rounds(each)[0]
        for each in context.playable(
            [only] if only else context.scenarios.crowds(context.settings.actors)
        )
        # After a crash, the last look may not rely on something that was being made.
        if each.after and not any(contract.operations[s[0].op].prepares for s in each.actors)
    ]
    chance, crowd = random.Random(context.settings.seed), Crowd(context)

    def crash() -> None:
        time.sleep(chance.uniform(0, 0.004))
        restarts.append(context.source.crash())

    with context.working():
        for number in range(1, crashes + 1):
            picked = [chance.choice(scenarios) for _ in range(_ROUNDS_BEFORE + 1)]
            # A move of the clock ages every case, and is recorded in only one. So a scenario that
            # moves it is prepared first, and no other may.
            moving = [each for each in picked if any(map(contract.moves_clock, each.before))]
            picked = [*moving[:1], *(each for each in picked if each not in moving)]
            played = [(each, next(crowd.cases(each))) for each in picked]
            for scenario, case in played:
                last = case is played[-1][1]
                crowd.meanwhile, crowd.faulty = crash if last else None, last
                crowd.race(scenario, case)
            crowd.close()
            context.instance("setup").end()
            restarts.pop()()
            moves: list[Operation] = []
            for scenario, case in played:
                # A last look that moves the clock ages the cases that come after it too.
                case.history += moves
                looked = context.look_afresh(case, scenario)
                moves += [each for each in looked if contract.operations[each.op].moves_clock]
                trial = context.judge(scenario, case, server_crashes=crashes)
                context.loop.run(Rounds(iter([trial]), 1, f"server crash {number}", reruns=0))
            run.schedules += 1
    run.covered = f"{crashes} crash{'es' * (crashes != 1)} of the server, with durability on"
