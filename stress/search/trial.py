"""A trial: what came of running a subject once, and how a finding shows it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from ...models.result import Fault, Finding, Step
from ...models.scenario import actor_name
from ...targets.secrets import LONGEST_SECRET, hide
from ...targets.stepping.stepped_actor import Entry
from ..findings.cause import Clues, mark_cause
from ..findings.flaws import Flaw
from ..findings.key_steps import key_steps
from ..findings.query_tags import without_tags
from .schedule import Schedule
from .tree import preemptions

_LONGEST_SQL = 3800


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
        finding.rows, numbers = flaw.rows(), {}
        for entry in self.log:
            if _goes_straight_on(entry, finding.steps):
                del finding.steps[-1]
            numbers[entry] = len(finding.steps) + 1
            finding.steps += self._steps(entry)
        finding.schedule = list(map(actor_name, self.order))
        finding.fault = self.fault
        harmed = [each.table.rpartition(".")[2].strip('"').lower() for each in finding.rows]
        departures = self.departures()
        clues = (
            None if departures is None else Clues(harmed, {e.actor: numbers[e] for e in departures})
        )
        sent = {numbers[entry]: entry.statement for entry in self.log if entry.statement}
        finding.cause = mark_cause(finding.steps, bool(self.cycle), self.fault, clues, sent)
        finding.key_steps = key_steps(finding.steps, finding.cause, harmed)
        return finding

    def departures(self) -> list[Entry] | None:
        """Where each actor first acts otherwise than in a serial order, if any were run."""
        return None

    def _steps(self, entry: Entry) -> list[Step]:
        """A line of the scheduler's log, as cells of a finding's lanes."""
        step = Step(entry.actor, self.call_text(entry), source=entry.source)
        steps = [step]
        step.waits_for = list(entry.waits_for)
        if (statement := entry.statement) is not None:
            if entry.resumed:
                step.sql = "(goes on)"
            else:
                step.source = statement.source or step.source
                self._show(step, statement.sql, statement.parameters())
            if not entry.waits_for:
                step.result = self.plain(statement.result_text())
                for each in statement.followers:
                    steps.append(replace(each, actor=step.actor, operation=step.operation))
                    steps[-1].result = self.plain(each.result)
                    self._show(steps[-1], each.sql, each.parameters)
        step.result = entry.note or step.result
        steps[-1].returned = self.returned_text(entry) if entry.returned else ""
        return steps

    def _show(self, step: Step, sql: str, parameters: Sequence[str]) -> None:
        sql, tagged = without_tags(sql)
        step.source = step.source or hide(tagged)
        if len(sql) > _LONGEST_SQL:
            # An ORM lists every column first, and the table and the conditions come at the end.
            start, end = hide(sql[:LONGEST_SECRET]), hide(sql[-LONGEST_SECRET:])
            sql = f"{start[: _LONGEST_SQL // 2]} … {end[-_LONGEST_SQL // 2 :]}"
        step.sql = self.plain(sql.encode(errors="replace").decode())
        step.parameters = list(map(self.plain, parameters[:24]))


def _goes_straight_on(entry: Entry, steps: Sequence[Step]) -> bool:
    """One statement of a program may take several locks. With nothing between, it is shown once."""
    if not (steps and entry.statement and entry.statement.continues) or entry.resumed:
        return False
    return steps[-1].actor == entry.actor and not (steps[-1].result or steps[-1].waits_for)


T = TypeVar("T", bound=Trial)
