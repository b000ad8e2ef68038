"""How far the race of a file has got, and how long the rest may take."""

from __future__ import annotations

import time
from collections.abc import Collection

from .pair_search import PairResult

#: Until one has been measured: how many times as long a pair's second stage takes as its first.
_SECOND_STAGE = 1.5


class Progress:
    def __init__(self, pairs: int) -> None:
        self._pairs, self._start = pairs, time.monotonic()

    def text(self, results: Collection[PairResult]) -> str:
        done = sum(each.is_done for each in results)
        left = self.seconds_left(results)
        estimate = "" if left is None else f", about {duration(left)} left"
        return f"{len(results)} of {self._pairs} pairs begun, {done} done{estimate}"

    def seconds_left(self, results: Collection[PairResult]) -> float | None:
        """None until some pair's first stage has ended. The stages that a budget has cut short
        count as not begun."""
        stages = [each.seconds[: len(each.seconds) - each.is_out_of_budget] for each in results]
        if not (firsts := [each[0] for each in stages if each]):
            return None
        both = [each for each in stages if len(each) > 1]
        ratio = sum(b for _, b in both) / sum(a for a, _ in both) if both else _SECOND_STAGE
        paused = (
            seconds[0]
            for seconds, result in zip(stages, results, strict=True)
            if len(seconds) == 1 and (result.is_out_of_budget or not result.is_done)
        )
        not_begun = (self._pairs - len(firsts)) * sum(firsts) / len(firsts)
        work = ratio * sum(paused) + (1 + ratio) * not_begun
        # Several workers get more than a second's work done in a second.
        done = sum(sum(each.seconds) for each in results)
        return work * min((time.monotonic() - self._start) / done, 1)


def duration(seconds: float) -> str:
    return f"{max(round(seconds), 1)} s" if seconds < 100 else f"{round(seconds / 60)} min"
