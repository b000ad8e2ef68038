"""Functions for race() that run on either database."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg


@contextmanager
def session(url):
    """A function that runs one statement in autocommit, and returns its rows."""
    if url.startswith("sqlite"):
        db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        db.execute("pragma foreign_keys = on")
        words = {"%s": "?", "serial": "integer"}
    else:
        db, words = psycopg.connect(url, autocommit=True), {}

    def run(sql, *values):
        for theirs, ours in words.items():
            sql = sql.replace(theirs, ours)
        cursor = db.execute(sql, values) if values else db.execute(sql)
        return cursor.fetchall() if cursor.description else []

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
