"""One run of `race`, or of `replay` with a race file, from reading the file to the exit code."""

from __future__ import annotations

import hashlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..models.errors import UsageError
from ..models.result import Run
from ..reports.files import prepare_folder
from ..reports.progress import say
from ..stress.findings.replay_file import read_race_replay
from ..stress.findings.report import numbered, write_replay
from ..stress.subjects.calls.runner import Race
from ..stress.subjects.service.pairs import TERMS, PairRaces
from ..stress.subjects.service.race_file import read_race_file
from ..targets.database_kinds import open_databases
from ..targets.guard.allow import parse_allow
from ..targets.guard.guard import require_guard
from . import options
from .signals import ignore_signals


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
    replay_path: Path | None = None,
) -> int:
    file = read_race_file(path)
    file.allow += allow
    require_guard(parse_allow(file.allow, path.parent), f'put allow = ["*"] at the top of {path}')
    replay = None if replay_path is None else read_race_replay(replay_path)
    if len(db) > 1:
        raise UsageError("An application runs on one database. Give --db once.")
    race = Race(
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
    races = PairRaces(path, file, race)
    races.pairs(replay)
    prepare_folder(out)
    try:
        with open_databases(
            db[0] if db else replay.database if replay else file.database
        ) as source:
            races.search(source, _say_run, replay)
    except KeyboardInterrupt:
        races.reasons.append(options.INTERRUPTED)
    ignore_signals()
    result = races.result("replay" if replay else "race")
    # So that racing another file does not overwrite a finding that is yet to be committed.
    mark = hashlib.sha256(os.fsencode(path)).hexdigest()[:6]
    for finding, labels, number, _ in races.findings:
        names = "-".join(label.partition(":")[0] for label in labels.values())
        written = replay_path or out / f"{numbered(f'race-{names}-{mark}', number)}.replay.json"
        try:
            if replay_path is None:
                write_replay(finding, str(path), labels, written)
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
