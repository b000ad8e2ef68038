"""From a schedule to its result and its finding, for the engines and for `race()`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec.structs import replace

from ...models.result import Fault, Finding, Step
from ...models.scenario import actor_name
from ...targets.secrets import hide
from ...targets.stepping.scheduler import Scheduler
from ...targets.stepping.stepped_actor import Entry
from ..findings.cause import mark_cause
from .schedule import Prefix, Schedule, play
from .tree import preemptions


@dataclass(kw_only=True)
class ScheduleResult(ABC):
    """What came of one run. Where nothing was stepped, its schedule and its log are empty."""

    schedule: Schedule = field(default_factory=lambda: Schedule([]))
    log: list[Entry] = field(default_factory=list)
    #: The last deadlock, in words.
    cycle: str = ""
    #: The fault that was injected, if one was.
    fault: Fault | None = None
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
        finding.steps = [step for entry in self.log for step in self._steps(entry)]
        finding.schedule = list(map(actor_name, self.order))
        finding.fault = self.fault
        finding.cause = mark_cause(finding.steps, bool(self.cycle), self.fault)
        return finding

    def _steps(self, entry: Entry) -> list[Step]:
        """A line of the scheduler's log, as cells of a finding's lanes."""
        step = Step(entry.actor, self.call_text(entry), source=entry.source)
        steps = [step]
        step.waits_for = list(entry.waits_for)
        if (statement := entry.statement) is not None:
            if entry.resumed:
                step.sql = "(goes on)"
            else:
                self._show(step, statement.sql, statement.parameters())
                step.source = statement.source or step.source
            if not entry.waits_for:
                step.result = self.plain(statement.result_text())
                for each in statement.followers:
                    steps.append(replace(each, actor=step.actor, operation=step.operation))
                    self._show(steps[-1], each.sql, each.parameters)
        step.result = entry.note or step.result
        steps[-1].returned = self.returned_text(entry) if entry.returned else ""
        return steps

    def _show(self, step: Step, sql: str, parameters: Sequence[str]) -> None:
        step.sql = self.plain(sql.strip()[:2000].encode(errors="replace").decode())
        step.parameters = list(map(self.plain, parameters[:24]))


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
