"""The harness under abuse: unruly targets, signals, neighbours, other users."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys

import pytest
from leftovers import databases, open_yard, wait_until
from paths import STORES

UNRULY = STORES / "unruly.py"


@pytest.fixture
def yard():
    with open_yard() as yard:
        yield yard


def finish(process):
    out, err = process.communicate(timeout=400)
    assert "Traceback" not in out + err
    return process.returncode, " ".join((out + err).split())


@pytest.mark.parametrize(
    ("store", "engine", "code", "words"),
    [
        ("Sleeps", "model", 1, ["progress", "claim", "insert into lease", "unruly.py:"]),
        ("Sleeps", "contend", 1, ["progress", "claim", "insert into lease"]),
        ("Spins", "explore", 1, ["progress", "claim", "insert into lease"]),
        ("HoldsTheInterpreter", "faults", 1, ["progress", "claim", "insert into lease"]),
        ("Polls", "explore", 1, ["progress", "claim", "select count(*)"]),
        ("FloodsForEver", "model", 1, ["progress", "flood"]),
        ("Exits", "model", 2, ["exited", "claim", "insert into lease", "my last words"]),
        ("Crashes", "model", 2, ["SIGSEGV", "claim", "insert into lease"]),
        ("Leaks", "explore", 2, ["leaking", "claim", "insert into lease"]),
        ("Leaks", "model", 2, ["leaking", "claim", "insert into lease"]),
        ("Chatty", "model", 0, ["PASS"]),
    ],
)
def test_an_unruly_target_ends_in_a_finding_or_an_error(
    yard, server_url, store, engine, code, words
):
    before = databases(server_url)
    flags = ["--db", server_url, "--engine", engine, "--timeout", 2 if code == 1 else 10]
    status, text = finish(yard.start("check", f"{UNRULY}:{store}", *flags))
    assert status == code, text
    assert [word for word in words if word not in text] == [], text
    assert len(text) < 30_000
    yard.assert_clean()
    assert databases(server_url) == before


def start_busy(yard, db):
    (yard.cwd / "busy").unlink(missing_ok=True)
    process = yard.start("check", f"{UNRULY}:Signals", "--db", db, "--timeout", 900, "--json")
    wait_until((yard.cwd / "busy").exists)
    return process


@pytest.mark.parametrize(("number", "private"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_leaves_an_inconclusive_result_and_nothing_else(yard, server_url, number, private):
    before = databases(server_url)
    process = start_busy(yard, "postgres" if private else server_url)
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert finish(process)[0] == 3
    report = json.loads((yard.cwd / ".deadheat/report.json").read_text())
    assert report["verdict"] == "inconclusive"
    assert "interrupted" in report["reasons"][0]
    yard.assert_clean()
    assert databases(server_url) == before


def test_after_sigkill_children_end_and_the_next_run_clears_up(yard, server_url):
    before = databases(server_url)
    for db in ("postgres", server_url):
        killed = start_busy(yard, db)
        killed.kill()
        killed.wait()
        wait_until(lambda: not yard.processes())
    dead_databases, dead_folders = databases(server_url) - before, set(yard.temp.iterdir())
    assert dead_databases
    assert dead_folders

    live = start_busy(yard, server_url)
    assert not dead_databases & databases(server_url)
    assert not dead_folders & set(yard.temp.iterdir())
    live_databases, live_folders = databases(server_url), set(yard.temp.iterdir())
    neighbours = [
        yard.start("check", f"{UNRULY}:Tame", "--db", db, "--actors", 2, "--engine", "explore")
        for db in (server_url, server_url, "postgres")
    ]
    assert [finish(each)[0] for each in neighbours] == [0, 0, 0]
    assert live_databases <= databases(server_url)
    assert live_folders <= set(yard.temp.iterdir())
    live.terminate()
    assert finish(live)[0] == 3
    yard.assert_clean()
    assert databases(server_url) == before


def test_a_budget_that_runs_out_is_never_a_pass(yard, server_url):
    flags = ["--db", server_url, "--timeout", 900, "--budget", 1]
    status, text = finish(yard.start("check", f"{UNRULY}:Signals", *flags))
    assert (status, "budget" in text) == (3, True)
    yard.assert_clean()


def test_it_works_as_an_ordinary_user_from_a_path_with_spaces_and_accents(yard, postgres):
    shutil.copy(UNRULY, yard.cwd / "mon magasin é.py")
    check = ["check", "mon magasin é.py:Tame", "--actors", 2]
    if os.geteuid() != 0:
        process = yard.start(*check)
    else:
        # Root's Python may lie where nobody else can read. The user gets leave to read and no
        # more, which leaves every path that the harness takes for an ordinary user the same.
        nobody = pwd.getpwnam("nobody")
        as_nobody = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"]
        as_nobody += ["--clear-groups", "--inh-caps=+dac_read_search"]
        as_nobody += ["--ambient-caps=+dac_read_search"]
        assert subprocess.check_output([*as_nobody, "id", "-u"], text=True) == f"{nobody.pw_uid}\n"
        home = dict.fromkeys(("HOME", "HYPOTHESIS_STORAGE_DIRECTORY"), str(yard.cwd))
        command = [*as_nobody, sys.executable, "-m", "deadheat.harness"]
        process = yard.start(*check, command=command, env=home)
    status, text = finish(process)
    assert status == 0, text
    yard.assert_clean()


def test_help_imports_nothing_heavy():
    for command in ([], ["check"], ["load"], ["serve"], ["regressions"]):
        done = subprocess.run(
            [
                sys.executable,
                "-P",
                "-X",
                "importtime",
                "-m",
                "deadheat.harness",
                *command,
                "--help",
            ],
            capture_output=True,
            text=True,
            check=True,
        )
        imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"locust", "sqlalchemy", "hypothesis", "psycopg"}
