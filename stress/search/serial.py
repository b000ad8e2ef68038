"""Serial orders: each actor makes its call from start to end, before the next one begins."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ...targets.stepping.scheduler import Scheduler
from .schedule import Schedule, play
from .tree import Turn


def leave_out_all_but(scheduler: Scheduler, order: Sequence[int]) -> None:
    for index, actor in enumerate(scheduler.actors):
        if index not in order:
            actor.script = ()


def play_in_order(scheduler: Scheduler, order: Sequence[int], pause: float = 0) -> Schedule:
    """An actor that is not in `order` makes no call. Each step is delayed by `pause` seconds.

    A call that spins or is silent gets the whole timeout before the next one may go, where `play`
    would switch at once. The schedule is then marked as partial, since it is no serial order.
    """
    leave_out_all_but(scheduler, order)
    scheduler.waits_longest, turns = True, []
    for index in order:
        actor, deadline = scheduler.actors[index], time.monotonic() + scheduler.timeout
        while not (actor.done or actor.waits_in_client) and time.monotonic() < deadline:
            if scheduler.enabled(actor):
                if pause and actor.acting:
                    time.sleep(pause)
                    deadline += pause
                scheduler.step(actor)
                turns.append(Turn(index, (index,), None))
            else:
                scheduler.wait_out()
        if not actor.done:
            break
    scheduler.waits_longest = False
    rest = play(scheduler, ()).turns
    return Schedule([*turns, *rest], partial=bool(rest))
