"""Random pairs of SQL programs, and every outcome that a search of their schedules reaches."""

import math
import random
import sqlite3
from contextlib import closing
from functools import partial
from unittest import mock

import psycopg
import pymysql
from racing import connect_to_mysql, script

from deadheat.stress import race
from deadheat.stress.search import exploration
from deadheat.stress.search.exploration import Exploration
from deadheat.stress.search.reordering import PlayedSchedules

TABLES = [
    "create table a (n int)",
    "create table b (n int)",
    "insert into a values (1)",
    "insert into b values (1)",
    "create table log (id serial primary key, who text)",
    "create table parent (id int primary key)",
    "create table child (parent int references parent on delete cascade, who text)",
    "create table late (parent int references parent deferrable initially deferred)",
    "insert into parent values (1), (2)",
    "insert into child values (1, 'first')",
    "create view of_a as select n from a",
    "create view of_view as select n from of_a",
]
SCHEMAS = {
    "sqlite": [
        "pragma journal_mode = wal",
        *TABLES,
        "create trigger t after update on b when new.n % 2 = 0 begin update a set n = n + 10; end",
    ],
    "postgres": [
        *TABLES,
        "create view locking as select n from b for update skip locked",
        "create table stamped (who text, at timestamptz default now())",
        'create table "Odd$name" (n int)',
        "create table parts (n int) partition by list (n)",
        "create table part_one partition of parts for values in (1)",
        """create function changed() returns trigger language plpgsql as $$ begin
            if new.n % 2 = 0 then update a set n = n + 10; end if; return null; end $$""",
        "create trigger t after update on b for each row execute function changed()",
        "create function bump() returns int language sql as 'update a set n = n * 3 returning n'",
        "create function peek() returns int stable language sql as 'select n from b'",
        """create function caught() returns int language plpgsql as $$ declare got int; begin
            select n into got from a; raise 'no'; exception when others then return got; end $$""",
        "create function try() returns bool language sql as 'select pg_try_advisory_xact_lock(1)'",
    ],
    # MySQL ignores a REFERENCES that stands beside its column, and defers no key.
    "mysql": [
        *TABLES[:6],
        "create table child (parent int, who text,"
        " foreign key (parent) references parent (id) on delete cascade)",
        "create table late (parent int, foreign key (parent) references parent (id))",
        *TABLES[8:],
        "create table stamped (who text, at timestamp(6) default now(6))",
        "create table `Odd-name` (n int)",
        "create table plain (n int) engine = MyISAM",
        """create trigger t after update on b for each row
            if new.n % 2 = 0 then update a set n = n + 10; end if""",
        """create function bump() returns int deterministic modifies sql data
            begin update a set n = n * 3; return 1; end""",
    ],
}
#: By topic, statements that bear on each other. WHO stands for the program's name.
TOPICS = {
    "views": ["select n from of_view", "update a set n = n + 1", "select n from b"],
    "triggers": ["update b set n = n + 1", "select n from a", "update a set n = n * 2"],
    "foreign keys": [
        "delete from parent where id = 1",
        "delete from parent where id = 2",
        "insert into child values (1, 'WHO')",
        "insert into late values (2)",
        "select who from child",
    ],
    "ids": ["insert into log (who) values ('WHO') returning id", "select who from log"],
    "DDL": [
        "alter table a add column m int default 7",
        "create table if not exists new (n int)",
        "select * from a",
        "insert into new values (1)",
        "drop view of_view",
        "select n from of_view",
    ],
}
POSTGRES_TOPICS = {
    "functions": ["select bump()", "select peek()", "select caught()", "update b set n = n + 1"],
    "advisory locks": [
        "select pg_advisory_xact_lock(1)",
        "select pg_try_advisory_lock(1)",
        "select pg_advisory_unlock(1)",
        "select try()",
    ],
    "row locks": ["select n from locking", "select n from b for update", "update b set n = 3"],
    "table locks": ["truncate b", "select n from b", "insert into b values (5)"],
    "the clock": ["insert into stamped (who) values ('WHO')", "select n from a"],
    "partitions and names": [
        "insert into part_one values (1)",
        "select count(*) from parts",
        'insert into "Odd$name" values (1)',
        'select count(*) from "Odd$name"',
    ],
}
MYSQL_TOPICS = {
    "functions": ["select bump()", "select n from a", "update b set n = n + 1"],
    "named locks": ["select get_lock('x', 0)", "select release_lock('x')", "select n from a"],
    "gaps": [
        "select id from parent where id = 7 for update",
        "insert into parent values (5)",
        "delete from parent where id > 2",
        "select n from b for update skip locked",
    ],
    "no transactions": ["insert into plain values (1)", "select count(*) from plain"],
    "the clock": POSTGRES_TOPICS["the clock"],
}
BEGINS = {
    "mysql": ["begin", "set autocommit = 0", "start transaction with consistent snapshot"],
    "sqlite": ["begin", "begin immediate"],
    "postgres": ["begin"] * 4
    + [f"begin isolation level {level}" for level in ("repeatable read", "serializable")],
}


