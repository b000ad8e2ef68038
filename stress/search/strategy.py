"""A strategy: which trials to run, and how to repeat one that has gone wrong.

There are two kinds. `Schedules` are stepped, so that each can be played again exactly. In `Rounds`
the actors run freely, and a rerun is just one more round.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Generic

from .subject import Subject
from .trial import T


@dataclass(kw_only=True)
class Strategy(ABC, Generic[T]):
    #: How often a trial with a flaw is run again.
    reruns: int = 10
    #: The same, where the flaw must repeat to count and has not done so yet.
    most_reruns: int = 0
    #: The strategy is ended after this many trials with a flaw, as the verdict is settled by then.
    enough_failures: float = math.inf

    @abstractmethod
    def __iter__(self) -> Iterator[T]: ...

    @abstractmethod
    def where(self, trial: T) -> str:
        """For a finding, such as `schedule 2, 1 preemption`."""

    @abstractmethod
    def again(self, trial: T, traced: bool) -> T:
        """`traced` asks for source lines."""

    @contextmanager
    def simplified(self, trial: T, fails: Callable[[T], bool]) -> Iterator[tuple[Strategy[T], T]]:
        """The simplest trial that `fails` as this one does, with the strategy that repeats it."""
        yield self, trial


@dataclass
class Schedules(Strategy[T]):
    """Stepped trials: those of an `Exploration`, those of `every_fault`, or a recorded one."""

    subject: Subject[T]
    trials: Iterable[T]
    _: KW_ONLY
    #: What a finding calls the schedule. `{}` stands for its number.
    title: str = "schedule {}"
    shrinks: bool = True

    def __iter__(self) -> Iterator[T]:
        return iter(self.trials)

    def where(self, trial: T) -> str:
        if trial.fault is not None:
            return f"{trial.fault.kind} at step {trial.fault.step}"
        count, title = trial.preemptions, self.title.format(trial.number)
        return f"{title}, {count} preemption{'s' * (count != 1)}" if trial.order else title

    def again(self, trial: T, traced: bool) -> T:
        return self.subject.again(trial, traced)

    @contextmanager
    def simplified(self, trial: T, fails: Callable[[T], bool]) -> Iterator[tuple[Strategy[T], T]]:
        subject = self.subject
        if self.shrinks:
            subject, trial = subject.shrunk(trial, fails)
        yield replace(self, subject=subject), trial


@dataclass
class Rounds(Strategy[T]):
    """The first `count` trials of `supply`. Reruns are taken from the rest of it."""

    supply: Iterator[T]
    count: int
    #: What a finding calls the round. `{}` stands for its number.
    title: str = "round {}"

    def __iter__(self) -> Iterator[T]:
        for number, trial in enumerate(itertools.islice(self.supply, self.count), 1):
            trial.number = number
            yield trial

    def where(self, trial: T) -> str:
        return self.title.format(trial.number)

    def again(self, trial: T, traced: bool) -> T:
        return next(self.supply)
