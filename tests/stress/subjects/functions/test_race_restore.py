"""Every schedule starts from what the set-up left, whatever the one before it did."""

import secrets
import sqlite3
from contextlib import closing
from functools import cache
from urllib.parse import urlsplit

import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy
from psycopg_pool import ConnectionPool
from racing import COUNTER, count, counter, increment, script

from deadheat.stress import RaceFound, race


@pytest.fixture(params=["superuser", "plain role"])
def server(request, server_url):
    if request.param == "superuser":
        yield server_url
        return
    role, password = f"plain_{secrets.token_hex(4)}", secrets.token_hex(8)
    script(f"create role {role} login createdb password '{password}'")(server_url)
    yield f"postgresql://{role}:{password}@127.0.0.1:{urlsplit(server_url).port}/postgres"
    script(f"drop role {role}")(server_url)


def starts_alike(setup, look, damage, db):
    """Returns how often the set-up ran. The check sees to it that the damage shows."""
    views, setups = [], []

    def counted(url):
        setups.append(setup(url))
        views.append(look(url))

    def look_then_damage(url):
        views.append(look(url))
        damage(url)

    other = script("select n from bystander")
    race(counted, look_then_damage, other, check=lambda url: look(url) != views[0], db=db)
    assert len(views) > 5 and views == views[:1] * len(views)
    return len(setups)


BYSTANDER = "create table bystander as select 0 as n"
TANGLE = f"""
{BYSTANDER};
create schema "Odd one";
create type mood as enum ('up', 'down');
create table "Odd one"."a""%b" (
    id int generated always as identity primary key, t mood, other int,
    twice int generated always as (id * 2) stored);
create table child (
    id serial primary key, parent int references "Odd one"."a""%b" on delete cascade);
alter table "Odd one"."a""%b" add foreign key (other) references child initially deferred;
create table part (k int, child int references child on delete cascade) partition by list (k);
create table part_1 partition of part for values in (1);
create table audit (what text);
create function note() returns trigger language plpgsql
    as $$ begin insert into audit values (tg_op); return null; end $$;
create trigger noted after insert or delete or truncate on child execute function note();
create trigger always after insert or delete on "Odd one"."a""%b" execute function note();
alter table "Odd one"."a""%b" enable always trigger always;
create rule kept as on delete to audit do instead nothing;
create table private as select generate_series(1, 300) as n;
alter table private enable row level security, force row level security;
create policy some_rows on private using (n < 3);
create sequence cached cache 20;
insert into "Odd one"."a""%b" (t) values ('up'), ('down');
insert into child (parent) values (1), (2), (2);
update "Odd one"."a""%b" set other = 1 where id = 1;
insert into part values (1, 2)
"""


def test_rows_sequences_and_their_order_come_back_without_a_trigger_firing(server):
    tables = ['"Odd one"."a""%b"', "child", "part", "audit", "private"]
    views = [f"array(select x::text from {table} x)" for table in tables]
    look = script(
        f"select {', '.join(views)}, array(select last_value from pg_sequences),"
        " array(select tgenabled from pg_trigger order by oid)"
    )
    damage = script("""do $$ begin
        delete from "Odd one"."a""%b" where id = 2;
        insert into child (parent) select 1 from nextval('cached');
        update private set n = n - 1;
    end $$""")
    assert starts_alike(script(TANGLE), look, damage, server) == 1


@pytest.mark.parametrize(
    ("damage", "sets_up_again"),
    [
        (
            "create schema s; create table s.t (id serial primary key); create index on counter(n)",
            0,
        ),
        ("truncate counter", 0),
        ("alter table counter add column more int", 1),
        ("drop table counter; create table counter (n text)", 1),
    ],
)
def test_changes_to_the_schema_are_undone(server_url, damage, sets_up_again):
    look = script(
        "select array(select c::text from counter c), array(select relname::text from pg_class"
        " where oid > 16383 and relpersistence = 'p' and relname !~ 'toast' order by 1)"
    )
    setups = starts_alike(
        script(*COUNTER, BYSTANDER), look, script(f"do $$ begin {damage}; end $$"), server_url
    )
    assert (setups > 1) == sets_up_again


@pytest.mark.parametrize(
    ("damage", "look"),
    [
        ("comment on column counter.n is 'x'", "col_description('counter'::regclass, 1)"),
        (
            "alter table counter set (fillfactor = 50)",
            "reloptions from pg_class where relname = 'counter'",
        ),
        (
            "alter table counter set unlogged",
            "relpersistence from pg_class where relname = 'counter'",
        ),
        ("alter type mood rename to temper", "to_regtype('mood')::text"),
        ("alter sequence ids start 7", "start_value from pg_sequences"),
        ("create statistics s on (n + 1) from counter", "count(*) from pg_statistic_ext"),
        ("select lo_put(4242, 0, 'x')", "lo_get(4242)"),
    ],
)
def test_all_else_that_a_database_holds_comes_back(server_url, damage, look):
    more = "create type mood as enum (); create sequence ids; select lo_from_bytea(4242, 'a')"
    setup = script(*COUNTER, BYSTANDER, more)
    assert starts_alike(setup, script(f"select {look}"), script(damage), server_url)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_comes_back_whole(journal):
    setup = script(
        f"pragma journal_mode = {journal}",
        BYSTANDER,
        "create table t (id integer primary key autoincrement)",
        "create trigger more after delete on t begin insert into t values (null); end",
        "insert into t values (null)",
    )
    look = script("select (select group_concat(id) from t), group_concat(name) from sqlite_master")
    damage = script("delete from t", "create table made (n)")
    assert starts_alike(setup, look, damage, "sqlite") == 1


