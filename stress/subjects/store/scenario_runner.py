"""Running a contract's scenario on the scheduler: from a fresh case to a judgement."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

from ....models.history import Operation
from ....models.scenario import Request, Scenario, actor_name
from ....targets.actor import Actor
from ....targets.case import Case, Instance
from ....targets.scratch_database import Database
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.stepped_actor import SteppedActor
from ...search.bursts import burst, slowest_call
from ...search.exploration import Exploration
from ...search.runner import Runner
from ...search.schedule import Prefix, Schedule, play
from .case_result import CaseResult
from .context import EngineContext

#: The most schedules of a large scenario.
_LARGE_SCHEDULES = 40
#: Random schedules of a scenario, for calls in one process that do not repeat themselves.
_SAMPLES = 40


class ScenarioRunner(Runner[CaseResult]):
    def __init__(
        self,
        context: EngineContext,
        scheduler: Scheduler,
        scenario: Scenario,
        counted: bool = False,
    ) -> None:
        self.context, self.scheduler, self.scenario = context, scheduler, scenario
        self._counted = counted
        self._batched = self._cases()

    def run(self, act: Callable[[], Schedule], case: Case | None = None) -> CaseResult:
        case = case or next(self._cases())
        schedule = Schedule([])
        operations: dict[str, list[Operation]] = {}
        if not case.stuck:
            schedule, operations = run_scripts(self.scheduler, case, self.scenario.actors, act)
        log = self.scheduler.log if operations else []
        self._finish(case, operations)
        return self.context.judge(
            self.scenario,
            case,
            self._counted,
            operations=operations,
            schedule=schedule,
            log=log,
            cycle=self.scheduler.cycle,
        )

    def search(self, bound: int, finish_within: int = 0) -> Exploration[CaseResult]:
        exploration = Exploration(self._play_in_search, bound, finish_within, self.scheduler.reduce)
        exploration.predict = self.scheduler.reduce
        if self.scheduler.shares_connections:
            exploration.samples, exploration.seed = _SAMPLES, self.context.settings.seed
            exploration.await_background = self.scheduler.await_background
        else:
            actors = ensure_actors(self.scheduler, len(self.scenario.actors))
            exploration.starts_cold = not all(actor.has_sent for actor in actors)
        if len(self.scenario.actors) > 2:
            exploration.alike = self.scenario.alike
        if self.scenario.is_large:
            exploration.finish_within, exploration.most = 0, _LARGE_SCHEDULES
        return exploration

    def bursts(self) -> Iterator[CaseResult]:
        """Runs in which nothing is held, without end."""
        chance, seconds = random.Random(self.context.settings.seed), 0.0
        while True:
            result = self.run(partial(burst, self.scheduler, chance, seconds))
            seconds = min(seconds or math.inf, slowest_call(self.scheduler))
            # A finding then shows the calls on a timeline, since there are no steps to show.
            result.operations, result.log = {}, []
            yield result

    def _finish(self, case: Case, operations: dict[str, list[Operation]]) -> None:
        """Make the requests that observe the state, once the actors are done."""
        self.context.perform(case, "last", self.scenario.after)

    def _play_in_search(self, prefix: Prefix, first_attempt: bool) -> CaseResult:
        # Cases that were prepared together are spoilt if an operation tidies up after other keys.
        # That shows in its row counts, which `strict` compares, and the search then starts again.
        batched = first_attempt and any(
            map(self.context.contract.moves_clock, self.scenario.before)
        )
        case = next(self._batched) if batched else None
        return self.run(lambda: play(self.scheduler, prefix, batched, to_reorder=True), case)

    def _cases(self) -> Iterator[Case]:
        def instance_of(index: int) -> Instance:
            actors = ensure_actors(self.scheduler, len(self.scenario.actors))
            return partial(self.scheduler.call_freely, actors[index])

        return self.context.cases(self.scenario, instance_of)


def ensure_actors(scheduler: Scheduler, count: int) -> list[SteppedActor]:
    return scheduler.ensure_actors([actor_name(index) for index in range(count)])


def run_scripts(
    scheduler: Scheduler,
    case: Case,
    scripts: Sequence[Sequence[Request]],
    act: Callable[[], Schedule],
) -> tuple[Schedule, dict[str, list[Operation]]]:
    """Give each actor its script, let `act` step them, and record their operations in the case."""
    actors = ensure_actors(scheduler, len(scripts))
    calls = [case.calls(script) for script in scripts]
    scheduler.reset([[(each.op, args) for each, args in script] for script in calls])
    return act(), {
        actor.name: [
            case.record(actor.name, each, reply)
            for (each, _), reply in zip(script, actor.replies, strict=False)
        ]
        for actor, script in zip(actors, calls, strict=True)
    }


def open_scheduler(context: EngineContext) -> AbstractContextManager[Scheduler]:
    #: A shared instance connects with the first actor's URL.
    first: list[Database] = []

    def start_actor(name: str, database: Database, stepped: bool) -> Actor:
        if context.settings.one_process:
            first.append(database)
            return context.start_thread(name, first[0])
        actor = context.launch(name)
        actor.open(context.target, database, stepped)
        return actor

    shared = context.settings.one_process
    return context.source.scheduler(context.database, start_actor, context.timeout, shared)


def note_unseen(context: EngineContext, scheduler: Scheduler) -> None:
    for text in scheduler.unseen.gaps:
        context.gap(text)
    context.run.inconclusive = context.run.inconclusive or next(iter(scheduler.unseen.doubts), None)
