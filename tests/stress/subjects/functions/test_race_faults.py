"""race(faults=True): cut connections and lost replies, with the function's own retry running."""

import sqlite3
import uuid

import psycopg
import pytest
import sqlalchemy
from racing import COUNTER, count, counter, increment, script, session

from deadheat.stress import Inconclusive, RaceFound, race

BROKEN = (psycopg.OperationalError, sqlite3.OperationalError)
ledger = script(*COUNTER, "create table receipt (id serial primary key, request text unique)")


def retried(attempt):
    def deposit(url):
        request = str(uuid.uuid4())
        try:
            return attempt(url, request)
        except BROKEN:
            return attempt(url, request)

    return deposit


def idempotent(url, request):
    with session(url) as run:
        run("begin")
        if run(
            "insert into receipt (request) values (%s) on conflict do nothing returning 1", request
        ):
            run("update counter set n = n + 1")
        run("commit")


def test_a_retry_after_a_lost_reply_deposits_twice(db):
    deposit = retried(lambda url, request: increment(url))
    with pytest.raises(RaceFound, match="a lost the reply to a commit") as caught:
        race(counter, deposit, faults=True, db=db)
    assert caught.value.repeated == (10, 10)
    assert "counter.n is 2; one after the other leaves 1" in str(caught.value)


def test_an_idempotent_retry_passes_although_it_draws_other_ids(db):
    covered = race(ledger, retried(idempotent), faults=True, db=db)
    assert covered.faults == 5 and "5 runs with a fault" in str(covered)


def test_a_function_that_raises_may_have_run_once_or_not_at_all(db):
    assert race(counter, increment, increment, faults=True, db=db).faults >= 8


def test_half_of_a_function_is_neither(db):
    torn = script("insert into receipt (request) values ('x')", "update counter set n = n + 1")
    with pytest.raises(RaceFound, match=r"(?s)a was cut off.*once or not at all"):
        race(ledger, torn, faults=True, db=db)


def test_a_swallowed_error_is_a_lost_write(db):
    def hopeful(url):
        try:
            increment(url)
        except BROKEN:
            return

    with pytest.raises(RaceFound, match="not that of running each call once"):
        race(counter, hopeful, faults=True, db=db)


def test_another_function_runs_between_the_fault_and_the_retry(server_url):
    def claim(url):
        try:
            return bool(script("update counter set n = 1 where n = 0 returning n")(url))
        except BROKEN:
            # Wrong if the other function has won meanwhile.
            script("update counter set n = 1")(url)
            return True

    with pytest.raises(RaceFound) as caught:
        race(counter, claim, claim, faults=True, db=server_url)
    assert caught.value.results == [True, True] and caught.value.schedule.startswith("abba")


def test_a_check_judges_in_place_of_the_serial_orders(db):
    options = {"faults": True, "db": db, "check": lambda url: count(url) <= 1}
    assert race(counter, increment, **options).faults
    with pytest.raises(RaceFound, match="The check returned False"):
        race(counter, retried(lambda url, request: increment(url)), **options)


def test_a_slip_in_the_retry_is_not_excused():
    def deposit(url):
        try:
            increment(url)
        except BROKEN:
            try_again(url)  # noqa: F821

    with pytest.raises(RaceFound, match="NameError"):
        race(counter, deposit, faults=True, db="sqlite")


def test_a_pool_recovers_between_faults(server_url):
    engines = {}

    def deposit(url):
        if url not in engines:
            engines[url] = sqlalchemy.create_engine(url.replace("://", "+psycopg://"))
        with engines[url].begin() as db:
            db.exec_driver_sql("update counter set n = n + 1")

    assert race(counter, deposit, faults=True, db=server_url).faults == 4
    for engine in engines.values():
        engine.dispose()


def test_a_connection_that_stays_dead_is_no_pass(server_url):
    kept = {}

    def deposit(url):
        kept[url] = kept.get(url) or psycopg.connect(url, autocommit=True)
        kept[url].execute("update counter set n = n + 1")

    def reconnect():
        while kept:
            kept.popitem()[1].close()

    with pytest.raises(Inconclusive, match="reconnect in reset="):
        race(counter, deposit, faults=True, db=server_url)
    assert race(counter, deposit, faults=True, db=server_url, reset=reconnect).faults == 3
    reconnect()


def test_a_check_on_the_connection_that_was_cut_is_no_finding(server_url):
    kept = []

    def setup(url):
        counter(url)
        kept.append(psycopg.connect(url, autocommit=True))

    def add(url):
        kept[0].execute("update counter set n = n + 1")

    with pytest.raises(Inconclusive, match="Let the check open its own"):
        race(setup, add, check=lambda: kept[0].execute("select"), faults=True, db=server_url)
