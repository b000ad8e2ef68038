"""From a schedule to its result and its finding, for the engines and for `race()`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...models.result import Finding, Step
from ...models.scenario import actor_name
from ...targets.secrets import hide
from ...targets.stepping.scheduler import Entry, Scheduler
from .schedule import Prefix, Schedule, play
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
    #: Which schedule of its search it was, from 1.
    number: int = 1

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
    def preemptions(self) -> int:
        return preemptions(self.schedule.turns)

    def where(self, title: str = "") -> str:
        """Such as `schedule 2, 1 preemption`. A `title` replaces the first part."""
        count = self.preemptions
        return f"{title or f'schedule {self.number}'}, {count} preemption{'s' * (count != 1)}"

    def finding(self, invariant: str, engine: str, database: str, where: str) -> Finding:
        summary = self.failures[invariant]
        finding = Finding(invariant, engine, summary, None, database=database, where=where)
        finding.steps = list(map(self._step, self.log))
        finding.schedule = list(map(actor_name, self.order))
        return finding

    def _step(self, entry: Entry) -> Step:
        """A line of the scheduler's log, as a cell of a finding's lanes."""
        step = Step(entry.actor, self.call_text(entry), source=entry.source)
        step.waits_for = list(entry.waits_for)
        if (statement := entry.statement) is not None:
            if entry.resumed:
                step.sql = "(goes on)"
            else:
                sql = statement.sql.strip()[:2000].encode(errors="replace").decode()
                step.sql = self.plain(sql)
                step.parameters = list(map(self.plain, statement.parameters()[:24]))
            rows = statement.rows if statement.fetched is None else statement.fetched
            if not entry.waits_for and statement.error is not None:
                step.result = self.plain(f"error {statement.error}")
            elif not entry.waits_for and rows >= 0:
                step.result = f"{rows} row{'s' * (rows != 1)}"
        step.result = entry.note or step.result
        step.returned = self.returned_text(entry) if entry.returned else ""
        return step


R = TypeVar("R", bound=ScheduleResult)


class Runner(ABC, Generic[R]):
    """Runs the same actors again and again, each time from the same starting state."""

    scheduler: Scheduler

    @abstractmethod
    def run(self, act: Callable[[], Schedule]) -> R:
        """Make the starting state, let `act` take the actors through their steps, and record."""

    def play(self, prefix: Prefix, traced: bool = False) -> R:
        """`traced` spends time on what only a report needs, such as source lines."""
        self.scheduler.tracing = traced
        try:
            return self.run(lambda: play(self.scheduler, prefix))
        finally:
            self.scheduler.tracing = False
