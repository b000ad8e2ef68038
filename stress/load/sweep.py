"""A load test from the first step to the last. What it has finished survives whatever ends it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from ...models.errors import UsageError
from ...models.load import LoadStep
from ...models.result import Finding, Run
from ...targets.database_source import DatabaseSource
from ...targets.environment import InspectedTarget
from ...targets.secrets import hide
from ...targets.stores.store import OUT_OF_CONNECTIONS, TargetDied
from .audit import Audit, audit
from .findings import finding_of, place
from .locust_process import LocustProcess
from .preparation import Preparation
from .protocol import Plan, Problem
from .recording import Recording

#: A worker that is busy for more of the time than this adds to the latencies that it measures.
_SATURATED = 0.85
_MORE_CONNECTIONS = "Use fewer claimers, or raise max_connections or the role's connection limit."


@dataclass
class Sweep:
    claimers: Sequence[int]
    repeats: int
    rate: float | None
    warmup: float
    duration: float
    out: Path
    #: Gets the step's name, its phase, and the number of operations so far.
    on_progress: Callable[[str, str, int], None]
    on_step: Callable[[LoadStep], None]
    steps: list[LoadStep] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    findings: dict[tuple[str, str], Finding] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    inspected: InspectedTarget | None = None
    #: Whether any user has been started.
    begun: bool = False

    def run(self, preparation: Preparation, locust: LocustProcess) -> None:
        """Raises TargetDied or UsageError if a step cannot be finished."""
        self._preparation, self._locust, self.inspected = preparation, locust, preparation.inspected
        # Repeats are whole sweeps, so that a passing disturbance cannot hit all of one step's.
        repeats = range(1, self.repeats + 1)
        for source, repeat, claimers in product(self.inspected.sources, repeats, self.claimers):
            try:
                with tempfile.TemporaryDirectory(dir=preparation.env.folder) as folder:
                    if not self._step(source, claimers, repeat, Path(folder)):
                        return
            except UsageError as error:
                if outage := source.outage(str(error)):
                    self.begun = True
                    raise TargetDied(outage) from None
                raise

    def _step(self, source: DatabaseSource, claimers: int, repeat: int, folder: Path) -> bool:
        """Whether the sweep can go on."""
        preparation, locust = self._preparation, self._locust
        name = f"{source.kind}, {place(preparation.workload, claimers)}"

        def watch(phase: str, operations: int) -> bool:
            self.on_progress(name, phase, operations)
            if phase == "measuring":
                monitor.sample()
            return monitor.server_is_up()

        self.on_progress(name, "starting", 0)
        with (
            preparation.step(source, claimers, self.rate) as (plan, database),
            closing(source.monitor(database)) as monitor,
        ):
            if (free := monitor.free_connections()) is not None and claimers > free:
                raise UsageError(
                    f"{claimers} claimers need a connection each, and the server has {free} to "
                    f"spare. {_MORE_CONNECTIONS}"
                )
            self.begun = True
            try:
                recording = locust.run(watch, plan, folder, self.warmup, self.duration)
            except BaseException:
                # Nothing may still be writing to the database when it is removed.
                locust.close()
                raise
            if not monitor.server_is_up(ask=True):
                recording.problem = Problem("The database server went away. See its log.")
            if recording.problem or recording.stuck:
                locust.close()
            durability = monitor.durability()
        self.on_progress(name, "checking", recording.records)
        history, workload = self._history_path(plan), plan.workload_of(preparation.contract)
        found = audit(plan, workload, recording, history, folder)
        for violation in found.violations.values():
            if outage := source.outage(violation.reason):
                raise TargetDied(outage)
        for invariant, violation in found.violations.items():
            self.findings.setdefault(
                (invariant, source.kind), finding_of(violation, plan, workload)
            )
        _raise_unless_whole(name, recording, found, locust.log())
        step = found.figures.step(plan)
        step.repeat, step.history, step.workers = repeat, str(history), len(recording.logs)
        step.durability, step.lock_waits = durability, monitor.lock_waits()
        step.generator_cpu = round(max(log.busy for log in recording.logs), 2)
        step.generator_limited = step.generator_cpu >= _SATURATED
        step.warnings = warnings_for(step, found.figures.contending)
        run = self.runs.setdefault(source.kind, Run("load", found.run.contract, source.kind))
        run.add(found.run)
        run.seconds = round(run.seconds + step.seconds, 3)
        if recording.stuck:
            self.reasons.append(f"{name}: an operation never ended, so the test stopped there.")
            return False
        if doubt := found.doubt(claimers):
            self.reasons.append(f"{name}: {doubt}")
        self.steps.append(step)
        self.on_step(step)
        return True

    def _history_path(self, plan: Plan) -> Path:
        stem = f"load-{plan.database}-{plan.workload}-{plan.claimers}"
        taken = sum(f"/{stem}." in f"/{step.history}" for step in self.steps)
        path = self.out / f"{stem}{f'.{taken + 1}' * bool(taken)}.history.jsonl"
        path.unlink(missing_ok=True)
        return path


def _raise_unless_whole(name: str, recording: Recording, found: Audit, log: str) -> None:
    problem = recording.problem
    if found.out_of_connections or (problem and OUT_OF_CONNECTIONS.search(problem.message)):
        raise UsageError(f"{name}: the server ran out of connections. {_MORE_CONNECTIONS}")
    if problem is not None:
        kind = UsageError if problem.usage else TargetDied
        raise kind(f"{name}: {hide(problem.message)}{log}")
    if not found.whole:
        raise TargetDied(f"{name}: {found.lost:,} records were lost on the way from a worker.")


def warnings_for(step: LoadStep, arrivals: int) -> list[str]:
    warnings = []
    if step.generator_limited:
        warnings.append(
            "The generator was the limit, not the store: a worker was hardly ever idle. Add "
            "--processes if there are cores to spare, or workers on other hosts."
        )
    # One arrival per claimer may fall on either side of the measured time.
    if step.rate is not None and arrivals + step.claimers < 0.95 * step.rate * step.seconds:
        warnings.append(
            f"The rate of {step.rate:,g} a second was not reached; latency grew with the backlog."
        )
    return warnings
