"""How race() is called, and how it ends."""

import asyncio
import itertools
import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from sqlite3 import connect

import aiosqlite
import asyncpg
import psycopg
import pytest
from paths import ROOT
from racing import count, counter, increment, read_then_write, script, session

from deadheat.models.errors import UsageError
from deadheat.stress import Inconclusive, RaceFound, race


def test_a_lost_update_fails_with_its_lanes_and_can_be_pinned(db):
    with pytest.raises(AssertionError) as caught:
        race(counter, read_then_write, read_then_write, db=db)
    found, text = caught.value, str(caught.value)
    assert found.repeated == (10, 10)
    for part in (
        "a: read_then_write",
        "select n from counter",
        "racing.py:",
        "n at 1 instead of 2",
    ):
        assert part in text
    assert f'schedule="{found.schedule}"' in text
    assert pickle.loads(pickle.dumps(found)).schedule == found.schedule
    with pytest.raises(RaceFound, match="the pinned schedule"):
        race(counter, read_then_write, read_then_write, db=db, schedule=found.schedule)


def test_a_finding_names_the_fields_and_columns_that_differ():
    setup = script(
        "create table account (id int, note text, balance int)",
        f"insert into account values (7, '{'x' * 500}', 0)",
    )

    def deposit(url):
        with session(url) as run:
            ((balance,),) = run("select balance from account")
            run("update account set balance = %s", balance + 10)
        return {"padding": "x" * 500, "account": {"balance": balance + 10}}

    with pytest.raises(RaceFound) as caught:
        race(setup, deposit, deposit, db="sqlite")
    assert str(caught.value).splitlines()[2:5] == [
        "  account.balance is 10 where id = 7; one after the other leaves 20",
        "  result of b.account.balance is 10; one after the other gives 20",
        "",
    ]


def test_a_pinned_schedule_that_passes_is_followed_by_the_search():
    with pytest.raises(RaceFound, match=r"schedule \d"):
        race(counter, read_then_write, read_then_write, db="sqlite", schedule="aabb")


def test_a_pass_says_what_it_covered(db):
    covered = race(counter, [increment] * 3, db=db)
    assert covered.exhaustive and covered.schedules >= 6 and covered.generated == ()
    assert "all there are" in str(covered)


def asserts(url):
    assert count(url) == 2


@pytest.mark.parametrize(
    "check",
    [
        asserts,
        lambda url: count(url) == 2,
        lambda url, results: results == [None, None] and count(url) == 2,
        lambda results, url: results == [None, None] and count(url) == 2,
        lambda url, *, results: results == [None, None] and count(url) == 2,
        lambda url, want=2: count(url) == want or pytest.fail("lost"),
    ],
)
def test_a_check_decides(check):
    def fixed(url):
        increment(url)

    assert race(counter, fixed, fixed, check=check, db="sqlite").exhaustive
    with pytest.raises(RaceFound, match="The check"):
        race(counter, read_then_write, read_then_write, check=check, db="sqlite")


def test_the_reason_is_not_wrapped_so_that_a_test_can_match_it():
    reason = " ".join(["an update was lost"] * 20)

    def check(url):
        assert count(url) == 2, reason

    with pytest.raises(RaceFound, match=reason) as caught:
        race(counter, read_then_write, read_then_write, check=check, db="sqlite")
    assert str(caught.value).startswith("FAIL race  (sqlite, schedule 3, 1 preemption)\nThe check")


def test_a_check_that_fails_in_a_serial_order_names_that_order():
    double = script("update counter set n = n * 2")
    with pytest.raises(RaceFound, match=r"(?s)a serial order.*That took no race") as caught:
        race(counter, increment, double, check=lambda url: count(url) == 2, db="sqlite")
    assert caught.value.schedule == "ba"


def test_closures_keep_their_side_effects_and_their_results():
    seen, lock = [], threading.Lock()

    def look(url):
        seen.append(count(url))
        increment(url)
        return lock

    with pytest.raises(RaceFound) as caught:
        race(
            counter, look, look, check=lambda: sorted(seen) == [0, 1], reset=seen.clear, db="sqlite"
        )
    assert caught.value.results == [lock, lock] and seen == [0, 0]


def test_an_error_that_only_a_race_brings_is_a_finding_unless_the_check_takes_it(db):
    setup = script("create table seat (id int primary key)")

    def book(url):
        with session(url) as run:
            if run("select * from seat"):
                raise ValueError("taken")
            run("insert into seat values (1)")

    for check in (None, lambda url: True):
        with pytest.raises(RaceFound, match=r"raised (IntegrityError|UniqueViolation)"):
            race(setup, book, book, check=check, db=db)
    assert race(setup, book, book, check=lambda results: results.count(None) == 1, db=db)


