"""The `faults` engine: at each step of each write, kill the actor, cut it off or lose a reply."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..models.history import Error, Operation
from ..models.result import Fault, FaultKind, Finding
from ..models.scenario import Scenario
from ..models.shrink import shrink
from ..models.sticky import after_losing_the_instances
from .context import EngineContext, is_stuck
from .explore.engine import note_unseen
from .explore.runner import ScenarioRunner, ScheduleResult, open_runner
from .mishaps import mishaps, warm_up
from .sequential import RERUNS

_NOTES = {
    "kill": "the process is killed",
    "cut": "the connection is cut",
    "lose-reply": "the reply to that is lost",
}
#: A write that takes more steps than this alone is going round a loop. A batch gets so many more
#: for each message.
_MOST_STEPS, _PER_MESSAGE = 100, 6
#: A longer batch is struck only around its first commit, which must be of all of it.
_SHORT_BATCH = 10


@dataclass
class FaultRun:
    show: ScheduleResult
    #: None if the operation ended before the fault could strike.
    fault: Fault | None


class FaultInjector:
    def __init__(self, runner: ScenarioRunner) -> None:
        self._runner, self._context, self._scheduler = runner, runner.context, runner.scheduler
        self._warm_up = warm_up(self._context.run.contract, self._context.profile)
        #: Whether the victim has been warmed up, and whether it has lived through a fault.
        self._ready = self._scarred = False

    def strikes(self, scenario: Scenario, counted: bool) -> Iterator[FaultRun]:
        if _batch_size(scenario.actors[0][0].args) > _SHORT_BATCH:
            yield (strike := self.strike(scenario, Fault("lose-reply", 1), counted))
            if strike.fault is not None:
                yield self.strike(scenario, Fault("kill", strike.fault.step + 1), counted)
            return
        for kind in self._context.source.faults:
            step = 1
            while step <= _MOST_STEPS:
                strike = self.strike(scenario, Fault(kind, step), counted)
                yield strike
                if strike.fault is None:
                    break
                step = strike.fault.step + 1

    def strike(self, scenario: Scenario, fault: Fault, counted: bool) -> FaultRun:
        self._prepare_victim()
        context, case = self._context, next(self._runner.cases(scenario))
        struck: list[Fault] = []
        operations = {}
        if not is_stuck(case.history):
            operations = self._runner.act(case, scenario.actors, lambda: self._act(fault, struck))
        log = self._scheduler.log if operations else []
        if not struck and self._scarred and any(op.error for op in operations.get("a", [])):
            # Perhaps the work of an earlier cut, on another connection of its pool.
            self._replace_victim()
            return self.strike(scenario, fault, counted)
        if struck:
            self._ready, self._scarred = False, self._scheduler.players[0].actor.alive
            case.history += _excused(operations["a"][0])
        if not is_stuck(case.history):
            case.homes.clear()
            after = after_losing_the_instances(scenario, context.profile)
            for operation in context.perform(case, "fresh", after):
                # The contract does not say that this is safe to repeat.
                if operation.op == "leave" and operation.outcome in ("failed", "rejected"):
                    operation.error = Error("unknown")
        context.run.schedules += counted and bool(struck)
        show = ScheduleResult(scenario, case, context.judge(case, counted), log, operations, "")
        return FaultRun(show, struck[0] if struck else None)

    def _prepare_victim(self) -> None:
        """A store need not recover from a cut connection; one that does not is replaced."""
        for _ in range(0 if self._ready else 2):
            case = self._context.new_case()
            for request in self._warm_up:
                if all(operation.error is None for operation in case.history):
                    self._runner.act(case, [[request]], self._run_freely)
            self._ready = all(operation.error is None for operation in case.history)
            if self._ready:
                return
            self._replace_victim()

    def _replace_victim(self) -> None:
        self._scheduler.kill(self._scheduler.players[0], Error("unknown"))
        self._ready = self._scarred = False

    def _run_freely(self) -> None:
        [victim] = self._scheduler.players
        if not victim.done:
            self._scheduler.begin(victim, stepping=False)
            self._scheduler.settle()
            self._finish()

    def _finish(self) -> None:
        while self._scheduler.players[0].acting:
            self._scheduler.wait_out()

    def _act(self, fault: Fault, struck: list[Fault]) -> None:
        """A reply is lost at the first commit from the fault's step on."""
        scheduler, [victim] = self._scheduler, self._scheduler.players
        if victim.done:
            return
        scheduler.begin(victim)
        scheduler.settle()
        for step in range(1, _MOST_STEPS + _PER_MESSAGE * _batch_size(victim.script[0][1]) + 1):
            if (statement := scheduler.held(victim)) is None:
                break
            if step >= fault.step and (fault.kind != "lose-reply" or statement.commits):
                struck.append(Fault(fault.kind, step))
                self._inject(fault.kind)
                break
            scheduler.step(victim)
        if victim.acting:
            scheduler.set_free(victim)
        scheduler.settle()
        self._finish()

    def _inject(self, kind: FaultKind) -> None:
        scheduler, [victim] = self._scheduler, self._scheduler.players
        if kind == "lose-reply":
            scheduler.run_unheard(victim)
        if victim.acting:
            scheduler.note(victim, note=_NOTES[kind])
            if kind == "kill":
                scheduler.kill(victim, Error("unknown"))
            else:
                scheduler.cut(victim)


