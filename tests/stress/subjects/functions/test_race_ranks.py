"""The search goes on after a finding, reports the worst first, and lets a clean refusal off."""

import json
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg
import pytest
from racing import COUNTER, count, counter, increment, read_then_write, script, session

from deadheat.stress import RaceFound, race

SHOP = script(
    *COUNTER,
    "create table visitor (name text primary key)",
    "create table purchase (item text)",
    "create table basket as select 1 as open",
)


def found(*arguments, **options):
    with pytest.raises(RaceFound) as caught:
        race(*arguments, **options)
    return caught.value


def checkout(url):
    with session(url) as run:
        if not run("select name from visitor"):
            run("insert into visitor values ('ann')")
        read_then_write(url)
        if run("select 1 from basket where open = 1"):
            run("insert into purchase values ('book')")
            run("update basket set open = 0")


def test_a_leaked_error_and_a_lost_count_do_not_hide_a_double_order(db):
    failure = found(SHOP, checkout, checkout, db=db, preemptions=1)
    ranked = [(each.rank, each.harms) for each in failure.findings]
    assert ranked[:2] == [(1, ["purchase"]), (1, ["counter.n"])]
    assert [(rank, "insert into visitor" in harms[0]) for rank, harms in ranked[2:]] == [(3, True)]
    assert failure.finding is failure.findings[0] and str(failure).count("FAIL race") == 3
    folder = Path(failure.replay).parent
    assert len(json.loads((folder / "report.json").read_text())["findings"]) == 3
    assert (folder / "junit.xml").read_text().count("FAIL race") == 3
    again = found(SHOP, checkout, checkout, db=db, replay=failure.findings[1].replay)
    assert [each.harms for each in again.findings] == [["counter.n"]]


@pytest.mark.parametrize(
    ("write", "more", "named"),
    [
        ("insert into seat (id{}) values (2{})", (", note", ", 'x'"), "insert into seat …"),
        (
            "update seat set {}free = free - 1 where id = 1 returning id{}",
            ("note = 'x', ", ", note"),
            "update seat set … where id = ? returning …",
        ),
    ],
)
def test_a_crash_has_the_same_harm_once_its_statement_has_another_column(db, write, more, named):
    seats = script(
        "create table seat (id int primary key, free int check (free >= 0), note text)",
        "insert into seat (id, free) values (1, 1)",
    )

    def harms(sql):
        def book(url):
            with session(url) as run:
                if run("select count(*), sum(free) from seat") == [(1, 1)]:
                    run(sql)

        return found(seats, book, book, db=db, preemptions=1).finding.harms

    [harm] = harms(write.format("", ""))
    assert harm.endswith(f" in {named}") and harms(write.format(*more)) == [harm]


def test_two_winners_rank_second_and_a_read_of_half_a_call_last():
    def claim(url):
        won = count(url) == 0
        script("update counter set n = 1")(url)
        return won

    assert found(counter, claim, claim, db="sqlite").finding.rank == 2
    twice = script(*["update counter set n = n + 1"] * 2)
    assert found(counter, twice, count, db="sqlite").finding.rank == 4


def editing(refuse):
    def edit(url):
        with session(url) as run:
            ((seen,),) = run("select n from counter")
            if run("update counter set n = n + 1 where n = %s returning n", seen):
                return httpx.Response(200, text="saved")
            return refuse(run)

    return [edit] * 2


@pytest.mark.parametrize("status", [409, 503])
def test_an_optimistic_lock_may_refuse(db, status):
    covered = race(SHOP, editing(lambda run: httpx.Response(status, text="changed")), db=db)
    assert covered.exhaustive and "A clean refusal" in str(covered)


@pytest.mark.parametrize(
    ("refuse", "rank"),
    [
        (lambda run: httpx.Response(500), 3),
        (lambda run: httpx.Response(200, text="saved"), 1),
        (lambda run: run("insert into purchase values ('fee')") or httpx.Response(409), 1),
        (lambda run: run("update counter set n = n + 1") or httpx.Response(409), 2),
    ],
    ids=["a crash", "a false success", "a write", "its whole effect"],
)
def test_what_is_no_clean_refusal(refuse, rank):
    assert found(SHOP, editing(refuse), db="sqlite").finding.rank == rank


def test_the_loser_may_be_refused_in_other_words_and_be_counted_as_usual():
    def join(url):
        increment(url)
        with session(url) as run:
            if run("select name from visitor"):
                return httpx.Response(403, text="taken")
            with suppress(sqlite3.IntegrityError):
                run("insert into visitor values ('ann')")
                return httpx.Response(201)
            return httpx.Response(400, text="could not be saved")

    assert "A clean refusal" in str(race(SHOP, join, join, db="sqlite"))


def test_a_refusal_that_a_serial_order_gives_is_compared_as_usual():
    def wrong_password(url):
        read_then_write(url)
        return httpx.Response(401)

    assert found(counter, wrong_password, wrong_password, db="sqlite").finding.rank == 1


def impatient(before, on_timeout):
    def bump(url):
        with session(url) as run:
            run("set lock_timeout = 1")
            run(before)
            try:
                run("select pg_advisory_lock(1)")
            except psycopg.errors.LockNotAvailable as error:
                return on_timeout(run, error)
            # So long that the other's timeout is sure to run out.
            time.sleep(0.01)
            run("update counter set n = n + 1")
            return "done"

    return [bump] * 2


def give_up(run, error):
    raise error


def write_and_give_up(run, error):
    run("insert into purchase values ('fee')")
    raise error


@pytest.mark.parametrize(
    ("before", "on_timeout"),
    [
        ("show jit", write_and_give_up),
        ("insert into purchase values ('fee')", give_up),
        ("show jit", lambda run, error: "done"),
    ],
    ids=["writes and raises", "had written", "claims success"],
)
def test_a_lock_timeout_excuses_no_wrong_rows(server_url, before, on_timeout):
    calls = impatient(before, on_timeout)
    assert found(SHOP, calls, db=server_url, preemptions=1).finding.rank == 1


def test_nor_does_it_under_a_check(server_url):
    def check(url, results):
        return script("select item from purchase")(url) == []

    calls = impatient("show jit", write_and_give_up)
    assert "The check" in str(found(SHOP, calls, check=check, db=server_url, preemptions=1))


def test_orders_that_a_lock_in_the_client_decides_are_sampled(db):
    lock = threading.Lock()

    def guarded(url):
        with lock:
            read_then_write(url)

    covered = race(counter, guarded, guarded, db=db)
    assert covered.bursts == 200 and "all" not in covered.reach and not covered.exhaustive
    assert "waited outside the database" in str(covered)


def test_sql_that_a_function_leaves_to_a_timer_is_raced(server_url):
    timers = []

    def call(url):
        count(url)
        timers.append(threading.Timer(0.03, read_then_write, [url]))
        timers[-1].start()

    failure = found(counter, call, call, db=server_url, preemptions=1)
    assert failure.finding.harms == ["counter.n"]
    for timer in timers:
        timer.join()
