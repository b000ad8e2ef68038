"""A trial: what came of running a subject once, and how a finding shows it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from ...models.result import Fault, Finding, Step
from ...models.scenario import actor_name
from ...targets.secrets import hide
from ...targets.stepping.stepped_actor import Entry
from ..findings.cause import mark_cause
from ..findings.flaws import Flaw
from .schedule import Schedule
from .tree import preemptions


@dataclass(kw_only=True)
class Trial(ABC):
    """Where nothing was stepped, its schedule and its log are empty."""

    schedule: Schedule = field(default_factory=lambda: Schedule([]))
    log: list[Entry] = field(default_factory=list)
    #: The last deadlock, in words.
    cycle: str = ""
    #: The fault that was injected, if one was.
    fault: Fault | None = None
    #: Whether an operation never ended. Running it again would cost another timeout.
    stuck: bool = False
    #: Which trial of its strategy it was, from 1.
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

    @property
    def by_chance(self) -> bool:
        """Whether timing decided one of its steps, so that its schedule may not repeat it."""
        return not self.cycle and any(turn.by_chance for turn in self.schedule.turns)

    def finding(self, flaw: Flaw, where: str) -> Finding:
        engine = "faults" if self.fault else "explore" if self.order else "contend"
        finding = Finding(flaw.invariant, engine, flaw.describe(), None, where=where)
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


T = TypeVar("T", bound=Trial)