def _batch_size(args: dict[str, Any]) -> int:
    return len(args.get("messages", ()))


def _excused(operation: Operation) -> list[Operation]:
    """A first attempt may have landed before the store tried again, and the store may say so.

    It may not tell the caller that the call came to nothing, when that attempt did the work.
    """
    if operation.error is None:
        if operation.outcome in ("false", "lost"):
            return []
        attempt = Operation(
            operation.actor, operation.op, operation.args, operation.start, operation.end
        )
        attempt.error = Error("unknown")
        return [attempt]
    if operation.error.kind != "stuck":
        operation.error = Error("unknown", operation.error.message)
    return []


def run_faults(context: EngineContext) -> None:
    strike_all(context, mishaps(context.run.contract, context.profile))


def strike_all(
    context: EngineContext, scenarios: Sequence[Scenario], first: Fault | None = None
) -> None:
    """`first` is a fault that is known to hurt the first scenario; if it still does, stop there."""
    run = context.run
    with open_runner(context) as runner:
        injector = FaultInjector(runner)
        runner.ensure_actors(scenarios[0])
        with context.working():
            if first is not None:
                runner.scheduler.tracing = True
                strike = injector.strike(scenarios[0], first, counted=True)
                runner.scheduler.tracing = False
                for violation in context.news(strike.show.judgement):
                    context.publish(_finding(context, violation.invariant, strike))
                if context.findings:
                    return
            for scenario in scenarios:
                for strike in injector.strikes(scenario, counted=True):
                    for violation in context.news(strike.show.judgement):
                        _report(runner, injector, violation.invariant, strike)
                    context.stop_if_stuck(strike.show.case)
                run.scenarios += 1
        note_unseen(runner)
    run.exhaustive = bool(run.schedules) and not run.gaps
    run.covered = f"{run.schedules} faults in {len(scenarios)} scenarios"
    if not run.schedules:
        run.inconclusive = (
            "None of its SQL reached the gate, so no fault could be injected. A store must connect "
            "with the URL that it is given, and on SQLite through Python's sqlite3."
        )


def _finding(context: EngineContext, invariant: str, strike: FaultRun) -> Finding:
    show, fault = strike.show, strike.fault
    how = f"{fault.kind} at step {fault.step}" if fault else "no fault"
    finding = context.finding(
        show.judgement.violations[invariant], show.scenario, f"{show.scenario.name}, {how}"
    )
    finding.operations, finding.steps, finding.fault = show.case.history, show.steps(), fault
    return finding


def _report(
    runner: ScenarioRunner, injector: FaultInjector, invariant: str, strike: FaultRun
) -> None:
    context, original = runner.context, strike.show.scenario
    stuck = is_stuck(strike.show.case.history)
    context.publish(_finding(context, invariant, strike), final=stuck)
    if stuck:
        return
    fault = strike.fault or Fault("kill", sys.maxsize)

    def fails(candidate: Scenario) -> bool:
        nonlocal strike
        again = injector.strike(candidate, fault, counted=False)
        context.stop_if_stuck(again.show.case)
        if failed := invariant in again.show.judgement.violations:
            strike = again
        return failed

    scenario = shrink(original, context.profile, fails, tries=40)
    repeats = sum(fails(scenario) for _ in range(RERUNS - 1))
    runner.scheduler.tracing = True
    repeats += fails(scenario)
    runner.scheduler.tracing = False
    finding = _finding(context, invariant, strike)
    finding.shrunk_from, finding.repeated = original, (repeats, RERUNS)
    context.publish(finding)
