"""From a schedule to its result. The engines and `race()` all go this way."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...models.result import Finding, Step
from ...models.scenario import actor_name
from ...targets.secrets import hide
from ...targets.stepping.scheduler import Entry, Scheduler
from .exploration import Exploration, steps_of
from .schedule import Schedule, play
from .search import preemptions


@dataclass(kw_only=True)
class ScheduleResult(ABC):
    """What came of one run. Where nothing was stepped, its schedule and its log are empty."""

    schedule: Schedule = field(default_factory=lambda: Schedule([]))
    log: list[Entry] = field(default_factory=list)
    #: The last deadlock, in words.
    cycle: str = ""
    #: Each invariant that it broke, with the reason.
    failures: dict[str, str] = field(default_factory=dict)
    #: Whether an operation never ended. Running it again would cost another timeout.
    stuck: bool = False

    @abstractmethod
    def call_text(self, entry: Entry) -> str:
        """The operation that this line of the log belongs to."""

    @abstractmethod
    def returned_text(self, entry: Entry) -> str:
        """What that operation returned."""

    def plain(self, text: str) -> str:
        """SQL or a value, as the reader should see it."""
        return hide(text)

    @property
    def order(self) -> list[int]:
        """The actor that took each step."""
        return [turn.actor for turn in self.schedule.turns]

    @property
    def preemptions(self) -> str:
        count = preemptions(self.schedule.turns)
        return f"{count} preemption{'s' * (count != 1)}"

    def steps(self) -> list[Step]:
        return steps_of(self.log, self.call_text, self.returned_text, self.plain)

    def finding(self, invariant: str, engine: str, database: str, where: str) -> Finding:
        summary = self.failures[invariant]
        finding = Finding(invariant, engine, summary, None, database=database, where=where)
        finding.steps, finding.schedule = self.steps(), list(map(actor_name, self.order))
        return finding


R = TypeVar("R", bound=ScheduleResult)


class Runner(ABC, Generic[R]):
    """Runs the same actors again and again, each time from the same starting state."""

    scheduler: Scheduler

    @abstractmethod
    def run(self, act: Callable[[], Schedule]) -> R:
        """Make the starting state, let `act` take the actors through their steps, and judge."""

    def play(self, prefix: Sequence[int], traced: bool = False) -> R:
        """`traced` spends time on what only a report needs, such as source lines."""
        self.scheduler.tracing = traced
        try:
            return self.run(lambda: play(self.scheduler, prefix))
        finally:
            self.scheduler.tracing = False

    def explore(
        self, bound: int, small: int, alike: int = 0, most: float = math.inf
    ) -> Exploration[R]:
        def perform(prefix: Sequence[int], first_attempt: bool) -> tuple[Schedule, R]:
            result = self._play_in_search(prefix, first_attempt)
            return result.schedule, result

        return Exploration(perform, bound, small, self.scheduler.reduce, alike, most)

    def _play_in_search(self, prefix: Sequence[int], first_attempt: bool) -> R:
        """A search's first attempt may take shortcuts to the starting state."""
        return self.play(prefix)