def topics_of(kind):
    return TOPICS | {"postgres": POSTGRES_TOPICS, "mysql": MYSQL_TOPICS}.get(kind, {})


def programs(kind, topic, seed):
    """Two programs, mostly on the topic. A transaction may be left for the connection to end."""
    chance, topics = random.Random(f"{topic} {seed}"), topics_of(kind)
    pool = topics[topic] * 5 + chance.choice(list(topics.values()))

    def program(who):
        first, second = (sql.replace("WHO", who) for sql in chance.choices(pool, k=2))
        begin, end = chance.choice(BEGINS[kind]), chance.choice(["commit"] * 4 + ["rollback"])
        return chance.choice(
            [
                [first, second],
                [begin, first, second, end],
                [begin, first, end, second],
                [first, begin, second, end],
                [begin, first, "select 2 from log"],
            ]
        )

    return program("x"), program("y")


def _connect(url):
    if url.startswith("mysql"):
        return connect_to_mysql(url)
    if not url.startswith("sqlite"):
        return psycopg.connect(url, autocommit=True)
    db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    db.execute("pragma foreign_keys = on")
    return db


def _run(statements, url):
    results = []
    with closing(_connect(url)) as db:
        for sql in statements:
            try:
                cursor = db.cursor()
                cursor.execute(sql)
                results.append(cursor.fetchall() if cursor.description else cursor.rowcount)
            except pymysql.MySQLError as error:
                results.append("40P01" if error.args[0] == 1213 else error.args[0])
            except (psycopg.Error, sqlite3.Error) as error:
                results.append(getattr(error, "sqlstate", None) or str(error))
    return results


def search(kind, db, pair, reduce):
    """The turns and the outcome of each schedule that is played. An outcome is the results, and the
    rows in the order in which they are stored."""
    looks = [f"select * from {it}" for it in ("a", "b", "log", "parent", "child", "late", "new")]
    looks += ["select who from stamped order by at"] * (kind != "sqlite")
    seen, played, play = [], [], Exploration._played

    def check(url, results):
        # The server chooses a deadlock's victim by its timers.
        seen.append("a deadlock" if "40P01" in repr(results) else repr((results, _run(looks, url))))

    def play_and_note(*arguments):
        trial = play(*arguments)
        if trial.schedule.outdated:
            played.clear()
        else:
            played.append((trial.schedule.turns, seen[-1]))
        return trial

    # Functions share memory, so race() itself plays more than their footprints call for.
    with (
        mock.patch.object(exploration, "_SKIPS_IN_ONE_PROCESS", 0 if reduce else math.inf),
        mock.patch.object(Exploration, "_played", play_and_note),
    ):
        functions = [partial(_run, each) for each in pair]
        race(script(*SCHEMAS[kind]), functions, check=check, db=db, preemptions=99)
    return played


def what_is_lost(kind, db, pair):
    """The outcomes that the reduced search misses, and those of schedules that the footprints call
    equivalent to one with another outcome. Also how many schedules each search plays."""
    full, reduced = (search(kind, db, pair, reduce) for reduce in (False, True))
    lost = {outcome for _, outcome in full} - {outcome for _, outcome in reduced}
    known = PlayedSchedules()
    for turns, outcome in full:
        predictions = list(known.predict([turn.actor for turn in turns]))
        lost |= {outcome for other, _ in predictions if other != outcome}
        if not predictions:
            known.add(turns, outcome)
    return lost, len(full), len(reduced)
