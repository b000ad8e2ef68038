"""Functions for race() that run on any database."""

import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql


def connect_to_mysql(url, **options):
    parts = urlsplit(url)
    login = {"user": parts.username, "password": unquote(parts.password).encode()}
    address = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:] or None}
    # Loading the system's certificates for TLS would take longer than a whole schedule.
    return pymysql.connect(**{"autocommit": True, "ssl_disabled": True} | login | address | options)


@contextmanager
def session(url):
    """A function that runs one statement in autocommit, and returns its rows."""
    if url.startswith("sqlite"):
        db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        db.execute("pragma foreign_keys = on")
        words = {"%s": "?", "serial": "integer"}
    elif url.startswith("mysql"):
        db, words = connect_to_mysql(url), {}
    else:
        db, words = psycopg.connect(url, autocommit=True), {}

    def run(sql, *values):
        for theirs, ours in words.items():
            sql = sql.replace(theirs, ours)
        cursor = db.cursor()
        cursor.execute(sql, *[values] * bool(values))
        return list(cursor.fetchall()) if cursor.description else []

    with closing(db):
        yield run


def script(*statements):
    def run_script(url):
        with session(url) as run:
            return [run(statement) for statement in statements][-1]

    return run_script


COUNTER = ("create table counter (n int)", "insert into counter values (0)")
counter = script(*COUNTER)
increment = script("update counter set n = n + 1")


def read_then_write(url):
    with session(url) as run:
        ((n,),) = run("select n from counter")
        run("update counter set n = %s", n + 1)


def count(url):
    return script("select n from counter")(url)[0][0]
