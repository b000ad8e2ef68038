"""Running engines side by side, each in a process and on a scratch database of its own.

A job reports as it goes. So cutting a run short, for a budget or for Ctrl-C, is a matter of killing
the job's process, and no engine needs to know of either.
"""

from __future__ import annotations

import os
import random
import select
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from ..models.errors import UsageError
from ..models.result import Finding, Run
from ..stress.search.loop import Stuck
from ..stress.subjects.store.context import EngineContext, Settings
from ..stress.subjects.store.last_statement import with_last_statement
from ..targets import cores
from ..targets.channel import Channel
from ..targets.database_kinds import open_databases
from ..targets.database_source import DatabaseSource
from ..targets.environment import Environment, InspectedTarget
from ..targets.processes import Fork
from ..targets.stores.store import OutOfConnections, TargetDied
from .signals import deferred_signals

Work = Callable[[EngineContext], None]

_REPORT_EVERY = 0.2
#: A store may get errors from a crash this many seconds before our own session does.
_OUTAGE_LAG = 2.0


@dataclass(eq=False)
class Job:
    inspected: InspectedTarget
    source: DatabaseSource
    settings: Settings
    run: Run
    work: Work
    #: A service has one clock, and contention needs every core, so some jobs cannot share.
    alone: bool = False
    #: It gets a durable server to itself, in place of the source's.
    own_server: bool = False
    #: The one core that it keeps to, if its actors only ever take turns.
    core: int | None = None
    findings: dict[str, Finding] = field(default_factory=dict)
    spans: list[tuple[float, float]] = field(default_factory=list)
    ended: bool = False
    #: When each finding first came, since an outage may have caused those from just before it.
    found_at: dict[str, float] = field(default_factory=dict)

    def cut_short(self, why: str | None) -> None:
        if not self.ended:
            self.ended, self.run.exhaustive = True, False
            self.run.inconclusive = self.run.inconclusive or why
            self.spans = [(start, min(end, time.monotonic())) for start, end in self.spans]


def parallel_jobs() -> int:
    """One job for each core, up to four, since each job's actors take database connections."""
    return min(len(cores.usable()), 4)


def run_jobs(
    env: Environment, jobs: Sequence[Job], watch: Callable[[], None], deadline: float | None = None
) -> list[str]:
    """`watch` is called after each report, and may cut jobs short. Returns any outages."""
    outages = _Outages(jobs)
    running: dict[Job, tuple[Fork, Channel]] = {}
    width, spare = parallel_jobs(), cores.usable()
    # So that runs side by side on a large machine do not all choose the same cores.
    random.shuffle(spare)
    try:
        while waiting := [job for job in jobs if not job.ended]:
            if deadline is not None and time.monotonic() >= deadline:
                for job in waiting:
                    job.cut_short("The budget ran out before it was done. Raise --budget.")
                break
            # A job that waits to run alone would keep the spare cores from those behind it.
            for job in sorted(waiting, key=lambda each: each.alone):
                if job not in running:
                    if len(running) >= width or (running and any(j.alone for j in (job, *running))):
                        break
                    if _may_keep_to_a_core(job):
                        job.core = next(c for c in spare if all(c != j.core for j in running))
                    with deferred_signals():
                        running[job] = _start(env, job, [end for _, end in running.values()])
            ready, _, _ = select.select([channel for _, channel in running.values()], [], [], 0.1)
            for job, (_, channel) in running.items():
                if channel in ready:
                    _receive(job, channel, outages)
            for job in running:
                outages.affects(job)
            watch()
            for job in [job for job in running if job.ended]:
                _reap(*running.pop(job))
    finally:
        for process, channel in running.values():
            _reap(process, channel)
    return list(outages.found.values())


def _may_keep_to_a_core(job: Job) -> bool:
    """There a thread that is woken never overtakes the one that woke it, which would hide a race
    between the threads of one process."""
    return not (job.run.engine == "contend" or job.own_server or job.settings.one_process)


class _Outages:
    """A server that dies, or a disk that fills up, makes a correct store fail in every way."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.found: dict[DatabaseSource, str] = {}
        self._jobs = jobs

    def affects(self, job: Job, error: str | None = None) -> bool:
        """Whether the job's databases have failed. If so, all their jobs end without a verdict."""
        if job.own_server:
            return False
        if job.source not in self.found and (outage := job.source.outage(error)):
            self.found[job.source], since = outage, time.monotonic() - _OUTAGE_LAG
            for each in (each for each in self._jobs if each.source is job.source):
                each.findings = {k: f for k, f in each.findings.items() if each.found_at[k] < since}
                each.cut_short("Its database failed.")
        return job.source in self.found


def _receive(job: Job, channel: Channel, outages: _Outages) -> None:
    kind, *content = channel.receive()
    if kind in ("usage", "bug") and outages.affects(job, content[0]):
        return
    if kind == "usage":
        raise UsageError(content[0])
    if kind in ("bug", "gone"):
        # Exit 1 would blame the store, and 0 would vouch for it.
        details = f"\n{content[0]}" if content else " Its process was killed."
        job.cut_short(f"The engine itself failed, which is no fault of the target.{details}")
        return
    run, spans, finding = content
    if outages.affects(job, finding and finding.summary):
        return
    job.run, job.spans = run, spans
    if finding is not None:
        job.findings[finding.invariant] = finding
        job.found_at.setdefault(finding.invariant, time.monotonic())
    job.ended = kind == "end"


def _reap(process: Fork, channel: Channel) -> None:
    with deferred_signals():
        process.stop()
        channel.close()


def _start(env: Environment, job: Job, others: list[Channel]) -> tuple[Fork, Channel]:
    ours, theirs = Channel.pair()

    def work() -> None:
        try:
            for channel in (ours, *others):
                channel.close()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            threading.Thread(target=_end_with_parent, args=[theirs], daemon=True).start()
            _work(env, job, theirs)
        except UsageError as error:
            theirs.send("usage", str(error))
        except Exception:
            theirs.send("bug", traceback.format_exc())

    process = Fork(work)
    theirs.close()
    return process, ours


def _end_with_parent(channel: Channel) -> None:
    channel.receive()
    os._exit(0)


def _work(env: Environment, job: Job, channel: Channel) -> None:
    due = 0.0

    def report(context: EngineContext, finding: Finding | None) -> None:
        nonlocal due
        if finding is not None or time.monotonic() >= due:
            due = time.monotonic() + _REPORT_EVERY
            channel.send("progress", context.run, context.spans, finding)

    with ExitStack() as stack:
        source = job.source
        if job.own_server:
            source = stack.enter_context(open_databases(source.kind, durable=True))
        database = stack.enter_context(source.scratch())
        context = EngineContext(env, job.inspected, source, database, job.settings, job.run, report)
        if job.core is not None:
            context.core = job.core
            cores.keep_on(job.core)
        try:
            context.set_up()
            if job.core is not None:
                source.keep_on(job.core, database)
            job.work(context)
        except Stuck:
            context.run.exhaustive = False
            context.run.inconclusive = "It stopped at an operation that never ended."
            if (hang := context.findings.get("progress")) and "last statement" not in hang.summary:
                hang.summary = with_last_statement(hang.summary, context)
                context.publish(hang)
        except OutOfConnections as full:
            context.close()
            raise UsageError(with_last_statement(str(full), context, full.op)) from None
        except TargetDied as death:
            raise UsageError(with_last_statement(str(death), context)) from None
        finally:
            context.close()
    channel.send("end", context.run, context.spans, None)
