"""Races that take two instances, the edge of a limit or three requests; and picking pairs."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from paths import STORES

from deadheat.models.result import Run
from deadheat.stress.subjects.service.pair_search import PairResult
from deadheat.stress.subjects.service.progress import Progress

PROGRAM = f"exec {sys.executable} {STORES}/deployed_service.py"


def write_race_file(folder, paths, ways="", top=""):
    text = f'serve = "{PROGRAM} {ways}"\nsetup = "{PROGRAM} setup {ways}"\n{top}\n'
    for path in paths.split():
        text += f'[[request]]\nname = "{path}"\nmethod = "POST"\npath = "/{path}"\n'
    (folder / "race.toml").write_text(text)


@pytest.fixture
def race(deadheat, tmp_path, server_url):
    def run(paths, ways="", *flags, top="", db="postgres", replay=None, preemptions=1):
        write_race_file(tmp_path, paths, ways, top)
        command = ["replay", replay] if replay else ["race", "--seed=1", "--workers=1"]
        where = server_url if db == "postgres" else db
        flags = ("--db", where, "--json", f"--preemptions={preemptions}", *flags)
        return deadheat(*command, "race.toml", *flags)

    return run


@pytest.mark.parametrize(
    ("path", "ways", "db", "where"),
    [
        ("redeem", "mutex", "postgres", "redeem with redeem, across two instances, schedule"),
        ("redeem", "one-thread", "postgres", "across two instances"),
        ("redeem", "mutex", "sqlite", "across two instances, schedule"),
        ("redeem", "journal", "sqlite", "across two instances, schedule"),
        ("reset", "", "postgres", "reset with reset, after reset was sent 2 times, schedule"),
        ("reset", "silent mutex", "postgres", "after reset was sent 2 times"),
        ("reset", "silent", "sqlite", "sent 2 times, across two instances"),
        ("deposit", "", "postgres", "deposit with deposit with deposit, schedule"),
        ("deposit", "one-thread", "postgres", "across three instances"),
        ("deposit", "", "sqlite", "across three instances"),
        ("export", "", "postgres", "export with export with export"),
    ],
)
def test_a_race_is_found_and_replays_until_it_is_fixed(race, tmp_path, path, ways, db, where):
    # It takes two preemptions for three calls to meet.
    race = partial(race, db=db, preemptions=2 if path in ("deposit", "export") else 1)
    outcome = race(path, ways)
    assert outcome.code == 1, outcome
    finding = outcome.json["findings"][0]
    assert where in finding["where"] and finding["repeated"] == [10, 10]
    assert ("instances = 1" in finding["summary"]) == ("across" in finding["where"])
    stored = json.loads((tmp_path / finding["replay"]).read_text())
    assert stored["format"] == 1 + ("across" in finding["where"] or "after" in finding["where"])

    again = race(path, ways, replay=finding["replay"])
    assert again.code == 1 and "the pinned schedule" in again.json["findings"][0]["where"]
    fixed = race(path, f"{ways} fixed", replay=finding["replay"])
    assert (fixed.code, fixed.json["caveat"]) == (0, ""), fixed


@pytest.mark.parametrize("ways", ["mutex", "one-thread"])
def test_a_service_that_is_right_only_as_one_process_passes_with_one_instance(race, ways):
    outcome = race("redeem", ways, top="instances = 1")
    assert outcome.code == 0 and "across" not in outcome.json["evidence"]["race"], outcome


def test_a_pass_says_how_many_were_raced(race):
    outcome = race("reset deposit", "fixed")
    assert outcome.json["evidence"]["race"] == (
        "in 3 pairs of calls, on one instance and across two; 1 at the edge of a limit; 1 group "
        "of three"
    )


@pytest.mark.parametrize(
    ("ways", "why"),
    [("pid-file", "one more did not start"), ("memory-login", "200 on the first, and 401")],
)
def test_a_service_that_cannot_run_twice_is_raced_on_one_and_the_pass_says_so(race, ways, why):
    outcome = race("redeem", f"fixed {ways}", top='before = [{ method = "POST", path = "/login" }]')
    assert outcome.code == 0 and "across" not in outcome.json["evidence"]["race"], outcome
    assert re.search(
        why.replace(" on", ".* on").replace("and ", "and .*"), outcome.json["notes"][0]
    )


def test_one_instance_that_serves_one_at_a_time_proves_nothing_of_two(race):
    outcome = race("redeem", "one-thread pid-file")
    assert outcome.code == 3 and "not raced across two instances" in outcome.json["reasons"][0]


@pytest.mark.parametrize("db", ["postgres", "sqlite"])
def test_a_start_that_makes_the_tables_anew_gives_no_false_verdict(race, db):
    assert race("redeem", "new-tables", db=db).code == 1
    assert race("redeem", "new-tables fixed", db=db).code == 0


def test_an_invariant_that_is_meant_for_two_calls_does_not_fail_more(race):
    outcome = race("visit", top='invariants = ["select count(*) <= 2 from visit"]')
    assert outcome.code == 0, outcome
    assert any("even one after another" in note for note in outcome.json["notes"])


@pytest.mark.parametrize(
    ("flags", "pairs"),
    [
        (["--request=visit"], ["visit with visit"]),
        (["--pair", "visit", "redeem"], ["redeem with visit"]),
    ],
)
def test_requests_and_pairs_can_be_picked(race, flags, pairs):
    outcome = race("redeem visit", "", *flags, top="instances = 1")
    assert [run["covered"].partition(":")[0] for run in outcome.json["runs"]] == pairs
    assert (outcome.code, outcome.json["caveat"]) == (0, "only some pairs were raced")


def test_picking_a_request_that_the_file_lacks_is_an_error(race):
    outcome = race("redeem", "", "--request=redem")
    assert outcome.code == 2 and "has no request 'redem'" in outcome.err and "redeem" in outcome.err


def test_the_stored_finding_of_two_instances_at_a_limit_replays(race):
    stored = Path(STORES).parent / "stored" / "race-2-service.json"
    outcome = race("reset", "silent", db="sqlite", replay=stored)
    assert "sent 2 times, across two instances, the pinned" in outcome.json["findings"][0]["where"]


#: The command, with a budget that runs out as soon as the first pair goes on to its second stage.
CUT_AT_THE_SECOND_STAGE = """
import sys, time
from deadheat.harness.cli import main
from deadheat.stress.subjects.service.pair_search import PairSearch

