"""Python stores run as programs, so that only their lock calls are seen."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from exploring import compare_reductions, scheduler_for
from leftovers import open_yard, wait_until
from paths import DEADHEAT, ROOT
from seccomp_ban import WITHOUT_SECCOMP

from deadheat.stress.subjects.store.scenario_runner import ScenarioRunner

STORES = ROOT / "tests/stores"
FLAGS = ("--db=sqlite", "--actors=2", "--preemptions=1", "--json")


def program(store, *words):
    store = f"{STORES}/sqlite_claims.py:{store}"
    return "exec:" + shlex.join(
        [sys.executable, f"{STORES}/programs/python_store.py", store, *words]
    )


@pytest.fixture
def explore(deadheat):
    return lambda *store: deadheat("check", program(*store), *FLAGS, "--engine=explore")


@pytest.mark.parametrize("store", ["Immediate", "RollbackJournal", "Exclusive", "BusyRetry"])
def test_a_correct_store_passes(explore, store):
    done = explore(store)
    (run,) = done.json["runs"]
    assert (done.code, run["not_checked"]) == (0, None)
    assert run["schedules"] > 3 * run["scenarios"]


@pytest.mark.parametrize(
    ("store", "invariant"),
    [
        ("BrokenDeferred", "no-leaked-error"),
        ("BrokenDeferredJournal", "no-leaked-error"),
        ("BrokenImpatient", "no-leaked-error"),
        ("BrokenImplicit", "one-winner"),
        ("BrokenAiosqlite", "one-winner"),
        ("BrokenAfterThreeReads", "one-winner"),
    ],
)
def test_a_race_is_found_and_repeats(explore, store, invariant):
    findings = explore(store, "thread").json["findings"]
    assert [(each["invariant"], each["repeated"]) for each in findings] == [(invariant, [10, 10])]


def test_a_waiter_is_blocked_and_goes_on_without_sleeping():
    with scheduler_for(program("Immediate"), "sqlite", "claims") as (context, scheduler):
        runner = ScenarioRunner(context, scheduler, context.scenarios.pairs()[0])
        runner.play([])
        log = runner.play([0, 0, 1, 1, 0]).log
    assert [(e.actor, e.statement.sql, list(e.waits_for), e.resumed) for e in log[:5]] == [
        ("a", "begins to read", [], False),
        ("a", "asks for the write lock", [], False),
        ("b", "begins to read", [], False),
        ("b", "asks for the write lock", ["a"], False),
        ("a", "commits", [], False),
    ]
    assert [e.statement.sql for e in log if e.resumed] == ["asks for the write lock"]


@pytest.mark.parametrize("store", ["RollbackJournal", "BrokenDeferred"])
def test_the_reduced_search_finds_every_outcome_that_the_full_one_does(store):
    with scheduler_for(program(store), "sqlite", "claims") as (context, scheduler):
        compared, full, reduced = compare_reductions(context, scheduler, 100)
    assert compared >= 3 and reduced < full


def test_a_kill_between_two_commits_is_found(deadheat):
    done = deadheat("check", program("BrokenTwoCommits"), *FLAGS, "--engine=faults")
    assert (done.code, done.json["findings"][0]["fault"]["kind"]) == (1, "lose-reply")


def test_other_files_are_left_alone_and_shared_locks_are_noted(explore):
    done = explore("WithOtherConnections")
    assert done.code == 0
    assert "One process used several connections" in " ".join(done.json["notes"])


def test_a_program_that_takes_no_locks_is_said_not_to_be_explored(deadheat):
    done = deadheat("check", program("Unlocked"), *FLAGS, "--rounds=1")
    skipped = {run["engine"] for run in done.json["runs"] if "lock call" in str(run["not_checked"])}
    assert (done.code, skipped) == (0, {"explore", "faults"})
    assert done.json["caveat"] == "races were only sampled"


def test_where_seccomp_is_forbidden_it_says_how_to_allow_it_and_samples():
    with open_yard() as yard:
        command = [sys.executable, "-c", WITHOUT_SECCOMP, *DEADHEAT]
        check = yard.start("check", program("Immediate"), *FLAGS[:2], "--rounds=1", command=command)
        said = " ".join(check.communicate()[0].split())
    assert check.returncode == 0
    assert "Allow the seccomp call" in said and "PASS (races were only sampled)" in said


def test_a_killed_harness_leaves_no_program_held():
    def filtered():
        count = 0
        for process in yard.processes():
            with suppress(OSError):
                count += "NoNewPrivs:\t1" in Path(f"/proc/{process.pid}/status").read_text()
        return count

    with open_yard() as yard:
        check = yard.start("check", program("BusyRetry"), "--db=sqlite", "--engine=explore")
        wait_until(lambda: filtered() >= 3)
        check.kill()
        wait_until(lambda: not yard.processes(), 20)
        assert check.wait() < 0
