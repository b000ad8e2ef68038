"""The `faults` engine: at each step of each write, kill the actor, cut it off or lose a reply."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from ....models.history import Error, Operation
from ....models.result import Fault
from ....models.scenario import Scenario
from ....targets.case import Case
from ....targets.stepping.scheduler import Scheduler
from ...search.faults import Injectable, every_fault, step_to_fault, strike
from ...search.schedule import Prefix, Schedule
from ...search.strategy import Schedules
from ...search.subject import tracing
from .context import EngineContext
from .subject import Fails, ScenarioSubject, ensure_actors, note_unseen, open_scheduler, run_scripts
from .trial import ScenarioTrial

#: A write that takes more steps than this, with nobody else running, is in an endless loop. A
#: batch is allowed `_PER_ITEM` more for each of its items.
_MOST_STEPS, _PER_ITEM = 100, 6
#: A longer batch gets faults only around its first commit, which has to store the whole batch.
_SHORT_BATCH = 10
_NONE = "no fault"


def run_faults(context: EngineContext) -> None:
    wanted = context.settings.scenario
    inject_all(context, [each for each in context.scenarios.faults() if wanted in each.name])


def inject_all(
    context: EngineContext, scenarios: Sequence[Scenario], first: Fault | None = None
) -> None:
    """`first` is a fault that is known to hurt the first scenario; if it still does, stop there."""
    run = context.run
    with open_scheduler(context) as scheduler:
        victim = _Victim(context, scheduler)
        subjects = [_FaultSubject(context, scheduler, each, victim) for each in scenarios]
        with context.working():
            if first is not None:
                known = [subjects[0].play_with_fault((), first)]
                context.loop.run(
                    Schedules(subjects[0], known, title=_NONE, shrinks=False, reruns=1)
                )
                if context.findings:
                    return
            for subject in subjects:
                context.loop.run(Schedules(subject, subject.trials(), title=_NONE))
                run.scenarios += 1
        note_unseen(context, scheduler)
    run.exhaustive = bool(run.schedules) and not run.gaps
    run.covered = f"{run.schedules} faults in {len(scenarios)} scenarios"
    if not run.schedules:
        context.none_held("", at_all=True)


class _FaultSubject(ScenarioSubject, Injectable[ScenarioTrial]):
    """A scenario with one actor and one write. A fault's step counts that write's statements."""

    def __init__(
        self, context: EngineContext, scheduler: Scheduler, scenario: Scenario, victim: _Victim
    ) -> None:
        super().__init__(context, scheduler, scenario)
        self.faults, self._victim = context.source.faults, victim
        #: The fault of the current trial, once it has struck.
        self._struck: Fault | None = None
        #: The steps at which the store, once cut off, did not connect again.
        self._gave_up_at: set[int] = set()

    def trials(self) -> Iterator[ScenarioTrial]:
        if self._batch_size() <= _SHORT_BATCH:
            yield from every_fault(self, [[0]])
            return
        yield (trial := self.play_with_fault((), Fault("lose-reply", 1)))
        if trial.fault is not None:
            yield self.play_with_fault((), Fault("kill", trial.fault.step + 1))

    def can_skip(self, fault: Fault) -> bool:
        """Where the store gave up at a cut, a kill would look the same to the server. One is still
        tried at the last of several such steps, for what the process holds outside the database."""
        return fault.kind == "kill" and {fault.step, fault.step + 1} <= self._gave_up_at

    def play(self, prefix: Prefix, traced: bool = False) -> ScenarioTrial:
        return self.play_with_fault((), Fault("kill", sys.maxsize), traced=traced)

    def play_with_fault(
        self, order: Sequence[int], fault: Fault, victim: int | None = None, traced: bool = False
    ) -> ScenarioTrial:
        self._victim.get_ready()
        self._struck = None
        trial = self.run(tracing(partial(self._act, fault), traced))
        trial.fault = self._struck
        if trial.fault is not None:
            self._victim.was_struck()
        elif self._victim.has_survived and any(op.error for op in trial.operations.get("a", [])):
            # An earlier cut may have done that, to another connection of the store's pool.
            self._victim.replace()
            return self.play_with_fault(order, fault, victim, traced)
        return trial

    def _act(self, fault: Fault, scheduler: Scheduler) -> Schedule:
        [actor] = scheduler.actors
        if not actor.done:
            scheduler.go_to_statement(actor)
        steps = itertools.repeat(0, _MOST_STEPS + _PER_ITEM * self._batch_size())
        _, self._struck = step_to_fault(scheduler, steps, fault, 0)
        connections = scheduler.connections_opened
        if self._struck is not None:
            strike(scheduler, actor, fault.kind)
        schedule = _run_to_the_end(scheduler)
        # Of a shared pool, a cut breaks only the connections that the call was using.
        went_on = scheduler.shares_connections or scheduler.connections_opened > connections
        if self._struck and fault.kind == "cut" and not (went_on or self._shrunk_from):
            self._gave_up_at.add(self._struck.step)
        return schedule

    def _imitate(self, best: ScenarioTrial, fails: Fails, spent: list[int]) -> ScenarioTrial:
        return self.again(best)

    def _batch_size(self) -> int:
        values = self.scenario.actors[0][0].args.values()
        return max((len(value) for value in values if isinstance(value, list)), default=0)

    def _finish(self, case: Case, operations: dict[str, list[Operation]]) -> None:
        """A call that was struck may or may not have taken effect, whatever it answered."""
        contract = self.context.contract
        for struck in operations["a"][:1] if self._struck else ():
            if struck.error is None and contract.may_follow_own_attempt(struck):
                args, unknown = struck.args, Error("unknown")
                case.history.append(
                    Operation("a", struck.op, args, struck.start, struck.end, error=unknown)
                )
            elif struck.error is not None and struck.error.kind != "stuck":
                struck.error = Error("unknown", struck.error.message)
        for later in self.context.look_afresh(case, self.scenario):
            has_failed = later.outcome in ("failed", "rejected")
            if has_failed and not contract.operations[later.op].repeatable:
                later.error = Error("unknown")


class _Victim:
    """The one actor, kept in working order from fault to fault."""

    def __init__(self, context: EngineContext, scheduler: Scheduler) -> None:
        self._context, self._scheduler = context, scheduler
        self._warm_up = context.scenarios.first_write()
        self._is_known_to_work = self.has_survived = False
        ensure_actors(scheduler, 1)

    def was_struck(self) -> None:
        self._is_known_to_work, self.has_survived = False, self._scheduler.actors[0].alive

    def get_ready(self) -> None:
        """A store need not recover from a cut connection; one that does not is replaced."""
        for _ in range(0 if self._is_known_to_work else 2):
            case = self._context.new_case()
            for request in self._warm_up:
                if not any(operation.error for operation in case.history):
                    run_scripts(self._scheduler, case, [[request]], _run_to_the_end)
            self._is_known_to_work = not any(operation.error for operation in case.history)
            if self._is_known_to_work:
                return
            self.replace()

    def replace(self) -> None:
        self._scheduler.kill(self._scheduler.actors[0], Error("unknown"))
        self._is_known_to_work = self.has_survived = False


def _run_to_the_end(scheduler: Scheduler) -> Schedule:
    """Let the one actor finish its call, or make it, without holding any more statements."""
    [actor] = scheduler.actors
    if actor.acting:
        scheduler.set_free(actor)
    elif not actor.done:
        scheduler.begin(actor, stepping=False)
    scheduler.settle()
    while actor.acting:
        scheduler.wait_out()
    return Schedule([])
