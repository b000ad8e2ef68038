"""A contract's scenario as a subject: each trial steps its actors on a fresh case."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Self

from ....models.history import Operation
from ....models.scenario import Request, Scenario, actor_name
from ....targets.actor import Actor
from ....targets.case import Case, Instance
from ....targets.scratch_database import Database
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.stepped_actor import SteppedActor
from ...search.exploration import Exploration
from ...search.schedule import Prefix, Schedule, play
from ...search.subject import Act, Subject
from .call_order import CallOrders
from .context import EngineContext
from .shrinking import smallest
from .trial import ScenarioTrial

#: The most schedules of a large scenario.
_LARGE_SCHEDULES = 40
#: Random schedules of a scenario, for calls in one process that do not repeat themselves.
_SAMPLES = 40
#: The most schedules that `find` tries.
_SCHEDULES_TO_FIND = 300
#: Steps and calls spent on shrinking one finding, so that a failing run is not far slower.
_SHRINK_STEPS = 4000

Fails = Callable[[ScenarioTrial], bool]


class ScenarioSubject(Subject[ScenarioTrial]):
    def __init__(self, context: EngineContext, scheduler: Scheduler, scenario: Scenario) -> None:
        self.context, self.scheduler, self.scenario = context, scheduler, scenario
        self._shrunk_from: Scenario | None = None
        self._batched = self._cases()

    def run(self, act: Act, case: Case | None = None) -> ScenarioTrial:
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
            operations=operations,
            raced=[list(itertools.chain(*operations.values()))],
            shrunk_from=self._shrunk_from,
            schedule=schedule,
            log=log,
            cycle=self.scheduler.cycle,
        )

    def run_freely(self, act: Act) -> ScenarioTrial:
        trial = self.run(act)
        # A finding then shows the calls on a timeline, since there are no steps to show.
        trial.operations, trial.log = {}, []
        return trial

    def search(self, bound: int, finish_within: int = 0) -> Exploration[ScenarioTrial]:
        context = self.context
        orders = CallOrders(context.target.kind != "exec" or not context.source.is_embedded)
        exploration = Exploration(partial(self._play_in_search, orders), bound, finish_within)
        exploration.reduce, exploration.holds_in_order = self.scheduler.reduce, orders.holds
        exploration.shares_memory = self.scheduler.shares_connections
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

    def find(self, fails: Fails, bound: int, spent: list[int], most: int) -> ScenarioTrial | None:
        """The failing schedule with the fewest preemptions, and if possible none left to chance.

        It adds each schedule's steps to `spent`, and stops once those add up to `most`.
        """
        found, trials = None, itertools.islice(self.search(bound), _SCHEDULES_TO_FIND)
        while sum(spent) <= most and (trial := next(trials, None)):
            spent.append(len(trial.order) + len(trial.case.history))
            if fails(trial):
                if not trial.by_chance:
                    return trial
                found = found or trial
            if trial.stuck:
                break
        return found

    def shrunk(self, trial: ScenarioTrial, fails: Fails) -> tuple[Self, ScenarioTrial]:
        spent: list[int] = []
        trial = smallest(
            trial, fails, lambda scenario, best: self._part(scenario)._imitate(best, fails, spent)
        )
        return self._part(trial.scenario), trial

    def _part(self, scenario: Scenario) -> Self:
        part = copy.copy(self)
        part.scenario, part._shrunk_from = scenario, self.scenario
        part._batched = part._cases()
        return part

    def _imitate(self, best: ScenarioTrial, fails: Fails, spent: list[int]) -> ScenarioTrial | None:
        """Try to make this scenario fail in the way that a larger one did."""
        found = self.find(fails, best.preemptions, spent, _SHRINK_STEPS)
        return None if found and found.by_chance and not best.by_chance else found

    def _finish(self, case: Case, operations: dict[str, list[Operation]]) -> None:
        """Make the requests that observe the state, once the actors are done."""
        self.context.perform(case, "last", self.scenario.after)

    def _play_in_search(
        self, orders: CallOrders, prefix: Prefix, first_attempt: bool
    ) -> ScenarioTrial:
        # Cases that were prepared together are spoilt if an operation tidies up after other keys.
        # That shows in its row counts, which `strict` compares, and the search then starts again.
        batched = first_attempt and any(
            map(self.context.contract.moves_clock, self.scenario.before)
        )
        case = next(self._batched) if batched else None
        orders.add(trial := self.run(partial(play, prefix=prefix, strict=batched), case))
        return trial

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
    act: Act,
) -> tuple[Schedule, dict[str, list[Operation]]]:
    """Give each actor its script, let `act` step them, and record their operations in the case."""
    actors = ensure_actors(scheduler, len(scripts))
    calls = [case.calls(script) for script in scripts]
    scheduler.reset([[(each.op, args) for each, args in script] for script in calls])
    return act(scheduler), {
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
