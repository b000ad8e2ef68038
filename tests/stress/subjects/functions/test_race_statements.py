"""A statement is stepped as what the server shows it to be, whatever its text suggests."""

from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import pytest
from racing import script, session

from deadheat.stress import Inconclusive, RaceFound, race

SEATS = "create table seat (who text)"
TAKE = "if not exists (select from seat) then insert into seat values ('me'); end if;"


@pytest.fixture(params=["simple", "extended"])
def send(request):
    """Makes a function that sends one statement in autocommit, by that protocol."""

    def making(sql):
        def simple(url):
            with closing(psycopg2.connect(url)) as db, db.cursor() as cursor:
                db.autocommit = True
                cursor.execute(sql)

        def extended(url):
            with psycopg.connect(url, autocommit=True) as db:
                db.execute(sql, binary=True)

        return simple if request.param == "simple" else extended

    return making


def function(signature, body):
    return f"create function {signature} language plpgsql as $$ begin {body} end $$"


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        ((), "create schema if not exists tenant"),
        ((SEATS,), "create index if not exists by_who on seat (who)"),
        ((function("max(n bool) returns int", f"{TAKE} return 0;"), SEATS), "select max(true)"),
        (
            (
                SEATS,
                function("f() returns int", f"{TAKE} return 0;"),
                "create view v as select f()",
            ),
            "select * from v",
        ),
        (
            (
                *(SEATS, function("f(int, int) returns int", f"{TAKE} return 0;")),
                "create operator <+> (leftarg = int, rightarg = int, function = f)",
            ),
            "select 1 <+> 2",
        ),
        (
            (SEATS,),
            "with new as (insert into seat select 'me' where not exists (select from seat))"
            " select count(*) from pg_type",
        ),
        (
            (SEATS, function("take() returns int", f"{TAKE} return 0;")),
            "select take() from pg_type limit 1",
        ),
        ((SEATS,), f"do $$ begin commit; {TAKE} end $$"),
    ],
)
def test_a_race_inside_one_autocommit_statement_is_found(server_url, send, setup, sql):
    with pytest.raises(RaceFound):
        race(script(*setup, "select"), send(sql), send(sql), db=server_url)


def test_a_query_with_definitions_in_it_is_still_cut_into_statements(server_url):
    helper = "create or replace function pg_temp.f() returns int begin atomic select 1; end"
    take = script(f"{helper}; insert into seat select 'me' where not exists (select from seat)")
    with pytest.raises(RaceFound, match="seat"):
        race(script(SEATS), take, take, db=server_url)


def test_a_lookup_of_a_type_is_a_step_once_the_functions_make_types(server_url):
    def ensure(url):
        with session(url) as run:
            if not run("select oid from pg_catalog.pg_type where typname = 'mood'"):
                run("create type mood as enum ('up')")

    def look_twice(url):
        with session(url) as run:
            return len(
                {run("select count(*) from pg_type where typname = 'mood'")[0] for _ in "12"}
            )

    with pytest.raises(RaceFound, match="pg_type"):
        race(None, ensure, ensure, db=server_url)
    with pytest.raises(RaceFound, match="result of b is 2;"):
        race(None, ensure, look_twice, db=server_url)


def test_a_drivers_own_lookups_and_resets_are_no_steps(server_url):
    pools = {}

    async def moody(url):
        if url not in pools:
            pools[url] = await asyncpg.create_pool(url, min_size=3, max_size=3)
        await pools[url].execute("insert into t values ($1)", ["up"])

    setup = script("create type mood as enum ('up')", "create table t (moods mood[])")
    covered = race(setup, moody, moody, db=server_url)
    assert (covered.exhaustive, covered.schedules) == (True, 6)


def test_a_reset_that_frees_a_lock_is_a_step(server_url):
    def try_lock(url):
        with session(url) as run:
            ((mine,),) = run("select pg_try_advisory_lock(1)")
            run("discard all")
            return mine

    def both_got_it(results):
        seen.add(tuple(results))

    seen = set()
    covered = race(None, try_lock, try_lock, check=both_got_it, db=server_url, preemptions=9)
    assert (covered.schedules, seen) == (12, {(True, True), (True, False), (False, True)})


def test_what_commits_as_it_runs_is_run_once_and_never_called_proved(server_url, send):
    setup = script(SEATS, "create table calls (n int)")
    sql = f"do $$ begin insert into calls values (1); {TAKE} commit; end $$"
    twice = script("select count(*) = 2 from calls")
    with pytest.raises(Inconclusive, match="commits as it runs"):
        race(setup, send(sql), send(sql), check=lambda url: twice(url)[0][0], db=server_url)
    covered = race(setup, send("vacuum seat"), send("vacuum calls"), db=server_url)
    assert not covered.exhaustive
    assert "`vacuum seat` commits as it runs" in str(covered)


def test_a_statement_that_needs_a_transaction_is_given_none(server_url, send):
    lock = send("lock table seat")
    seen = []
    race(script(SEATS), lock, lock, check=lambda results: seen.extend(results), db=server_url)
    assert {type(each).__name__ for each in seen} == {"NoActiveSqlTransaction"}
