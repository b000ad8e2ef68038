"""The `faults` engine: at each step of each write, kill the actor, cut it off or lose a reply."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from ....models.history import Error, Operation
from ....models.result import Fault
from ....models.scenario import Request, Scenario
from ....targets.case import Case
from ....targets.stepping.scheduler import Scheduler
from ...search.faults import can_strike, inject
from ...search.schedule import Schedule
from .case_result import CaseResult
from .context import EngineContext
from .scenario_runner import (
    ScenarioRunner,
    ensure_actors,
    note_unseen,
    open_scheduler,
    run_scripts,
)

#: A write that takes more steps than this, with nobody else running, is in an endless loop. A
#: batch is allowed `_PER_ITEM` more for each of its items.
_MOST_STEPS, _PER_ITEM = 100, 6
#: A longer batch gets faults only around its first commit, which has to store the whole batch.
_SHORT_BATCH = 10


class FaultRunner(ScenarioRunner):
    """Runs a scenario's one write, with one fault."""

    #: The fault as it happened. None if the operation ended before its step.
    injected: Fault | None = None
    #: Whether the store may have reached the database again after the fault.
    went_on = False

    def run_with(self, fault: Fault) -> CaseResult:
        result = self.run(lambda: self._step_until(fault))
        result.fault = self.injected
        return result

    def _step_until(self, fault: Fault) -> Schedule:
        """A reply is lost at the first commit from the fault's step on."""
        scheduler, [actor], connections = self.scheduler, self.scheduler.actors, 0
        if not actor.done:
            scheduler.begin(actor)
            scheduler.settle()
        for step in range(1, _MOST_STEPS + _PER_ITEM * _batch_size(self.scenario.actors[0][0]) + 1):
            if (statement := scheduler.held(actor)) is None:
                break
            if step >= fault.step and can_strike(fault.kind, statement):
                connections = scheduler.connections_opened
                self.injected = Fault(fault.kind, step)
                inject(scheduler, actor, fault.kind)
                break
            scheduler.step(actor)
        if actor.acting:
            scheduler.set_free(actor)
        schedule = _run_to_the_end(scheduler)
        # Of a shared pool, a cut breaks only the connections that the call was using.
        self.went_on = scheduler.shares_connections or scheduler.connections_opened > connections
        return schedule

    def _finish(self, case: Case, operations: dict[str, list[Operation]]) -> None:
        contract = self.context.contract
        for struck in operations["a"][:1] if self.injected else ():
            if struck.error is None and contract.may_follow_own_attempt(struck):
                args, unknown = struck.args, Error("unknown")
                case.history.append(
                    Operation("a", struck.op, args, struck.start, struck.end, error=unknown)
                )
            elif struck.error is not None and struck.error.kind != "stuck":
                struck.error = Error("unknown", struck.error.message)
        for later in self.context.look_afresh(case, self.scenario):
            if not contract.operations[later.op].repeatable and later.outcome in (
                "failed",
                "rejected",
            ):
                later.error = Error("unknown")