advance, monotonic = PairSearch.advance, time.monotonic

def advance_late(search):
    if search.result.seconds:
        time.monotonic = lambda: monotonic() + 1000
    advance(search)

PairSearch.advance = advance_late
sys.exit(main(sys.argv[1:]))
"""


def test_every_pair_gets_its_simplest_schedules_before_the_budget_ends(tmp_path, server_url):
    write_race_file(tmp_path, "deposit redeem", top="instances = 1")
    command = [sys.executable, "-c", CUT_AT_THE_SECOND_STAGE, "race", "race.toml", "--json"]
    command += ["--budget=900", "--workers=1", "--db", server_url]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert report["findings"][0]["where"].startswith("redeem with redeem")
    [reason] = report["reasons"]
    assert "3 of 3 got every schedule with one preemption" in reason
    assert "Raise --budget by about" in reason


def test_the_estimate_counts_the_stages_that_are_left():
    def result(*seconds, is_done=False):
        return PairResult("", Run("explore", "", "postgres"), seconds=[*seconds], is_done=is_done)

    progress = Progress(4)
    progress._start -= 100
    assert progress.text([]) == "0 of 4 pairs begun, 0 done"
    # One second stage of 30 s, and two whole pairs of 40 s each.
    results = [result(10, 30, is_done=True), result(10)]
    assert progress.text(results) == "2 of 4 pairs begun, 1 done, about 2 min left"
