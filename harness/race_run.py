"""One run of `race`, or of `replay` with a race file, from reading the file to the exit code."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from ..models.errors import UsageError
from ..models.result import Run
from ..models.scenario import actor_name
from ..reports.files import prepare_folder
from ..reports.progress import progress_line, say
from ..reports.replay_file import file_mark, race_replay_path, read_race_replay, write_race_replay
from ..reports.text import printable
from ..stress.subjects.calls.settings import RaceSettings
from ..stress.subjects.service.pairs import TERMS, PairRaces
from ..stress.subjects.service.race_file import read_race_file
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
    preemptions: int,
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
) -> int:
    file = read_race_file(path)
    file.allow += allow
    require_guard(parse_allow(file.allow, path.parent), f'put allow = ["*"] at the top of {path}')
    replay = None if replay_path is None else read_race_replay(replay_path)
    if len(db) > 1:
        raise UsageError("An application runs on one database. Give --db once.")
    settings = RaceSettings(
        labels={},
        terms=TERMS,
        timeout=timeout,
        preemptions=preemptions,
        budget=budget,
        seed=seed,
        faults=replay.fault is not None if replay else file.faults,
        has_check=bool(file.invariants),
        # The invariants alone judge, so a request may fail.
        check_takes_results=bool(file.invariants),
        check_allows_failures=bool(file.invariants),
    )
    picked = [*([name] for name in request), *pair]
    with progress_line() as show:
        races = PairRaces(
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
    result = races.result("replay" if replay else "race")
    for finding, group, number, _ in races.findings:
        labels = {actor_name(index): call.label for index, call in enumerate(group.calls)}
        names = "-".join(call.file_name for call in group.calls)
        written = replay_path or race_replay_path(out, f"race-{names}-{file_mark(path)}", number)
        try:
            if replay_path is None:
                apart = bool(group.instances)
                write_race_replay(finding, str(path), labels, written, apart, group.repeats)
        except UsageError as error:
            result.notes.append(str(error))
        else:
            finding.replay = str(written)
            command = shlex.join(["deadheat", "replay", str(written), str(path)])
            finding.command = options.with_allow(command, allow)
    return options.deliver(result, as_json, out)


def _say_run(run: Run, failed: bool) -> None:
    status = "FAIL" if failed else "cut" if run.inconclusive else "ok"
    say(f"{status:5}{run.seconds:5.1f} s  {run.covered}")
