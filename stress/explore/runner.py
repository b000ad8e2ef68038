"""A contract's scenarios on a stage: from a fresh case, through the steps, to a judgement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ...models.history import Operation
from ...models.judgement import Judgement
from ...models.result import Step
from ...models.scenario import Request, Scenario, actor_name
from ...reports.text import call_text, result_text
from ...targets.actor import Actor
from ...targets.case import Case, Instance
from ...targets.database import Database
from ...targets.secrets import hide
from ...targets.stepping.scheduler import Entry, Scheduler
from ..context import EngineContext, is_stuck
from .exploration import Exploration, steps_of
from .schedule import Schedule, play

#: The most schedules of a large scenario.
_LARGE_SCHEDULES = 40


@dataclass
class ScheduleResult:
    """One schedule of a scenario, played."""

    scenario: Scenario
    case: Case
    judgement: Judgement
    log: list[Entry]
    #: Each actor's operations, in order.
    operations: dict[str, list[Operation]]
    cycle: str

    def steps(self) -> list[Step]:
        def call(entry: Entry) -> str:
            operation = self.operations[entry.actor][entry.index]
            return call_text(operation.op, operation.args)

        return steps_of(
            self.log,
            call,
            lambda entry: result_text(self.operations[entry.actor][entry.index]),
            lambda text: hide(self.case.plain(text)),
        )


class ScenarioRunner:
    def __init__(self, context: EngineContext, scheduler: Scheduler) -> None:
        self.context, self.scheduler = context, scheduler

    def ensure_actors(self, scenario: Scenario) -> None:
        self.scheduler.ensure_actors([actor_name(index) for index in range(len(scenario.actors))])

    def cases(self, scenario: Scenario) -> Iterator[Case]:
        def instance_of(index: int) -> Instance:
            self.ensure_actors(scenario)
            return partial(self.scheduler.call_freely, self.scheduler.players[index])

        return self.context.cases(scenario, instance_of)

    def show(
        self, scenario: Scenario, case: Case, act: Callable[[], object], counted: bool
    ) -> ScheduleResult:
        """`act` takes the stage's players through their scripts."""
        operations = {} if is_stuck(case.history) else self.act(case, scenario.actors, act)
        log = self.scheduler.log if operations else []
        if not is_stuck(case.history):
            self.context.perform(case, "last", scenario.after)
        judgement = self.context.judge(case, counted)
        return ScheduleResult(scenario, case, judgement, log, operations, self.scheduler.cycle)

    def act(
        self, case: Case, scripts: Sequence[Sequence[Request]], act: Callable[[], object]
    ) -> dict[str, list[Operation]]:
        players = self.scheduler.ensure_actors([actor_name(index) for index in range(len(scripts))])
        calls = [case.calls(script) for script in scripts]
        self.scheduler.reset([[(each.op, args) for each, args in script] for script in calls])
        act()
        return {
            player.name: [
                case.record(player.name, each, reply)
                for (each, _), reply in zip(script, player.replies, strict=False)
            ]
            for player, script in zip(players, calls, strict=True)
        }

    def perform(
        self,
        scenario: Scenario,
        case: Case,
        prefix: Sequence[int],
        counted: bool,
        strict: bool = False,
    ) -> tuple[Schedule, ScheduleResult]:
        performance = Schedule([])

        def act() -> None:
            nonlocal performance
            performance = play(self.scheduler, prefix, strict)

        show = self.show(scenario, case, act, counted)
        self.context.run.schedules += counted
        return performance, show

    def once(
        self, scenario: Scenario, prefix: Sequence[int], counted: bool = False
    ) -> tuple[Schedule, ScheduleResult]:
        return self.perform(scenario, next(self.cases(scenario)), prefix, counted)

    def explore(
        self, scenario: Scenario, bound: int, small: int, counted: bool
    ) -> Exploration[ScheduleResult]:
        batched = self.cases(scenario)

        def perform(prefix: Sequence[int], first_attempt: bool) -> tuple[Schedule, ScheduleResult]:
            # Cases prepared together are spoilt if an operation tidies up after other messages,
            # which shows in its row counts.
            case = next(batched if first_attempt else self.cases(scenario))
            return self.perform(scenario, case, prefix, counted, strict=first_attempt and shares)

        shares = any(request.op == "advance" for request in scenario.before)
        alike = scenario.alike if len(scenario.actors) > 2 else 0
        if scenario.is_large:
            return Exploration(perform, bound, 0, self.scheduler.reduce, alike, _LARGE_SCHEDULES)
        return Exploration(perform, bound, small, self.scheduler.reduce, alike)


@contextmanager
def open_runner(context: EngineContext, timeout: float | None = None) -> Iterator[ScenarioRunner]:
    def start_actor(name: str, database: Database, gated: bool) -> Actor:
        actor = context.launch(name)
        actor.open(context.target, database, gated)
        return actor

    with context.source.scheduler(
        context.database, start_actor, timeout or context.timeout
    ) as scheduler:
        yield ScenarioRunner(context, scheduler)
