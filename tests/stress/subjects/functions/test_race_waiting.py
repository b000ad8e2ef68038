"""Waiting is legal: for a function that has not started, for rows, or until a timeout."""

import threading
import time
from contextlib import suppress

import psycopg
import pytest
from racing import count, counter, increment, read_then_write, script, session

from deadheat.stress import Inconclusive, RaceFound, race


def test_a_listener_with_no_check_is_compared_with_the_orders_that_can_be(server_url):
    def listen(url):
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("listen news")
            while db.execute("select n from counter").fetchone() == (0,):
                list(db.notifies(timeout=30, stop_after=1))

    tell = script("begin", "update counter set n = 1", "notify news", "commit")
    assert race(counter, listen, tell, db=server_url, preemptions=1).schedules > 1


def test_a_function_may_wait_in_python_or_poll_for_one_that_has_not_started(db):
    ready = threading.Event()

    def waits(url):
        ready.wait(30)
        increment(url)

    def polls(url):
        while not count(url):
            pass

    def signals(url):
        increment(url)
        ready.set()

    for function in (waits, polls):
        assert race(counter, function, signals, reset=ready.clear, timeout=2, preemptions=1, db=db)


def test_functions_that_wait_for_each_other_need_a_check():
    def meet(url):
        increment(url)
        while count(url) < 2:
            pass

    with pytest.raises(Inconclusive, match="wait for each other"):
        race(counter, meet, meet, db="sqlite", timeout=2)
    assert race(counter, meet, meet, check=lambda url: count(url) == 2, db="sqlite")


def test_a_slow_function_is_waited_for():
    def slow(url):
        count(url)
        time.sleep(0.6)
        increment(url)

    assert race(counter, slow, count, db="sqlite").exhaustive


@pytest.mark.parametrize("autocommit", [False, True])
def test_copy_may_be_fed_from_another_connection(server_url, autocommit):
    def duplicate(url):
        with (
            psycopg.connect(url, autocommit=True) as source,
            psycopg.connect(url, autocommit=autocommit) as target,
            target.cursor().copy("copy twin from stdin") as into,
            source.cursor().copy("copy counter to stdout") as out,
        ):
            for block in out:
                into.write(block)

    setup = script("create table counter as select 1 as n", "create table twin (n int)")
    assert race(setup, duplicate, duplicate, db=server_url, preemptions=1).schedules > 2


def impatient(on_timeout):
    def bump(url):
        with session(url) as run:
            run("set lock_timeout = 1")
            try:
                run("select pg_advisory_lock(1)")
            except psycopg.errors.LockNotAvailable as error:
                return on_timeout(url, error)
            # So long that the other's timeout is sure to run out.
            time.sleep(0.02)
            read_then_write(url)

    return [bump] * 2


def raises(url, error):
    raise error


@pytest.mark.parametrize("on_timeout", [raises, lambda url, error: "busy"])
def test_a_lock_timeout_that_our_delay_sets_off_is_not_blamed(server_url, on_timeout):
    covered = race(counter, impatient(on_timeout), db=server_url, preemptions=1)
    assert "A timeout on a lock" in str(covered)


def test_going_on_without_the_lock_is(server_url):
    with pytest.raises(RaceFound):
        race(counter, impatient(lambda url, _: read_then_write(url)), db=server_url)


def test_a_wait_that_only_its_timeout_can_end_is_no_hang(server_url):
    waits = iter([2500])

    def in_its_own_way(url):
        with psycopg.connect(url) as first, session(url) as run:
            first.execute("select pg_advisory_xact_lock(hashtext(%s))", [url])
            run(f"set lock_timeout = {next(waits, 5)}")
            with suppress(psycopg.errors.LockNotAvailable):
                run("select pg_advisory_lock(hashtext(%s))", url)

    assert race(counter, in_its_own_way, count, check=lambda: True, db=server_url)


def test_a_search_with_no_preemptions_proves_nothing():
    long = script(*["update counter set n = n + 1"] * 60)
    with pytest.raises(Inconclusive, match="no two were interleaved"):
        race(counter, [long] * 3, db="sqlite", preemptions=0)
