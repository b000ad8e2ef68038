"""`check`, `regressions`, `replay` and `load` on MySQL, and its private server."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from leftovers import open_yard, wait_until
from msgspec.structs import astuple
from racing import script, session

from deadheat.reference.regressions import CATALOGUE

ONLY_ON_MYSQL = ["ids-ignore-case", "repeatable-read-lost-update", "claim-gap-lock-deadlock"]
LEASES = """
from urllib.parse import urlsplit
import pymysql

class Leases:
    engine = "InnoDB"

    def __init__(self, url):
        at = urlsplit(url)
        self.db = pymysql.connect(
            host=at.hostname, port=at.port, user=at.username, password=at.password,
            database=at.path[1:], autocommit=True, ssl_disabled=True,
        ).cursor()

    def setup(self):
        self.db.execute(f"create table lease (id varbinary(99) primary key) engine = {self.engine}")

    def claim(self, message, handle):
        return self.db.execute("insert ignore into lease values (%s)", [message]) == 1

class InMemory(Leases):
    engine = "MEMORY"

class Declared(Leases):
    databases = ["mariadb"]
"""


def test_the_reference_passes(deadheat, db):
    """The whole check takes two minutes, so the engines that race get some of the scenarios."""
    flags = ["--db", db, "--seed=1", "--json", "--waive=concurrent-setup"]
    assert deadheat("check", *flags, "--engine=model").code == 0
    done = deadheat("check", *flags, "--actors=2", "--scenario=h2, expired", "--preemptions=1")
    assert done.code == 0, done.out
    runs = {run["engine"]: run for run in done.json["runs"] if run["contract"] == "claims"}
    assert runs["explore"]["schedules"] and runs["explore"]["database"] == "mysql"
    assert runs["contend"]["overlapped"]
    done = deadheat("check", *flags, "--engine=faults", "--scenario=h1, expired, retried")
    assert done.code == 0 and done.json["runs"][0]["schedules"], done.out


def test_its_own_regressions_are_caught_and_replayed(deadheat, db):
    done = deadheat("regressions", *ONLY_ON_MYSQL, "--db", db, "--seed=1", "--json")
    assert done.code == 0, done.out
    findings = {each["where"].partition(":")[0]: each for each in done.json["findings"]}
    assert {name: each["invariant"] for name, each in findings.items()} == {
        name: CATALOGUE[name].breaks for name in ONLY_ON_MYSQL
    }
    deadlock = findings["claim-gap-lock-deadlock"]
    assert "cause: gap lock" in deadlock["cause"]
    assert "cause: lost update" in findings["repeatable-read-lost-update"]["cause"]
    assert deadheat("replay", deadlock["replay"], "--db", db).code == 1
    # The file says which database it was found on, though the reference does not need that one.
    again = deadheat("replay", deadlock["replay"], "reference", "--json")
    assert (again.code, again.json["runs"][0]["database"]) == (0, "mysql")


def test_a_regression_of_another_database_is_refused(deadheat):
    done = deadheat("regressions", "append-burns-slot", "--db", "mysql")
    assert done.code == 2 and "does not run on that database" in done.err


def test_a_store_is_checked_there_if_it_says_so_or_if_asked(deadheat, mysql, tmp_path):
    (tmp_path / "store.py").write_text(LEASES)
    flags = ["--engine=faults", "--actors=2", "--seed=1", "--json"]
    done = deadheat("check", "store.py:Declared", *flags, "--server-crashes=1")
    assert (done.code, {run["database"] for run in done.json["runs"]}) == (0, {"mysql"})
    assert "1 crash" in done.json["runs"][-1]["covered"]
    done = deadheat("check", "store.py:InMemory", "--db=mysql", *flags, "--server-crashes=1")
    assert done.violated == {"one-winner"}


def test_load_reports_lock_waits(deadheat, db):
    flags = ["--db", db, "--claimers=8", "--duration=1", "--warmup=0", "--json"]
    done = deadheat("load", "--workload=hot-chat", *flags)
    assert done.code == 0, done.out + done.err
    [step] = done.json["load"]
    assert (step["database"], step["concurrency"]) == ("mysql", "greenlets")
    assert "innodb_flush_log_at_trx_commit=0" in step["durability"]
    assert step["lock_waits"]["samples"] > 0


def test_the_monitor_counts_only_its_own_databases_waits(mysql_server):
    with mysql_server.scratch() as ours, mysql_server.scratch() as other:
        monitors = [mysql_server.monitor(each) for each in (ours, other)]
        script("create table t (n int)", "insert into t values (1)")(ours.url)
        with ThreadPoolExecutor() as threads, session(ours.url) as run:
            for sql in ("begin", "update t set n = 2", "do get_lock(database(), 0)"):
                run(sql)
            for sql in ("update t set n = 3", "do get_lock(database(), 60)"):
                threads.submit(script(sql), ours.url)

            def most_waiting():
                for monitor in monitors:
                    monitor.sample()
                return [astuple(monitor.lock_waits())[-1] for monitor in monitors]

            wait_until(lambda: most_waiting() == [2, 0], 20)
        assert 0 < monitors[0].free_connections() < 300
        for monitor in monitors:
            monitor.close()


def test_the_server_listens_only_on_loopback_and_dies_with_its_run(mysql):
    code = (
        "from deadheat.targets.database_kinds import open_databases\n"
        "with open_databases('mysql') as it: print(it.private.port, flush=True); input()"
    )
    with open_yard() as yard:
        run = yard.start(command=[sys.executable, "-c", code], stdin=subprocess.PIPE)
        port = int(run.stdout.readline() or run.stderr.read())
        family = psutil.Process(run.pid).children(recursive=True)
        sockets = [each for process in family for each in process.net_connections("all")]
        assert {each.laddr for each in sockets} == {("127.0.0.1", port)}
        run.send_signal(signal.SIGKILL)
        wait_until(lambda: not yard.processes(), 20)


@pytest.mark.parametrize(
    ("lacks", "words"), [("server", "apt install mariadb-server"), ("driver", "deadheat[mysql]")]
)
def test_what_is_missing_is_named_and_other_databases_do_without(deadheat, tmp_path, lacks, words):
    if lacks == "driver":
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pymysql'] = None")
    env = os.environ | {"DEADHEAT_MYSQL_BIN": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    done = deadheat("check", "--db", "mysql", env=env)
    assert (done.code, words in done.err, "Traceback" in done.err) == (2, True, False), done.err
    assert deadheat("regressions", "release-by-anyone", env=env).code == 0
