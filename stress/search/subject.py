"""A subject: actors that can be run again and again, each time from the same starting state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic

from ...targets.stepping.scheduler import Scheduler
from .schedule import Prefix, Schedule, play
from .trial import T

#: Takes a scheduler's actors through their calls, and returns the steps that they took.
Act = Callable[[Scheduler], Schedule]


class Subject(ABC, Generic[T]):
    @abstractmethod
    def run(self, act: Act) -> T:
        """Make the starting state, give each actor its calls, `act`, and record what came of it."""

    def run_freely(self, act: Act) -> T:
        """As `run`, for an act that holds no statement."""
        return self.run(act)

    def play(self, prefix: Prefix, traced: bool = False) -> T:
        return self.run(tracing(partial(play, prefix=prefix), traced))

    def again(self, trial: T, traced: bool = False) -> T:
        """Repeat a trial that was stepped."""
        return self.play(trial.order, traced)

    def shrunk(self, trial: T, fails: Callable[[T], bool]) -> tuple[Subject[T], T]:
        """The smallest part of this subject that `fails` as the trial does, and a trial of it."""
        return self, trial


def tracing(act: Act, traced: bool) -> Act:
    """If `traced`, the act also spends time on what only a report needs, such as source lines."""

    def traced_act(scheduler: Scheduler) -> Schedule:
        scheduler.trace(traced)
        try:
            return act(scheduler)
        finally:
            scheduler.trace(False)

    return traced_act
