"""A target that is another store, with one of its statements changed on its way to the driver.

`MUTANT` holds that store, and either the mutation or a file in which to list its statements.
"""

import functools
import json
import os
import sqlite3
import sqlite3.dbapi2
import sys
from importlib import import_module
from pathlib import Path

import psycopg
from rules import MOVE_OUT, SPLIT, mutations, shape

MUTANT = json.loads(os.environ["MUTANT"])


@functools.cache
def note(sql: str, place: int) -> None:
    with Path(MUTANT["listing"]).open("a") as listing:
        listing.write(json.dumps([sql, place]) + "\n")


@functools.cache
def rewritten(sql: str) -> str | None:
    """None unless it is the mutant's statement."""
    if shape(sql) != MUTANT["statement"]:
        return None
    ours = (m.sql for m in mutations(sql) if [m.rule, m.site] == [MUTANT["rule"], MUTANT["site"]])
    return next(ours, sql)


def execute(connection, in_transaction: bool, begin: str, control, run, sql):
    """`control` sends a statement of our own, and `run` the store's."""
    place = connection.place = getattr(connection, "place", 0) + 1 if in_transaction else 0
    # What a store does once and alone is no part of a contract, except for the tables it makes.
    if "listing" in MUTANT and (not Store.starting or sql.lower().lstrip().startswith("create")):
        note(sql, place)
    if "listing" in MUTANT or (changed := rewritten(sql)) is None:
        return run(sql)
    if not in_transaction or MUTANT["rule"] not in (SPLIT, MOVE_OUT):
        return run(changed)
    control("commit")
    if MUTANT["rule"] == SPLIT:
        control(begin)
        return run(sql)
    cursor = run(sql)
    if isinstance(cursor, Cursor):
        cursor.read_ahead()
    control(begin)
    return cursor


def on_postgres(self, sql, *args, real=psycopg.Cursor.execute, **options):
    if not isinstance(sql, str):
        return real(self, sql, *args, **options)
    connection = self.connection
    return execute(
        connection,
        connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS,
        "begin",
        lambda text: real(connection.cursor(), text),
        lambda text: real(self, text, *args, **options),
        sql,
    )


class Cursor(sqlite3.Cursor):
    ahead = None

    def execute(self, sql, values=()):
        connection, real, self.ahead = self.connection, super().execute, None
        return execute(
            connection,
            connection.in_transaction,
            "begin immediate",
            lambda text: super(Connection, connection).execute(text),
            lambda text: real(text, values),
            sql,
        )

    def read_ahead(self):
        """A read that is left open would still be in the transaction that follows it."""
        self.ahead = super().fetchall()

    def fetchall(self):
        return super().fetchall() if self.ahead is None else self.ahead


class Connection(sqlite3.Connection):
    def cursor(self, factory=Cursor):
        return super().cursor(factory)

    def execute(self, sql, values=()):
        return self.cursor().execute(sql, values)


def new_transaction(self, *args, real=psycopg.Connection.transaction, **options):
    self.place = 0
    return real(self, *args, **options)


psycopg.Cursor.execute, psycopg.Connection.transaction = on_postgres, new_transaction
sqlite3.connect = sqlite3.dbapi2.connect = functools.partial(sqlite3.connect, factory=Connection)
sys.path.append(str(Path(__file__).parents[2] / "tests" / "stores"))
module, _, name = MUTANT["store"].partition(":")


class Store(getattr(import_module(module), name)):
    starting = True

    def __init__(self, url):
        super().__init__(url)
        Store.starting = False

    def setup(self):
        Store.starting = True
        super().setup()
        Store.starting = False
