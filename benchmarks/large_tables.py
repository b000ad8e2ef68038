"""`race()` on a database with a seeded table: what 100,000 rows cost over 10, after the set-up."""

import sqlite3
import statistics
import sys
import time
from contextlib import closing, suppress
from functools import partial

import psycopg

from deadheat.stress import Inconclusive, race

SIZES, ROUNDS, AT_MOST, BUDGET = (10, 100_000), 3, 2, 10
SEED = """
with recursive n (i) as (select 1 union all select i + 1 from n where i < {})
insert into product select i, 'product number ' || i, 5 from n
"""


def connect(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(url, autocommit=True)


def setup(rows, url):
    with connect(url) as db:
        db.execute("create table product (id int primary key, name text, stock int)")
        db.execute("create table till (id int primary key, stock int)")
        db.execute("insert into till values (1, 5)")
        db.execute(SEED.format(rows))


def sell(table, starts, url):
    starts.append(time.perf_counter())
    with connect(url) as db:
        db.execute("select name from product where id = 7").fetchall()
        for _ in range(3):
            db.execute(f"update {table} set stock = stock - 1 where id = 1")


def milliseconds(db, table, rows):
    """For each schedule, from the first call to the last. That leaves out the set-up."""
    starts = []
    # A search that takes far too long is measured on the schedules that fit in the budget.
    with suppress(Inconclusive):
        race(partial(setup, rows), *[partial(sell, table, starts)] * 2, db=db, budget=BUDGET)
    return 1000 * (starts[-1] - starts[0]) / (len(starts) / 2 - 1)


def main():
    print(
        f"| Database | The large table is | ms with {SIZES[0]} | With {SIZES[1]:,} "
        "| Ratio | At most |"
    )
    print("|---|---|--:|--:|--:|--:|")
    missed = False
    for db in ("postgres", "sqlite"):
        for how, table in (("read", "till"), ("written", "product")):
            # In rotation, so that a change in the machine's load falls on both sizes alike.
            rounds = [[milliseconds(db, table, rows) for rows in SIZES] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            missed |= large > AT_MOST * small
            print(f"| {db} | {how} | {small:.1f} | {large:.1f} | {large / small:.1f} | {AT_MOST} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
