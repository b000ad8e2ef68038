"""Sampling the orders that cannot be stepped, by starting the actors together and holding nothing.

Where calls queue inside the program, as for one connection, it is the program that decides who goes
next. A call whose statement was held has usually taken the connection again before the other wakes.
"""

from __future__ import annotations

import random

from ...targets.stepping.scheduler import Scheduler
from .schedule import Schedule


def burst(scheduler: Scheduler, chance: random.Random, call_seconds: float) -> Schedule:
    """`call_seconds` is about how long a call takes by itself."""
    # Some races need a head start of just the right length.
    spread = call_seconds * chance.choice((0, 0, 0.5, 1)) / max(len(scheduler.actors) - 1, 1)
    while not all(actor.done for actor in scheduler.actors):
        idle = [actor for actor in scheduler.actors if not (actor.acting or actor.done)]
        for number, actor in enumerate(chance.sample(idle, len(idle))):
            scheduler.listen(chance.uniform(0, spread) * bool(number))
            scheduler.begin(actor, stepping=False)
        if idle:
            scheduler.settle()
        else:
            scheduler.wait_out()
    return Schedule([])


def slowest_call(scheduler: Scheduler) -> float:
    """Of the run that has just ended, in seconds."""
    replies = (reply for actor in scheduler.actors for reply in actor.replies)
    return max(((reply.end or reply.start) - reply.start for reply in replies), default=0) / 1e9
