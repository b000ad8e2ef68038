"""Bad input, and runs that do not reach their end."""

import json
import signal

import psycopg
import pytest

from deadheat.harness.cli import main


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--claimers 0", "'0' is not a whole number"),
        ("--claimers=4,-1", "'-1' is not a whole number"),
        ("--claimers 1,,4", "'' is not a whole number"),
        ("--duration 0", "not a positive number of seconds"),
        ("--duration -3", "not a positive number of seconds"),
        ("--duration nan", "not a positive number of seconds"),
        ("--processes 0", "not a whole number"),
        ("--rate 0", "not a positive number"),
        ("--max-p99 inf", "not a positive number"),
        ("--workload stampede", "is not one of"),
        ("--master-host 127.0.0.1", "Add --worker"),
        ("--master-bind-host 127.0.0.1", "Add --expect-workers"),
        ("--worker --expect-workers 2", "no master"),
    ],
)
def test_bad_arguments(args, cause, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(["load", *args.split()]) == 2
    assert cause in capsys.readouterr().err


def test_churn_needs_release_or_advance(load, store):
    done = load(store("Lite"), "--workload", "churn")
    assert done.code == 2 and "needs release" in done.err


def test_too_many_claimers_keeps_the_finished_steps(load, store, server_url):
    done = load(store("Leases"), "--db", server_url, "--claimers", "2,900", "--json")
    assert done.code == 2
    assert "900 claimers need a connection each" in done.err and "max_connections" in done.err
    assert done.json["verdict"] == "inconclusive"
    assert [step["claimers"] for step in done.json["load"]] == [2]


def test_a_dead_worker_is_inconclusive(load, store, server_url):
    done = load(store("ThirdExits"), "--db", server_url, "--claimers", "2,3,4", "--json")
    assert (done.code, done.json["findings"]) == (3, [])
    assert "Worker 1 exited with status 9" in done.json["reasons"][0]
    assert [step["claimers"] for step in done.json["load"]] == [2]


def test_an_operation_that_never_ends_breaks_progress(background, store):
    options = ["--claimers", 3, "--timeout", 2, "--json"]
    process = background.start("load", store("ThirdHangs"), *options)
    result = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert [finding["invariant"] for finding in result["findings"]] == ["progress"]
    assert not background.survivors()


def test_an_interrupt_keeps_the_finished_steps_and_leaves_nothing(background, store, server_url):
    def databases():
        with psycopg.connect(server_url) as db:
            return set(db.execute("select datname from pg_database"))

    before = databases()
    options = ["--db", server_url, "--claimers", "2,3", "--repeats", 99, "--duration", 0.3]
    process = background.start("load", store("Slow"), *options, "--isolate", "--json")
    background.await_line(process, "3 claimers: measuring")
    process.terminate()
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["verdict"]) == (3, "inconclusive")
    assert result["load"][0]["claimers"] == 2
    assert not background.survivors() and not list(background.temporary.iterdir())
    assert databases() <= before


def test_children_end_by_themselves_after_a_kill(background, store, until):
    options = ["--claimers", 2, "--processes", 2, "--duration", 100, "--rate", 20, "--warmup", 0]
    process = background.start("load", store("Lite"), *options)
    background.await_line(process, "measuring")
    family = background.survivors()
    listening = [c for each in family for c in each.net_connections() if c.status == "LISTEN"]
    assert len(family) >= 6 and [each.laddr.ip for each in listening] == ["127.0.0.1"]
    process.kill()
    until(lambda: not background.survivors())
