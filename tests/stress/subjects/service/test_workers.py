"""`deadheat race` on several workers gives what it gives on one, and leaves nothing behind."""

import json
import signal
import socket
import sys

import psycopg
import pytest
from leftovers import open_yard, wait_until
from paths import DEADHEAT, STORES

PROGRAM = f"exec {sys.executable} {STORES}/counter_service.py"
#: The command, with a first worker that leaves all pairs to the forked ones and waits for them.
LEFT_TO_FORKS = """
import os, sys
from deadheat.harness.cli import main
from deadheat.stress.subjects.service.forked_workers import ForkedWorkers, PairQueue
from deadheat.stress.subjects.service.worker import Worker

first, results, race = os.getpid(), PairQueue.results, Worker.race

def race_and_tell(worker, indexes):
    def told():
        for index in indexes:
            who = "the first" if os.getpid() == first else "a fork"
            names = " with ".join(call.name for call in worker._plan.pairs[index])
            print(f"{who} races {names}", file=sys.stderr, flush=True)
            yield index

    return race(worker, told())

Worker.race = race_and_tell
PairQueue.results = lambda queue, worker: () if os.getpid() == first else results(queue, worker)
ForkedWorkers.dismiss_unready = lambda forked: None
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def yard():
    with open_yard() as yard:
        yield yard
        yard.assert_clean()


@pytest.fixture
def start(yard, server_url):
    def start(
        ways="", *flags, paths=("add", "read"), setup="", to_forks=False, other=0, instances=1
    ):
        text = f'serve = "{PROGRAM} {ways}"\nsetup = "{PROGRAM} setup {setup}"\n'
        text += f"instances = {instances}\n"
        for path in paths:
            text += f'[[request]]\nname = "{path}"\nmethod = "POST"\npath = "/{path}"\n'
        (yard.cwd / "race.toml").write_text(text)
        command = [sys.executable, "-c", LEFT_TO_FORKS] if to_forks else DEADHEAT
        flags = ["--db", server_url, "--json", "--seed=1", "--workers=2", "--preemptions=1", *flags]
        return yard.start("race", "race.toml", *flags, command=command, env={"OTHER": str(other)})

    return start


def ended(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, json.loads(out or "{}"), err


def test_the_report_and_the_replay_files_do_not_depend_on_who_had_which_pair(start, yard):
    reports = []
    for workers in (1, 3):
        paths = ("add", "lose", "read")
        process = start("", f"--workers={workers}", paths=paths, to_forks=True, instances=2)
        code, report, err = ended(process)
        assert code == 1 and ("a fork races add with add" in err) == (workers > 1), err
        for run in report["runs"]:
            del run["seconds"]
        files = {each.name: each.read_text() for each in yard.cwd.glob(".deadheat/*.replay.json")}
        reports.append((report, files))
    assert reports[0] == reports[1] and len(reports[0][1]) == 2


def test_a_temporary_file_from_the_start_keeps_no_forked_worker_away(start):
    code, report, err = ended(start("start:temporary", to_forks=True))
    assert (code, len(report["runs"])) == (0, 3) and "a fork races add with add" in err
    assert any(note.startswith("read: POST /read answered 200") for note in report["notes"])


@pytest.mark.parametrize(
    ("ways", "flags", "told"),
    [
        ("start:file", (), "cache.txt"),
        ("request:file", (), "cache.txt"),
        ("request:temporary", (), "writes to"),
        ("start:folder", (), "lock"),
        ("start:port", (), "besides $PORT"),
        ("start:socket", (), "listens on @counter"),
        ("", ("--allow=cache.db",), "share what is allowed"),
    ],
)
def test_instances_that_could_see_each_other_are_not_started(start, ways, flags, told):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    code, _, err = ended(start(ways, *flags, to_forks=True, other=port))
    assert code == 0 and "One worker races all pairs" in err and told in err, err
    assert "a fork races" not in err


@pytest.mark.parametrize("to_forks", [False, True])
def test_a_file_that_only_a_race_writes_starts_it_all_again_on_one_worker(start, to_forks):
    code, report, err = ended(start("overlap:file", to_forks=to_forks))
    assert (code, len(report["runs"])) == (0, 3), err
    assert "Starting again with one worker, since the application writes to" in err


def test_a_service_that_cannot_run_twice_passes(start):
    code, _, err = ended(start("forked:exit", to_forks=True))
    assert code == 0 and err.count("the first races") == 3, err


def test_a_forked_worker_that_is_still_setting_up_is_not_waited_for(start):
    code, report, _ = ended(start("", "--timeout=600", setup="forked:hang"))
    assert (code, len(report["runs"])) == (0, 3)


@pytest.mark.parametrize("to_forks", [False, True])
def test_a_service_that_dies_in_a_race_is_reported(start, to_forks):
    code, _, err = ended(start("overlap:exit", to_forks=to_forks))
    assert code == 2 and "exited with status 3 during add: POST /add with add" in err, err


def test_a_forked_worker_is_guarded_too(start):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        port = outside.getsockname()[1]
        code, report, err = ended(start("overlap:connect", to_forks=True, other=port))
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()
    assert code == 3 and "a fork races" in err
    assert "A request needs something outside the run" in report["reasons"][0]


def test_a_budget_that_runs_out_is_no_pass(start):
    code, report, _ = ended(start("", "--budget=0.1", to_forks=True))
    assert code == 3 and "The budget ran out before add with add" in report["reasons"][0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_command_stops_its_forked_workers(start, yard, server_url, stop):
    process = start("overlap:hang", "--timeout=600", to_forks=True, instances=2)
    assert any("a fork races" in line for line in process.stderr)
    urls = {each.environ().get("DATABASE_URL", "") for each in yard.processes()}
    names = {url.rpartition("/")[2].partition("?")[0] for url in urls if "deadheat" in url}
    assert len(names) == 2
    process.send_signal(stop)
    assert process.wait(120) == (3 if stop == signal.SIGINT else -stop)
    wait_until(lambda: not yard.processes())
    if stop == signal.SIGINT:
        with psycopg.connect(server_url) as db:
            assert names.isdisjoint(
                name for (name,) in db.execute("select datname from pg_database")
            )