def test_async_functions_on_postgres_from_inside_a_running_loop(server_url):
    async def run(*statements, url):
        connection = await asyncpg.connect(url)
        try:
            return [await connection.fetchval(sql) for sql in statements][-1]
        finally:
            await connection.close()

    async def setup(url):
        await run("create table counter as select 0 as n", url=url)

    async def bump(url):
        await run(
            f"update counter set n = {await run('select n from counter', url=url)} + 1", url=url
        )

    async def check(url):
        assert await run("select n from counter", url=url) == 2

    async def main():
        race(setup, bump, bump, check=check, db=server_url)

    with pytest.raises(RaceFound, match="assert 1 == 2"):
        asyncio.run(main())


def test_aiosqlite_races_a_function_that_imported_connect_by_name():
    async def bump(url):
        async with aiosqlite.connect(url.removeprefix("sqlite:///")) as db:
            ((n,),) = await db.execute_fetchall("select n from counter")
            await db.execute("update counter set n = ?", [n + 1])
            await db.commit()

    def plain(url):
        with connect(url.removeprefix("sqlite:///")) as db:
            db.execute("update counter set n = n + 1")
        db.close()

    with pytest.raises(RaceFound, match="one after the other"):
        race(counter, bump, plain, db="sqlite")
    assert connect.__module__ == "_sqlite3"


def test_a_deadlock_names_its_cycle(server_url):
    def both(first, second, url):
        with psycopg.connect(url) as db:
            for row in (first, second):
                db.execute("update t set n = n + 1 where id = %s", [row])

    setup = script("create table t (id int, n int)", "insert into t values (1, 0), (2, 0)")
    with pytest.raises(RaceFound, match=r"Deadlock: \w waits for \w, \w waits for") as caught:
        race(setup, partial(both, 1, 2), partial(both, 2, 1), db=server_url)
    assert "a: both(1, 2)" in str(caught.value)


def test_a_loop_that_a_race_makes_endless_is_a_finding_and_its_thread_ends():
    def wait_for_both(url):
        with session(url) as run:
            ((n,),) = run("select n from counter")
            run("update counter set n = %s", n + 1)
            while run("select n from counter") != [(2,)]:
                pass

    with pytest.raises(RaceFound, match="never ended") as caught:
        race(counter, wait_for_both, wait_for_both, check=lambda: True, db="sqlite", timeout=1.5)
    assert "a serial order" not in str(caught.value)
    for thread in threading.enumerate():
        if thread.name.startswith("race "):
            thread.join(20)
            assert not thread.is_alive()


def test_a_function_that_blocks_in_python_is_a_finding(db):
    never = threading.Event()

    def blocks(url):
        increment(url)
        never.wait()

    with pytest.raises(RaceFound, match=r"a never ended.*test_race_verdicts.py:\d+"):
        race(counter, blocks, increment, db=db, timeout=1)
    never.set()


def test_a_function_that_sends_no_sql_is_inconclusive():
    with pytest.raises(Inconclusive, match="None of the SQL of function b"):
        race(counter, increment, lambda url: None, db="sqlite")
    assert not issubclass(Inconclusive, AssertionError)


def test_a_cut_or_erratic_search_is_inconclusive():
    with pytest.raises(Inconclusive, match="budget"):
        race(counter, increment, increment, db="sqlite", budget=1e-6)
    calls = itertools.count()

    def erratic(url):
        name = "x" * next(calls)
        script(f"select n as n{name} from counter", "update counter set n = 1")(url)

    with pytest.raises(Inconclusive, match="acts differently"):
        race(counter, erratic, erratic, check=lambda: True, db="sqlite")


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((counter, increment), {}, "pass it twice"),
        ((counter, increment, 3), {}, "Function 2 is a int"),
        ((counter, increment, lambda: 0), {}, "calls it as f.url."),
        ((script("create tabel"), increment, increment), {}, "setup raised OperationalError"),
        ((None, increment, increment), {}, "nobody to race.*no such table"),
        ((counter, increment, increment), {"db": "oracle://u:hunter2@h/d"}, r"u:\*\*\*@"),
        ((counter, increment, increment), {"schedule": "abc"}, "letters a, b"),
        ((counter, increment, increment), {"preemptions": -1}, "whole number"),
        ((counter, increment, increment), {"check": lambda a, b, c: 0}, "check takes"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, words):
    with pytest.raises(UsageError, match=words):
        race(*arguments, **{"db": "sqlite", **options})


def test_one_private_server_serves_a_process_and_goes_with_it(postgres):
    program = """
import os, sys, psycopg
import deadheat.stress
assert not [name for name in sys.modules if name.startswith("deadheat.stress.")]
from deadheat.stress import race
from racing import counter, increment, script

def setup(url):
    counter(url)
    print(script("show data_directory")(url)[0][0])

for _ in range(2):
    race(setup, increment, increment)
assert os.environ["PGSSLMODE"] == "require"
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests/support"), "PGSSLMODE": "require"}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    first, second = done.stdout.split()
    assert first == second and not os.path.exists(first)  # noqa: PTH110
