"""Whatever SQLite code writes is compared, or the run is inconclusive."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy
from racing import COUNTER, counter, increment, script, session

from deadheat.stress import Inconclusive, RaceFound, race


def connect(url):
    return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)


def lose_an_update(execute, table):
    execute("update counter set n = n + 1")
    [(seen,)] = execute(f"select n from {table}")
    execute(f"update {table} set n = {seen + 1}")


@pytest.fixture(params=[sqlite3.sqlite_version_info, (3, 36, 0)], ids=["listed", "by name"])
def any_version(request, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", request.param)


@pytest.mark.parametrize(
    ("index", "table"),
    [("fts5(body)", "notes_counter"), ("fts5(body, content='notes_content')", "notes_content")],
)
def test_a_table_named_like_a_shadow_table_is_compared(any_version, index, table):
    setup = script(
        *COUNTER,
        f'create table "{table}" (body, n)',
        f"insert into {table} values ('', 0)",
        f"create virtual table notes using {index}",
    )

    def function(url):
        with session(url) as run:
            lose_an_update(run, table)

    with pytest.raises(RaceFound, match=table):
        race(setup, function, function, db="sqlite")


def test_the_layout_of_a_search_index_is_not_compared(any_version):
    def add(first):
        return script(
            *(f"insert into notes (rowid, body) values ({first + n}, 'a')" for n in (0, 1))
        )

    setup = script("create virtual table notes using fts5(body)")
    assert race(setup, add(10), add(20), db="sqlite").exhaustive


@pytest.fixture
def more(tmp_path):
    script("create table stock as select 0 as n")(f"sqlite:///{tmp_path}/more''.db")
    return f"{tmp_path}/more''.db"


def test_a_file_that_the_set_up_attached_to_kept_connections(more):
    kept = []

    def setup(url):
        counter(url)
        kept.extend(connect(url) for _ in range(2))
        for db in kept:
            db.executescript("attach '{}' as more".format(more.replace("'", "''")))

    functions = [lambda url, n=n: lose_an_update(kept[n].execute, "stock") for n in (0, 1)]
    with pytest.raises(Inconclusive, match="the second database more"):
        race(setup, functions, db="sqlite")


def test_a_file_that_a_connect_hook_attaches_by_a_parameter(more):
    engines = []

    def setup(url):
        engines.append(sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT"))
        hook = sqlalchemy.event.listens_for(engines[0], "connect")
        hook(lambda db, _: db.execute("attach ? as more", [more]))
        counter(url)
        with engines[0].connect(), engines[0].connect():
            pass

    def function(url):
        with engines[0].connect() as db:
            lose_an_update(db.exec_driver_sql, "stock")

    with pytest.raises(Inconclusive, match="the second database more"):
        race(setup, function, function, db="sqlite")


def test_another_database_that_attaches_the_scratch_one():
    def function(url):
        increment(url)
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            db.execute("attach ? as scratch", [url.removeprefix("sqlite:///")])
            lose_an_update(db.execute, "counter")

    with pytest.raises(Inconclusive, match="went round the scheduler"):
        race(counter, function, function, db="sqlite")


def test_memory_and_what_only_the_set_up_reads_may_be_attached(more):
    def setup(url):
        with session(url) as run:
            run("attach %s as more", more)
            run("create table counter as select n from stock")

    def function(url):
        with session(url) as run:
            run("attach %s as work", ":memory:")
            run("update counter set n = n + 1")

    assert race(setup, function, function, db="sqlite").exhaustive
