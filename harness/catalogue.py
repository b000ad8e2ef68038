"""Running the regressions: an ordinary check of each, stopped once its fault is caught."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from pathlib import Path

from ..models.contracts import CONTRACTS
from ..models.errors import NotInstalled
from ..models.profile import Profile
from ..models.result import RegressionOutcome, Result
from ..models.setup import CONCURRENT_SETUP
from ..reference.regressions import Regression
from ..reports.progress import say
from ..reports.replay_file import write_store_replays
from ..reports.terminal import regression_line
from ..stress.subjects.store.context import Settings
from ..targets.database_kinds import kind_of
from ..targets.environment import DEFAULT_TIMEOUT
from .check_run import CheckRun
from .gate import findings_of, grouped, merged, plan
from .jobs import Job


def runs_on(entry: Regression, db: str | None) -> bool:
    """With no `db`: whether it needs no database that is used only when asked for."""
    store = pkgutil.resolve_name(entry.location)
    if db is None:
        return not set(store.databases) <= set(Profile().optional_databases)
    return kind_of(db) in (*store.databases, *store.optional_databases)


def run_catalogue(
    entries: Sequence[Regression], only: Sequence[str], seed: int, out: Path, db: str | None = None
) -> Result:
    """`only` names the engines to run, and is empty for all. `db` is a value of `--db`."""
    settings = Settings(seed)
    jobs: dict[Regression, list[Job]] = {entry: [] for entry in entries}
    shown: set[Regression] = set()

    def watch() -> None:
        for entry, own in jobs.items():
            for group in grouped(own):
                found = [job.findings.get(entry.breaks) for job in group]
                if any(finding and not finding.draft for finding in found):
                    for job in group:
                        job.cut_short(None)
            if own and entry not in shown and all(job.ended for job in own):
                shown.add(entry)
                say(regression_line(_outcome(entry, own)))

    with CheckRun("regressions", "regressions", out, DEFAULT_TIMEOUT, seed) as check:
        for entry in entries:
            try:
                name = f"regression:{entry.name}"
                # Racing the start is slow, and all but one of them start as the reference does.
                waive = {CONCURRENT_SETUP} - {entry.breaks}
                contract = CONTRACTS[entry.contract]
                inspected = check.examine(name, [db] if db else [], waive, contract, "sqlite")
            except NotInstalled as error:
                check.reasons.append(str(error))
                continue
            engines = [engine for engine in entry.engines if engine in (only or [engine])]
            jobs[entry] = plan(inspected, engines, settings)
        check.run([job for own in jobs.values() for job in own], watch=watch)

    result = Result(command="regressions", verdict="pass", target="regressions", seed=seed)
    for entry, own in jobs.items():
        findings = [finding for finding in findings_of(own) if finding.invariant == entry.breaks]
        if own:
            result.notes += write_store_replays(
                findings, own[0].inspected, out, seed, settings.preemptions
            )
        for finding in findings:
            finding.where = f"{entry.name}: {finding.where}"
        result.findings += findings
        result.runs += map(merged, grouped(own))
        result.regressions.append(_outcome(entry, own))
    statuses = {outcome.status for outcome in result.regressions}
    if statuses != {"caught"}:
        result.verdict = "fail" if "missed" in statuses else "inconclusive"
        cut = [run.inconclusive for run in result.runs if run.inconclusive]
        result.reasons = list(dict.fromkeys([*check.reasons, *cut]))
    return result


def _outcome(entry: Regression, jobs: Sequence[Job]) -> RegressionOutcome:
    """Caught means by every engine that must catch it."""
    groups = grouped(jobs)
    missing = [group for group in groups if all(entry.breaks not in job.findings for job in group)]
    outcome = RegressionOutcome(
        entry.name,
        entry.breaks,
        [group[0].run.engine for group in groups] or list(entry.engines),
        "caught",
        sorted({invariant for job in jobs for invariant in job.findings}),
        round(sum(merged(group).seconds for group in groups), 3),
    )
    if any(not merged(group).inconclusive for group in missing):
        outcome.status = "missed"
    elif missing or not jobs:
        outcome.status = "inconclusive"
    return outcome