class FaultInjector:
    """Keeps one actor in working order from fault to fault."""

    def __init__(self, context: EngineContext, scheduler: Scheduler) -> None:
        self._context, self._scheduler = context, scheduler
        self._warm_up = context.scenarios.first_write()
        #: Whether the actor is known to work, and whether it has lived through a fault.
        self._works = self._survived = False
        #: `FaultRunner.went_on` for the last fault.
        self._went_on = False

    def each_fault(self, scenario: Scenario) -> Iterator[CaseResult]:
        if _batch_size(scenario.actors[0][0]) > _SHORT_BATCH:
            yield (result := self.inject(scenario, Fault("lose-reply", 1), counted=True))
            if result.fault is not None:
                yield self.inject(scenario, Fault("kill", result.fault.step + 1), counted=True)
            return
        #: The steps at which the store, once cut off, did not connect again.
        gave_up: set[int] = set()
        for kind in self._context.source.faults:
            step = 1
            while step <= _MOST_STEPS:
                # The server would see just what it saw at the cut. A kill still comes at the last
                # of a run of such steps, for what the process holds outside the database.
                while kind == "kill" and {step, step + 1} <= gave_up:
                    step += 1
                yield (result := self.inject(scenario, Fault(kind, step), counted=True))
                if result.fault is None:
                    break
                if kind == "cut" and not self._went_on:
                    gave_up.add(result.fault.step)
                step = result.fault.step + 1

    def inject(
        self, scenario: Scenario, fault: Fault, counted: bool = False, traced: bool = False
    ) -> CaseResult:
        self._prepare_actor()
        self._scheduler.tracing = traced
        runner = FaultRunner(self._context, self._scheduler, scenario, counted)
        result = runner.run_with(fault)
        self._scheduler.tracing, self._went_on = False, runner.went_on
        if result.fault is not None:
            self._works, self._survived = False, self._scheduler.actors[0].alive
            self._context.run.schedules += counted
        elif self._survived and any(op.error for op in result.operations.get("a", [])):
            # An earlier cut may have done that, to another connection of the store's pool.
            self._replace_actor()
            return self.inject(scenario, fault, counted, traced)
        return result

    def _prepare_actor(self) -> None:
        """A store need not recover from a cut connection; one that does not is replaced."""
        for _ in range(0 if self._works else 2):
            case = self._context.new_case()
            for request in self._warm_up:
                if not any(operation.error for operation in case.history):
                    run_scripts(self._scheduler, case, [[request]], self._run_freely)
            self._works = not any(operation.error for operation in case.history)
            if self._works:
                return
            self._replace_actor()

    def _replace_actor(self) -> None:
        self._scheduler.kill(self._scheduler.actors[0], Error("unknown"))
        self._works = self._survived = False

    def _run_freely(self) -> Schedule:
        [actor] = self._scheduler.actors
        if not actor.done:
            self._scheduler.begin(actor, stepping=False)
        return _run_to_the_end(self._scheduler)


def _run_to_the_end(scheduler: Scheduler) -> Schedule:
    scheduler.settle()
    while scheduler.actors[0].acting:
        scheduler.wait_out()
    return Schedule([])


def _batch_size(request: Request) -> int:
    return max(
        (len(value) for value in request.args.values() if isinstance(value, list)), default=0
    )


def run_faults(context: EngineContext) -> None:
    wanted = context.settings.scenario
    inject_all(context, [each for each in context.scenarios.faults() if wanted in each.name])


def inject_all(
    context: EngineContext, scenarios: Sequence[Scenario], first: Fault | None = None
) -> None:
    """`first` is a fault that is known to hurt the first scenario; if it still does, stop there."""
    run = context.run
    with open_scheduler(context) as scheduler:
        injector = FaultInjector(context, scheduler)
        ensure_actors(scheduler, 1)
        with context.working():
            if first is not None:
                result = injector.inject(scenarios[0], first, counted=True, traced=True)
                for invariant in result.failures:
                    context.publish(context.finding(result, invariant, _where(result)))
                if result.failures:
                    return
            for scenario in scenarios:
                for result in injector.each_fault(scenario):
                    for invariant in context.new_failures(result):
                        _report(context, injector, result, invariant)
                    context.stop_if_stuck(result)
                run.scenarios += 1
        note_unseen(context, scheduler)
    run.exhaustive = bool(run.schedules) and not run.gaps
    run.covered = f"{run.schedules} faults in {len(scenarios)} scenarios"
    if not run.schedules:
        context.none_held("", at_all=True)


def _where(result: CaseResult) -> str:
    return f"{result.fault.kind} at step {result.fault.step}" if result.fault else "no fault"


def _report(
    context: EngineContext, injector: FaultInjector, result: CaseResult, invariant: str
) -> None:
    context.publish(context.finding(result, invariant, _where(result)), final=False)
    fault = result.fault or Fault("kill", sys.maxsize)
    finding = context.minimised(
        result,
        invariant,
        _where,
        again=lambda failure, traced: injector.inject(failure.scenario, fault, traced=traced),
        attempt=lambda scenario, _: injector.inject(scenario, fault),
    )
    context.publish(finding)
