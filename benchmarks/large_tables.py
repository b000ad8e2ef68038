"""`race()` on a database with a seeded table: what 100,000 rows cost over 10, after the set-up."""

import sqlite3
import statistics
import sys
import time
from contextlib import closing
from functools import partial

import psycopg

from deadheat.stress import race

SIZES, ROUNDS, AT_MOST = (10, 100_000), 5, 2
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


def seconds(db, table, rows):
    """From the first call to the last, which leaves out making and dropping the database."""
    starts = []
    race(partial(setup, rows), *[partial(sell, table, starts)] * 2, db=db)
    return starts[-1] - starts[0]


def main():
    print(
        f"| Database | The large table is | Seconds with {SIZES[0]} | With {SIZES[1]:,} "
        "| Ratio | At most |"
    )
    print("|---|---|--:|--:|--:|--:|")
    missed = False
    for db in ("postgres", "sqlite"):
        for how, table in (("read", "till"), ("written", "product")):
            small, large = (
                statistics.median(seconds(db, table, rows) for _ in range(ROUNDS)) for rows in SIZES
            )
            missed |= large > AT_MOST * small
            print(f"| {db} | {how} | {small:.2f} | {large:.2f} | {large / small:.1f} | {AT_MOST} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
