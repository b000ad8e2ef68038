"""The gate: which jobs a check consists of, and what they add up to."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ..models.derivation import Derivation
from ..models.errors import UsageError
from ..models.result import ENGINES, NOTHING_CONTENDED, ONLY_SAMPLED, Finding, Run
from ..models.scenario import Scenario
from ..models.setup import CONCURRENT_SETUP
from ..reports.tables import coverage
from ..reports.text import grouped_by
from ..stress.subjects.store.alternating import run_alternating
from ..stress.subjects.store.contend import run_contend
from ..stress.subjects.store.context import ONE_PROCESS, EngineContext, Settings, why_not_steppable
from ..stress.subjects.store.crashes import run_crashes
from ..stress.subjects.store.explore import run_explore
from ..stress.subjects.store.faults import run_faults
from ..stress.subjects.store.sequential import run_model
from ..stress.subjects.store.start import contend_setups, explore_setups
from ..targets.database_source import DatabaseSource
from ..targets.environment import InspectedTarget
from .jobs import Job, Work, parallel_jobs

_SETUPS: dict[str, Work] = {"contend": contend_setups, "explore": explore_setups}


def plan(inspected: InspectedTarget, engines: Sequence[str], settings: Settings) -> list[Job]:
    named = _engines_with_the_scenario(inspected, engines, settings) if settings.scenario else set()
    jobs: list[Job] = []
    service = inspected.target.kind == "http"
    # A store starts in one way whatever its contracts, and a service has started already.
    races_setup = inspected.profile.holds(CONCURRENT_SETUP) and not (service or settings.scenario)
    for engine, source, contract in product(ENGINES, inspected.sources, inspected.contracts):
        if engine not in engines or (settings.scenario and (contract.name, engine) not in named):
            continue
        ways = _ways(engine, inspected, settings)
        own = [(way, work) for way in ways for work in _works(engine, way, jobs, source)]
        if races_setup and engine in _SETUPS and contract is inspected.contracts[0]:
            own.insert(0, (settings, _SETUPS[engine]))
        for way, work in own:
            run = Run(engine, contract.name, source.kind)
            if engine in ("explore", "faults"):
                run.not_checked = why_not_steppable(source, inspected, way)
            alone = service or (engine == "contend" and work is not run_alternating)
            ended = run.not_checked is not None
            jobs.append(Job(inspected, source, way, run, work, alone, ended=ended))
    return jobs


def _works(engine: str, way: Settings, jobs: list[Job], source: DatabaseSource) -> list[Work]:
    if engine == "explore":
        # The explorer has by far the most to do, so it is split among the cores.
        return [partial(run_explore, share=(n, parallel_jobs())) for n in range(parallel_jobs())]
    if engine != "contend":
        return [run_model if engine == "model" else run_faults]

    def contend(context: EngineContext) -> None:
        wanted = source, way, "explore", context.contract.name
        same = [j for j in jobs if (j.source, j.settings, j.run.engine, j.run.contract) == wanted]
        runs = [job.run for job in same if job.work is not explore_setups]
        run_contend(context, runs if all(job.ended for job in same) else [])

    return [contend] if way.one_process else [contend, run_alternating]


def _engines_with_the_scenario(
    inspected: InspectedTarget, engines: Sequence[str], settings: Settings
) -> set[tuple[str, str]]:
    """Each contract and engine that has a scenario of the name that was asked for."""
    scenarios: dict[tuple[str, str], list[Scenario]] = {}
    for contract in inspected.contracts:
        derived = Derivation(contract, inspected.profile)
        for engine, each in (
            ("contend", [*derived.crowds(settings.actors), *derived.pairs()]),
            ("explore", derived.races(triples=settings.actors > 2)),
            ("faults", derived.faults()),
        ):
            scenarios[contract.name, engine] = each if engine in engines else []
    found = {
        key for key, some in scenarios.items() if any(settings.scenario in s.name for s in some)
    }
    if not found:
        names = [each.name for some in scenarios.values() for each in some]
        close = difflib.get_close_matches(settings.scenario, names, n=1, cutoff=0)
        hint = f"The nearest is {close[0]!r}." if close else "The model engine has no scenarios."
        raise UsageError(f"No scenario has {settings.scenario!r:.100} in its name. {hint}")
    return found


def stop_at_a_finding(jobs: Sequence[Job]) -> None:
    """For `--fail-fast`: end all jobs once a finding has been shrunk."""
    if not all(finding.draft for job in jobs for finding in job.findings.values()):
        for job in jobs:
            job.cut_short("It was stopped at the first finding, for --fail-fast.")


def _ways(engine: str, inspected: InspectedTarget, settings: Settings) -> list[Settings]:
    """An engine races separate instances of the store, calls within one instance, or both."""
    if inspected.target.kind == "http" or not inspected.profile.concurrent or engine == "model":
        return [settings]
    # In one process, starting a call is a step, and no two schedules count as equivalent.
    bound = max(settings.preemptions - 1, min(settings.preemptions, 1))
    shared = replace(settings, one_process=True, preemptions=bound)
    # Only the scheduler for shared connections can tell a service's pollers from its requests.
    if inspected.target.kind == "serve" and engine != "contend":
        return [shared]
    return [settings] if engine == "faults" else [settings, shared]


def unmet_requests(jobs: Iterable[Job]) -> list[str]:
    """For engines that the user named: why each that cannot run leaves the verdict open."""
    return [
        f"{run.engine} was asked for by name, and cannot run on {run.database}: {run.not_checked}"
        for run in (job.run for job in jobs if not _is_extra(job))
        if run.not_checked
    ]


def _is_extra(job: Job) -> bool:
    """Whether its engine also runs with an instance for each actor."""
    return job.settings.one_process and job.inspected.target.kind != "serve"


def caveat(runs: Sequence[Run]) -> str:
    """What a pass does not say about races, if the explorer did not run on every database."""

    def databases_of(engine: str) -> set[str]:
        return {run.database for run in runs if run.engine == engine and not run.not_checked}

    explored = databases_of("explore")
    if not (rest := {run.database for run in runs} - explored):
        return ""
    where = f" on {' and '.join(sorted(rest))}" if explored else ""
    if rest <= databases_of("contend"):
        return ONLY_SAMPLED + where
    return f"{NOTHING_CONTENDED}{where}: races were neither explored nor sampled"


def plan_crashes(
    inspected: InspectedTarget, crashes: int, settings: Settings, only: Scenario | None = None
) -> list[Job]:
    if not crashes:
        return []
    ours = [source for source in inspected.sources if source.is_ours]
    if not ours:
        raise UsageError(
            "--server-crashes stops the server, so it works only on one that deadheat starts. "
            "Use it with --db postgres or --db mysql."
        )
    work = partial(run_crashes, crashes=crashes, only=only)
    runs = (Run("faults", contract.name, ours[0].kind) for contract in inspected.contracts)
    return [Job(inspected, ours[0], settings, run, work, own_server=True) for run in runs]


def grouped(jobs: Iterable[Job]) -> list[list[Job]]:
    """The jobs that make up each run."""
    return grouped_by(
        jobs,
        lambda j: (
            id(j.inspected),
            id(j.source),
            j.run.engine,
            j.run.contract,
            j.own_server,
            j.settings.one_process,
        ),
    )


def merged(jobs: Sequence[Job]) -> Run:
    """One run from its jobs. Time in which several were at work counts once."""
    first = jobs[0].run
    run = Run(first.engine, first.contract, first.database)
    run.covered = "; ".join(dict.fromkeys(job.run.covered for job in jobs if job.run.covered))
    if not any(job.findings for job in jobs):
        run.preemptions = first.preemptions
    run.exhaustive = all(job.run.exhaustive for job in jobs)
    for part in (job.run for job in jobs):
        run.add(part)
    if run.scenarios and run.engine == "explore":
        run.covered = coverage(run)
    if jobs[0].settings.one_process and run.covered:
        run.covered = f"{ONE_PROCESS}: {run.covered}"
    reached = 0.0
    for start, end in sorted(span for job in jobs for span in job.spans):
        if end != float("inf"):
            run.seconds += max(end - max(start, reached), 0)
            reached = max(reached, end)
    run.seconds = round(run.seconds, 3)
    return run


def findings_of(jobs: Iterable[Job]) -> list[Finding]:
    """One for each invariant in each run: the shortest to read."""
    findings: list[Finding] = []
    for group in grouped(jobs):
        found = [finding for job in group for finding in job.findings.values()]
        found.sort(key=_reading_effort)
        findings += [same[0] for same in grouped_by(found, lambda each: each.invariant)]
    return findings


def _reading_effort(finding: Finding) -> tuple[bool, int, int]:
    actors = len(finding.shrunk_from.actors) if finding.shrunk_from else 0
    return finding.draft, len(finding.steps), actors


def stop_at_a_hang(jobs: Sequence[Job]) -> None:
    """Every further job would wait out its timeout on the same operation."""
    for job in jobs:
        if job.ended and job.run.engine == "model" and "progress" in job.findings:
            for other in jobs:
                if other.inspected is job.inspected and other.run.contract == job.run.contract:
                    other.cut_short("It was stopped, since an operation never ends.")
