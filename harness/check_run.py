"""One run of `check`, `replay` or `regressions`, from starting the databases to the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

from ..models.contract import Contract
from ..models.errors import UsageError
from ..models.folding import folded
from ..models.profile import Profile
from ..models.result import Result, conclude
from ..reports.files import prepare_folder
from ..reports.progress import say, status_line
from ..reports.replay_file import write_store_replays
from ..reports.terminal import run_line
from ..targets.environment import Environment, InspectedTarget
from ..targets.guard.allow import parse_allow
from ..targets.secrets import hide
from .built_in_targets import REFERENCE, resolve_target
from .gate import findings_of, grouped, merged, stop_at_a_finding, stop_at_a_hang
from .jobs import Job, run_jobs
from .options import INTERRUPTED, with_allow
from .served_outside import ServedOutside
from .signals import ignore_signals

_SERVICE = "The service is written to, and its clock is moved: it must be a test instance."


class CheckRun:
    """Ctrl-C inside its `with` block stops the jobs, and leaves a result that says so."""

    def __init__(
        self,
        command: str,
        target: str,
        out: Path,
        timeout: float,
        seed: int,
        allow: Sequence[str] = (),
    ) -> None:
        self.jobs: list[Job] = []
        self.reasons: list[str] = []
        self.notes: list[str] = []
        self.inspected: InspectedTarget | None = None
        self._command, self._out, self._seed = command, out, seed
        self._name = hide(target)
        self._env = Environment(timeout)
        self._allow = parse_allow(allow, Path())
        self._outside: ServedOutside | None = None
        #: Why no finding counts, if the service's operations needed what they were refused.
        self._needed: str | None = None
        prepare_folder(out)

    def __enter__(self) -> Self:
        self._env.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, _: object) -> bool:
        ignore_signals()
        try:
            if self._outside is not None:
                refusals = self._outside.refusals
                if isinstance(error, UsageError):
                    raise UsageError(refusals.explaining(str(error))) from None
                self.notes += refusals.notes(with_refusals=not (kind or self._needed))
        finally:
            self._env.close()
        if kind is not KeyboardInterrupt:
            return False
        self.reasons.append(INTERRUPTED)
        for job in self.jobs:
            job.cut_short(INTERRUPTED)
        return True

    def examine(
        self,
        name: str,
        databases: Sequence[str],
        waive: Iterable[str] = (),
        contract: Contract | None = None,
        preferred: str | None = None,
        headers: Sequence[str] = (),
    ) -> InspectedTarget:
        target = resolve_target(name, headers)
        self._name = target.name
        if target.kind == "http":
            say(_SERVICE)
        elif target.kind == "serve":
            self._outside = ServedOutside(self._env, target, self._allow)
            target = self._outside.target
        self.inspected = self._env.examine(target, databases, waive, contract, preferred)
        self.notes += self.inspected.hints
        if self.inspected.skipped:
            # A user's store must pass on every database that it names. The reference need not.
            (self.notes if name == REFERENCE else self.reasons).append(self.inspected.skipped)
        return self.inspected

    def run(
        self,
        jobs: Sequence[Job],
        deadline: float | None = None,
        watch: Callable[[], None] | None = None,
        fail_fast: bool = False,
    ) -> None:
        """A line is printed for each run that ends, unless `watch` follows the jobs instead."""
        self.jobs += jobs
        pending, total = grouped(jobs), len(grouped(jobs))

        def on_report() -> None:
            self._stop_at_a_refusal()
            stop_at_a_hang(jobs)
            if fail_fast:
                stop_at_a_finding(jobs)
            if watch is not None:
                watch()
            for group in [group for group in pending if all(job.ended for job in group)]:
                pending.remove(group)
                if watch is None:
                    say(run_line(merged(group), any(job.findings for job in group)))
            active = [merged(group) for group in pending if any(job.spans for job in group)]
            doing = (f"{r.engine} {r.contract} {r.database} {r.operations:,}" for r in active)
            show(f"[{total - len(pending)}/{total}] {', '.join(doing)}")

        with status_line() as show:
            self.reasons += run_jobs(self._env, jobs, on_report, deadline)
            on_report()

    def _stop_at_a_refusal(self) -> None:
        if self._outside is not None and self.inspected is not None and not self._needed:
            self._needed = self._outside.why_inconclusive(self.inspected)
            self.reasons += filter(None, [self._needed])
        for job in self.jobs if self._needed else ():
            job.findings.clear()
            job.cut_short("It was stopped at a refusal.")

    def result(self, replaying: bool = False) -> Result:
        inspected, findings = self.inspected, findings_of(self.jobs)
        if inspected is not None and not replaying and self.jobs:
            bound = self.jobs[0].settings.preemptions
            self.notes += write_store_replays(findings, inspected, self._out, self._seed, bound)
            for finding in (each for each in findings if each.command and self._outside):
                finding.command = with_allow(finding.command, self._allow.entries)
        return conclude(
            self._command,
            self._name,
            inspected.profile if inspected else Profile(),
            inspected.contracts if inspected else [],
            [merged(group) for group in grouped(self.jobs)],
            folded(findings, inspected.contracts if inspected else []),
            seed=self._seed,
            reasons=self.reasons,
            notes=self.notes,
            lenient=replaying,
        )
