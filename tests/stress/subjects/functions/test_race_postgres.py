"""The scratch database and its sessions behave as the application's own would."""

import secrets
from urllib.parse import urlsplit

import psycopg
import pytest
from racing import COUNTER, counter, increment, script, session

from deadheat.models.errors import UsageError
from deadheat.stress import Inconclusive, race
from deadheat.targets.postgres.private_server import private_server
from deadheat.targets.postgres.source import PostgresSource


def plpgsql(signature, body):
    return f"create function {signature} language plpgsql as $$ begin {body} end $$"


def views_at_the_start(setup, look, damage, db):
    """What `look` gave after the set-up, and then as each schedule began."""
    views = []

    def set_up_and_look(url):
        setup(url)
        views.append(look(url))

    def look_then_damage(url):
        views.append(look(url))
        damage(url)

    race(set_up_and_look, look_then_damage, script("select 1 + 1"), check=lambda: True, db=db)
    assert len(views) > 3
    return views


@pytest.mark.parametrize(
    "rows",
    [
        "select n, '' as pad from unnest(array[3, 1, 2]) n",
        # These fill several pages, with room at the end of each for one of the shorter rows.
        "select n * 37 % 301, repeat('x', n * n * 7 % 1500) from generate_series(1, 300) n",
    ],
    ids=["few", "many"],
)
def test_rows_keep_their_order_beside_a_later_index(server_url, rows):
    table, index = "create table item (n int, pad text)", "create index on item (n, pad)"
    setup = script(table, f"insert into item {rows}", index)
    look = script("select n, xmax from item")
    views = views_at_the_start(setup, look, script("delete from item where n = 1"), server_url)
    orders = {tuple(n for n, _ in view) for view in views}
    assert len(orders) == 1


@pytest.mark.parametrize(
    "publication",
    [
        "for all tables",
        "for table event with (publish = 'insert, delete')",
        "for table keyed where (n > 0)",
    ],
)
def test_published_tables_are_restored(server_url, publication):
    setups = []

    def setup(url):
        tables = "create table event (n int); create table keyed (id serial primary key, n int)"
        setups.append(script(tables, f"create publication feed {publication}")(url))

    look = script("select p::text, (table event), (select n from keyed) from pg_publication p")
    add = script("insert into event values (1); insert into keyed (n) values (1)")
    views = views_at_the_start(setup, look, add, server_url)
    assert (len(setups), views) == (1, views[:1] * len(views))


def test_a_publication_goes_when_the_database_is_emptied(server_url):
    setup = script(*COUNTER, "create publication feed for all tables")
    alter = script("alter table counter add if not exists more int")
    assert race(setup, alter, script("select n from counter"), db=server_url).schedules


TENANT = "select current_setting('app.tenant', true)"
SET = "set_config('app.tenant', '7', true)"


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ([f"create function f() returns text return {SET}"], "select f()"),
        ([plpgsql("f() returns void", "set local app.tenant = 7;")], "select f()"),
        ([plpgsql("f() returns void", "execute 'se' || 't app.tenant = 7';")], "select f()"),
        (["create function f() returns int set app.tenant = 7 return 1"], "select f()"),
        (
            [
                plpgsql("f() returns trigger", f"perform {SET}; return null;"),
                "create trigger t after update on counter execute function f()",
            ],
            "update counter set n = 1",
        ),
        ([f"create view v as select {SET}"], "select * from v"),
        ([f"create table log (who text default {SET})"], "insert into log default values"),
        ([], "do $$ begin execute 'se' || 't app.tenant = 7'; end $$"),
        ([], "reset app.tenant"),
        # The last byte of this message's length is the letter A.
        ([], "set app.tenant = 7".ljust(60)),
        ([], 'set /* who */ "app" . tenant = 7'),
    ],
    ids=range(11),
)
def test_a_new_connection_has_no_custom_setting_of_the_last(server_url, stored, sent):
    def request(url):
        with session(url) as run:
            [(tenant,)] = run(TENANT)
            run(sent)
            run("select n from counter")
            return tenant

    setup, read = script(*COUNTER, *stored), script("select n from counter")
    race(setup, request, read, check=lambda results: results[0] is None, db=server_url)


def test_a_new_connection_has_the_defaults_that_were_just_set(server_url):
    def setup(url):
        counter(url)
        [(name,)] = script("select current_database()")(url)
        script(f"alter database {name} set work_mem = '77kB'")(url)
        assert script("show work_mem")(url) == [("77kB",)]

    assert race(setup, increment, increment, db=server_url).schedules


def test_sessions_are_still_reused_beside_an_ordinary_trigger(server_url):
    setup = script(
        *COUNTER,
        "create extension citext",
        plpgsql("f() returns trigger", "new.n := new.n; return new;"),
        "create trigger t before update on counter for each row execute function f()",
    )
    backends = []

    def request(url):
        with psycopg.connect(url, autocommit=True) as db:
            backends.append(db.info.backend_pid)
            db.execute('update "counter" set "n" = "counter"."n" + 1')

    race(setup, request, request, db=server_url)
    assert len(set(backends)) < len(backends) / 2


@pytest.fixture(scope="module")
def prepared_server(postgres):
    """Its template1 has extensions. Yields the URLs of a superuser and of a plain role."""
    with private_server() as server:
        script("create role app login createdb password 'app-password'")(server.url)
        script(
            "create extension tsm_system_rows; create extension citext",
            "create table region as select 1 as n; create sequence theirs",
            "grant all on region to app; grant all on schema public to app",
        )(server.url.removesuffix("postgres") + "template1")
        yield server.url, f"postgresql://app:app-password@127.0.0.1:{server.port}/postgres"


@pytest.mark.xdist_group("template1")
@pytest.mark.parametrize("role", [0, 1], ids=["superuser", "plain role"])
def test_template1_is_kept_even_when_the_set_up_runs_again(prepared_server, role):
    url = prepared_server[role]
    setup = script(*COUNTER, "create table person (name citext)")
    drop = script("drop table if exists person")
    assert race(setup, drop, increment, db=url, preemptions=0).schedules
    with pytest.raises(Inconclusive, match="rows of region"):
        race(setup, drop, script("update region set n = n + 1"), db=url, preemptions=0)


def test_a_copy_has_the_settings_of_the_original(server_url):
    name, role = (f"{what}_{secrets.token_hex(4)}" for what in ("original", "plain"))
    script(
        f"create role {role} login createdb password 'plain-password'",
        f"create database {name} owner {role}",
        f"""alter database {name} set search_path = "$user", 'Odd, "one"', public""",
        f"alter database {name} set default_transaction_isolation = 'repeatable read'",
        f"alter database {name} set app.note = 'it''s a=b, c'",
        f"alter role deadheat in database {name} set work_mem = '77kB'",
    )(server_url)
    names = "search_path", "default_transaction_isolation", "app.note", "work_mem"
    query = "select " + ", ".join(f"current_setting('{each}')" for each in names)
    try:
        with PostgresSource(server_url) as server, server.scratch(name) as copy:
            copied = script(query)(copy.url)
        assert copied == script(query)(server_url.removesuffix("postgres") + name)
        plain = f"postgresql://{role}:plain-password@127.0.0.1:{urlsplit(server_url).port}/postgres"
        with PostgresSource(plain) as server, pytest.raises(UsageError, match=r"app\.note"):
            server.scratch(name).__enter__()
    finally:
        script(f"drop database {name} with (force)", f"drop role {role}")(server_url)
