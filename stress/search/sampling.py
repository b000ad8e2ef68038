"""Random schedules, for a program that does not repeat itself.

This is probabilistic concurrency testing. The actors get random priorities, and the first that can
take a step takes it. At a few random steps, the leading actor drops to the last place. A race that
needs few preemptions is hit far more often that way than by drawing an actor at each step.
"""

from __future__ import annotations

import random

from .schedule import Prefix


def random_prefix(chance: random.Random, actors: int, steps: int, preemptions: int) -> Prefix:
    """`steps` is about how many a schedule has."""
    ranking = chance.sample(range(actors), actors)
    count = min(chance.randint(1, max(preemptions, 1)), steps)
    changes, prefix = chance.sample(range(steps), count), []
    for step in range(steps):
        prefix.append(tuple(ranking))
        if step in changes:
            ranking.append(ranking.pop(0))
    return prefix
