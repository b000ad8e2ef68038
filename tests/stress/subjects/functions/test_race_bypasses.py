"""SQL that goes round the scheduler, and changes that no restore reaches, are never a pass."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
from racing import count, counter, increment, read_then_write, script

from deadheat.stress import Inconclusive, RaceFound, race


def path_of(url):
    return url.removeprefix("sqlite:///")


@pytest.fixture
def app():
    """A set-up that keeps its URL, as a module-level engine does."""

    def setup(url):
        setup.url = url
        counter(url)

    return setup


def test_the_url_of_the_setup_is_stepped_beside_a_functions_own(db, app):
    with pytest.raises(RaceFound):
        race(app, [lambda url: (count(url), read_then_write(app.url))] * 2, db=db)
    assert race(app, [lambda url: (increment(url), increment(app.url))[0]] * 2, db=db).schedules


def test_a_check_and_reset_may_use_any_connection(db, app):
    options = {"check": lambda: count(app.url) == 2, "reset": lambda: count(app.url)}
    assert race(app, increment, increment, db=db, **options).exhaustive


def test_sql_on_a_connection_that_another_function_opened(server_url):
    shared = []

    def partly(url):
        shared.extend([] if shared else [psycopg.connect(url, autocommit=True)])
        shared[0].execute("update counter set n = %s", [count(url) + 1])

    with pytest.raises(RaceFound):
        race(counter, partly, partly, db=server_url)
    shared[0].close()


@pytest.mark.parametrize("keeps", [False, True])
def test_sql_straight_to_the_server(server_url, keeps):
    kept = {}

    def direct(url):
        name = urlsplit(url).path[1:]
        db = kept.get(url) or psycopg.connect(server_url, dbname=name, autocommit=True)
        count(url)
        db.execute("update counter set n = %s + 1", db.execute("table counter").fetchone())
        kept.update({url: db}) if keeps else db.close()

    with pytest.raises(Inconclusive, match="another address"):
        race(counter, direct, direct, db=server_url)
    for db in kept.values():
        db.close()


def by_the_class(url):
    with closing(sqlite3.Connection(path_of(url))) as db:
        db.execute("select n from counter").fetchall()


def by_a_program(url):
    program = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('select n from counter')"
    subprocess.run([sys.executable, "-c", program, path_of(url)], check=True)


@pytest.mark.parametrize("elsewhere", [by_the_class, by_a_program])
def test_sqlite_opened_another_way(elsewhere):
    with pytest.raises(Inconclusive, match="went round the scheduler"):
        race(counter, [lambda url: (increment(url), elsewhere(url))] * 2, db="sqlite")


def test_sqlite_opened_another_way_by_the_setup():
    opened = []

    def setup(url):
        counter(url)
        opened.append(sqlite3.Connection(path_of(url), check_same_thread=False))

    def partly(url):
        increment(url)
        opened[0].execute("select n from counter").fetchall()

    with pytest.raises(Inconclusive, match="select n from counter"):
        race(setup, partly, partly, db="sqlite")
    opened[0].close()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda url: script(f"attach '{path_of(url)}2' as more")(url), "`attach`"),
        (lambda url: (count(url), script("select 1")(f"{url}2")), "the second database"),
    ],
)
def test_a_second_sqlite_file_is_not_restored(function, words):
    with pytest.raises(Inconclusive, match=words):
        race(counter, function, increment, db="sqlite")
    assert race(counter, function, increment, check=lambda: True, reset=list, db="sqlite")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("do $$ begin if false then create role nobody; end if; end $$", "`create role`"),
        ("comment on schema public is 'migrated'", "migrated"),
    ],
)
def test_what_outlasts_the_restore_on_postgres(server_url, sql, words):
    with pytest.raises(Inconclusive, match=words):
        race(counter, script(sql), increment, db=server_url)


def test_a_server_that_dies_is_no_race(postgres):
    crashed = []

    def crashes_once(url):
        with psycopg.connect(url, autocommit=True) as db:
            if db.execute("table counter").fetchone() == (1,) and not crashed:
                crashed.append(os.kill(db.info.backend_pid, signal.SIGKILL))
            db.execute("table counter")

    with pytest.raises(Inconclusive, match=r"(?s)server stopped.*terminated by signal 9"):
        race(counter, crashes_once, increment)
    assert race(counter, increment, increment).exhaustive
