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
from ...models.wording import call_text, result_text
from ...targets.actor import Actor
from ...targets.case import Case, Instance
from ...targets.databases import Database
from ...targets.secrets import hide
from ..bench import Bench, is_stuck
from .explorer import Exploration, open_stage, steps_of
from .play import Performance, play
from .stage import Entry, Stage

#: The most schedules of a large scenario.
_LARGE_SCHEDULES = 40


@dataclass
class Show:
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


class Theatre:
    def __init__(self, bench: Bench, stage: Stage) -> None:
        self.bench, self.stage = bench, stage

    def cast(self, scenario: Scenario) -> None:
        self.stage.cast([actor_name(index) for index in range(len(scenario.actors))])

    def cases(self, scenario: Scenario) -> Iterator[Case]:
        def instance_of(index: int) -> Instance:
            self.cast(scenario)
            return partial(self.stage.call_freely, self.stage.players[index])

        return self.bench.cases(scenario, instance_of)

    def show(
        self, scenario: Scenario, case: Case, act: Callable[[], object], counted: bool
    ) -> Show:
        """`act` takes the stage's players through their scripts."""
        operations = {} if is_stuck(case.history) else self.act(case, scenario.actors, act)
        log = self.stage.log if operations else []
        if not is_stuck(case.history):
            self.bench.perform(case, "last", scenario.after)
        judgement = self.bench.judge(case, counted)
        return Show(scenario, case, judgement, log, operations, self.stage.cycle)

    def act(
        self, case: Case, scripts: Sequence[Sequence[Request]], act: Callable[[], object]
    ) -> dict[str, list[Operation]]:
        players = self.stage.cast([actor_name(index) for index in range(len(scripts))])
        calls = [case.calls(script) for script in scripts]
        self.stage.reset([[(each.op, args) for each, args in script] for script in calls])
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
    ) -> tuple[Performance, Show]:
        performance = Performance([])

        def act() -> None:
            nonlocal performance
            performance = play(self.stage, prefix, strict)

        show = self.show(scenario, case, act, counted)
        self.bench.run.schedules += counted
        return performance, show

    def once(
        self, scenario: Scenario, prefix: Sequence[int], counted: bool = False
    ) -> tuple[Performance, Show]:
        return self.perform(scenario, next(self.cases(scenario)), prefix, counted)

    def explore(
        self, scenario: Scenario, bound: int, small: int, counted: bool
    ) -> Exploration[Show]:
        batched = self.cases(scenario)

        def perform(prefix: Sequence[int], first_attempt: bool) -> tuple[Performance, Show]:
            # Cases prepared together are spoilt if an operation tidies up after other messages,
            # which shows in its row counts.
            case = next(batched if first_attempt else self.cases(scenario))
            return self.perform(scenario, case, prefix, counted, strict=first_attempt and shares)

        shares = any(request.op == "advance" for request in scenario.before)
        alike = scenario.alike if len(scenario.actors) > 2 else 0
        if scenario.is_large:
            return Exploration(perform, bound, 0, self.stage.reduce, alike, _LARGE_SCHEDULES)
        return Exploration(perform, bound, small, self.stage.reduce, alike)


@contextmanager
def open_theatre(bench: Bench, timeout: float | None = None) -> Iterator[Theatre]:
    def hire(name: str, database: Database, gated: bool) -> Actor:
        actor = bench.launch(name)
        actor.open(bench.target, database, gated)
        return actor

    with open_stage(bench.database, hire, timeout or bench.timeout) as stage:
        yield Theatre(bench, stage)