def test_a_kept_connection_loses_its_locks_and_open_work_but_stays_usable(server):
    connections = {}

    def kept(url):
        if url not in connections:
            connections[url] = psycopg.connect(url)
        return connections[url]

    def take(url):
        (mine,) = kept(url).execute("select pg_try_advisory_lock(1)").fetchone()
        if mine:
            kept(url).execute("update counter set n = n + 1")
        return mine

    def check(url, results):
        assert sorted(results) == [False, True]
        assert kept(url).execute("select n from counter").fetchone() == (0,)

    assert race(counter, take, take, check=check, db=server).exhaustive
    for connection in connections.values():
        connection.close()


def test_an_open_sqlite_transaction_is_rolled_back_and_one_that_blocks_is_a_finding():
    kept = cache(lambda url: sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0.05))

    def forgets_to_commit(url):
        kept(url).execute("update counter set n = n + 1")

    assert race(counter, forgets_to_commit, count, check=lambda url: count(url) == 0, db="sqlite")
    with pytest.raises(RaceFound, match=r"database\s+is\s+locked"):
        race(
            counter,
            [forgets_to_commit] * 2,
            check=lambda results: results == [None, None],
            db="sqlite",
        )


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_connections_that_are_never_closed_do_not_run_out(server_url):
    leaked = []

    async def leaks(url):
        leaked.extend([await asyncpg.connect(url) for _ in range(8)])
        increment(url)

    assert race(counter, leaks, increment, db=server_url).exhaustive
    assert len(leaked) > 60


def test_pools_are_kept(server_url):
    pools = {}

    def pooled(url):
        if url not in pools:
            pools[url] = ConnectionPool(url, min_size=2, open=True)
        with pools[url].connection() as db:
            db.execute("update counter set n = n + 1")

    assert race(counter, pooled, pooled, db=server_url).exhaustive
    assert len(pools) == 2
    for pool in pools.values():
        pool.close()


def test_a_race_through_a_kept_sqlalchemy_engine_is_caught(db):
    engines = {}

    def bump(url):
        if url not in engines:
            engines[url] = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg"))
        with engines[url].begin() as connection:
            n = connection.scalar(sqlalchemy.text("select n from counter"))
            connection.execute(sqlalchemy.text("update counter set n = :n"), {"n": n + 1})

    with pytest.raises(RaceFound, match="one after the other") as caught:
        race(counter, bump, bump, db=db)
    assert caught.value.repeated == (10, 10)
    for engine in engines.values():
        engine.dispose()


@pytest.mark.parametrize("driver", [psycopg, psycopg2])
def test_a_session_that_is_used_again_shows_nothing_of_its_last_client(server_url, driver):
    backends = set()

    def litter(url):
        with closing(driver.connect(url)) as db, db.cursor() as cursor:
            backends.add(db.info.backend_pid)
            cursor.execute("show work_mem")
            assert cursor.fetchone() != ("77MB",)
            cursor.execute("set work_mem = '77MB'; create temp table t (); prepare p as select")
            db.commit()
            cursor.execute("update counter set n = pg_try_advisory_lock(1)::int + 1")

    def check(url):
        locks = "select count(*) from pg_locks where locktype = 'advisory'"
        assert script(f"select n, ({locks}) from counter")(url) == [(0, 0)]

    covered = race(counter, litter, count, check=check, db=server_url)
    assert len(backends) <= 2 < covered.schedules


def test_a_spare_session_takes_the_password_too(server_url):
    def check(url):
        count(url)
        with pytest.raises(psycopg.OperationalError):
            psycopg.connect(url, password="wrong")

    assert race(counter, count, count, check=check, db=server_url)


def test_a_custom_setting_is_unknown_to_the_next_client(server_url):
    def tenant(url):
        with psycopg.connect(url, autocommit=True) as db:
            sql = "select current_setting('app.tenant', true) from counter"
            assert db.execute(sql).fetchone() == (None,)
            db.execute("set app.tenant = 'x'")

    assert race(counter, tenant, tenant, check=lambda: True, db=server_url)


def test_a_table_that_only_some_schedules_make_is_gone_in_the_next(server_url):
    made = []

    def watch(url):
        with psycopg.connect(url, autocommit=True) as db:
            if db.execute("select n from counter").fetchone() == (1,):
                made.append(db.execute("select n into seen from counter where false"))

    assert race(counter, script(*["update counter set n = n + 1"] * 2), watch, db=server_url)
    assert len(made) > 1
