"""One run of `race`, or of `replay` with a race file, from reading the file to the exit code."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..models.errors import UsageError
from ..models.result import Run
from ..models.scenario import actor_name
from ..reports.files import prepare_folder
from ..reports.progress import progress_line, say
from ..reports.replay_file import read_race_replay, write_race_replay
from ..reports.text import printable
from ..stress.findings.accepted import AcceptedFile
from ..stress.subjects.calls.settings import RaceSettings
from ..stress.subjects.recorded.pair_race import MOST_SCHEDULES
from ..stress.subjects.recorded.replays import write_replay
from ..stress.subjects.recorded.request import RecordedRequest
from ..stress.subjects.recorded.service_races import RecordedRaces
from ..stress.subjects.service.listed_races import ListedRaces
from ..stress.subjects.service.pair_search import Found
from ..stress.subjects.service.pairs import TERMS
from ..stress.subjects.service.race_file import read_race_file
from ..stress.subjects.service.replay_names import ReplayNames
from ..stress.subjects.service.setup_cache import SetupCache
from ..targets import cores
from ..targets.database_kinds import open_databases
from ..targets.guard.allow import parse_allow
from ..targets.guard.guard import require_guard
from ..targets.secrets import hide
from . import options
from .signals import ignore_signals

#: By default. Each worker runs an instance of the service, which may take a gigabyte of memory.
_MOST_WORKERS = 4


def run_race_file(
    path: Path,
    *,
    db: Sequence[str],
    allow: Sequence[str],
    preemptions: int | None,
    timeout: float,
    out: Path,
    as_json: bool,
    seed: int = 0,
    budget: float | None = None,
    workers: int | None = None,
    request: Sequence[str] = (),
    pair: Sequence[Sequence[str]] = (),
    replay_path: Path | None = None,
    fresh_setup: bool = False,
    accept: bool = False,
) -> int:
    replay = None if replay_path is None else read_race_replay(replay_path)
    has_requests = replay is not None and replay.recording is not None
    file = read_race_file(path, replays=has_requests)
    accepted = AcceptedFile(path.with_suffix(".accepted.toml"))
    file.allow += allow
    require_guard(parse_allow(file.allow, path.parent), f'put allow = ["*"] at the top of {path}')
    if len(db) > 1:
        raise UsageError("An application runs on one database. Give --db once.")
    settings = RaceSettings(
        labels={},
        terms=TERMS,
        timeout=timeout,
        preemptions=2 if preemptions is None else preemptions,
        most_schedules=MOST_SCHEDULES if file.record and preemptions is None else math.inf,
        budget=budget,
        seed=seed,
        faults=replay.fault is not None if replay else file.faults,
        has_check=bool(file.invariants),
        # The invariants alone judge, so a request may fail.
        check_takes_results=bool(file.invariants),
        check_allows_failures=bool(file.invariants),
        ignored=accepted.ignored,
    )
    picked = [*([name] for name in request), *pair]
    with progress_line() as show:
        is_recorded = has_requests or (file.record and replay is None)
        races = (RecordedRaces if is_recorded else ListedRaces)(
            path,
            file,
            settings,
            replay,
            picked,
            _say_run,
            lambda text: say(printable(hide(text))),
            lambda text: show(printable(text)),
            SetupCache(out, fresh_setup, lambda text: say(printable(hide(text)))),
        )
        prepare_folder(out)
        try:
            with open_databases(
                db[0] if db else replay.database if replay else file.database
            ) as source:
                races.search(source, workers or min(len(cores.usable()), _MOST_WORKERS))
        except KeyboardInterrupt:
            races.reasons.append(options.INTERRUPTED)
    ignore_signals()
    findings = [each.finding for each in races.findings]
    # A replay asks whether its finding is still there, accepted or not.
    sorted_ = accepted.none_of(findings) if replay else accepted.sort(findings, races.raced, accept)
    result = races.result("replay" if replay else "race", sorted_)
    names = ReplayNames(out, path)
    for found in races.findings:
        written = replay_path or names.path_for(found)
        try:
            if replay_path is None:
                _write_replay(found, str(path), written, {**os.environ, **file.env})
        except UsageError as error:
            result.notes.append(str(error))
        else:
            found.finding.replay = str(written)
            command = shlex.join(["deadheat", "replay", str(written), str(path)])
            found.finding.command = options.with_allow(command, allow)
    return options.deliver(result, as_json, out)


def _write_replay(found: Found, target: str, path: Path, variables: Mapping[str, str]) -> None:
    group, apart = found.group, bool(found.group.instances)
    if isinstance(group.calls[0], RecordedRequest):
        write_replay(found, target, path, variables, apart)
    else:
        labels = {actor_name(index): call.label for index, call in enumerate(group.calls)}
        write_race_replay(found.finding, target, labels, path, apart, group.repeats)


def _say_run(run: Run, failed: bool) -> None:
    status = "FAIL" if failed else "cut" if run.inconclusive else "ok"
    say(f"{status:5}{run.seconds:5.1f} s  {run.covered}")
