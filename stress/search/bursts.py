"""Sampling the orders that cannot be stepped, by starting the actors together and holding nothing.

Where calls queue inside the program, as for one connection, it is the program that decides who goes
next. A call whose statement was held has usually taken the connection again before the other wakes.
"""

from __future__ import annotations

import itertools
import math
import random

from ...targets.stepping.scheduler import Scheduler
from .schedule import Schedule
from .strategy import Rounds
from .subject import Subject
from .trial import T

#: A burst seldom goes the same way twice, so it gets more reruns than a schedule does.
_RERUNS, _MOST_RERUNS = 20, 400


def bursts(
    subject: Subject[T], count: int, seed: int, enough_failures: float = math.inf
) -> Rounds[T]:
    act = _Burst(random.Random(seed))
    return Rounds(
        (subject.run_freely(act) for _ in itertools.count()),
        count,
        "burst {}",
        reruns=_RERUNS,
        most_reruns=_MOST_RERUNS,
        enough_failures=enough_failures,
    )


class _Burst:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        #: About how long the slowest call takes by itself: the least that it has taken so far.
        self._call_seconds = 0.0

    def __call__(self, scheduler: Scheduler) -> Schedule:
        actors, chance = scheduler.actors, self._chance
        # Some races need a head start of just the right length.
        spread = self._call_seconds * chance.choice((0, 0, 0.5, 1)) / max(len(actors) - 1, 1)
        while not all(actor.done for actor in actors):
            idle = [actor for actor in actors if not (actor.acting or actor.done)]
            for number, actor in enumerate(chance.sample(idle, len(idle))):
                scheduler.listen(chance.uniform(0, spread) * bool(number))
                scheduler.begin(actor, stepping=False)
            if idle:
                scheduler.settle()
            else:
                scheduler.wait_out()
        replies = (reply for actor in actors for reply in actor.replies)
        slowest = max(((each.end or each.start) - each.start for each in replies), default=0)
        self._call_seconds = min(self._call_seconds or math.inf, slowest / 1e9)
        return Schedule([])
