"""Schedules a second on MySQL or MariaDB, beside PostgreSQL.

Each runs the same work in its own SQL, on a private server and through its usual Python driver. No
rate includes starting a process. This file is also the store that `deadheat check` is given.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pymysql

AT_LEAST, ROUNDS, RACES = 0.5, 5, 8
TABLES = [
    "create table lease (id varchar(64) primary key, holder varchar(64))",
    "create table counter (id int primary key, n int)",
    "insert into counter values (1, 0)",
]


def connect(url):
    if not url.startswith("mysql"):
        return psycopg.connect(url)
    at = urlsplit(url)
    login = {"user": at.username, "password": at.password, "database": at.path[1:]}
    return pymysql.connect(host=at.hostname, port=at.port, ssl_disabled=True, **login)


def make_tables(db):
    for sql in TABLES:
        db.cursor().execute(sql)
    db.commit()


def claim(db, handle, message="m"):
    sql = "insert into lease values (%s, %s) on conflict do nothing"
    if isinstance(db, pymysql.Connection):
        sql = "insert ignore into lease values (%s, %s)"
    cursor = db.cursor()
    cursor.execute(sql, (message, handle))
    db.commit()
    return cursor.rowcount == 1


def add(db, handle):
    cursor = db.cursor()
    cursor.execute("select n from counter where id = 1 for update")
    cursor.execute("update counter set n = %s where id = 1", [cursor.fetchone()[0] + 1])
    db.commit()


class Claims:
    databases = ["postgres", "mysql"]

    def __init__(self, url):
        self.db = connect(url)

    def setup(self):
        make_tables(self.db)

    def claim(self, message, handle):
        return claim(self.db, handle, message)


def anew(work, url, **arguments):
    with closing(connect(url)) as db:
        return work(db, **arguments)


def by_race(work, keep, url, folder):
    from deadheat.stress import race

    kept = cache(connect)

    def call(handle, url):
        return work(kept(url), handle) if keep else anew(work, url, handle=handle)

    functions = [partial(call, handle) for handle in "ab"]
    runs = [race(partial(anew, make_tables), functions, db=url) for _ in range(RACES)]
    return sum(run.schedules for run in runs) / sum(run.seconds for run in runs)


def by_check(target, flags, url, folder):
    command = ["check", target, "--engine=explore", f"--db={url}", "--seed=1", "--json", *flags]
    done = subprocess.run(
        [sys.executable, "-m", "deadheat.harness", *command],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    if done.returncode:
        sys.exit(f"check {target} ended with {done.returncode}.")
    (run,) = json.loads(done.stdout)["runs"]
    return run["schedules"] / run["seconds"]


def main():
    from deadheat.targets.database_kinds import open_databases

    queue = ["--contract=queue", "--actors=2", "--preemptions=1", "--waive=concurrent-setup"]
    entries = {
        "`race()`, a claim that inserts, connections kept": partial(by_race, claim, True),
        "the same, a connection per call": partial(by_race, claim, False),
        "`race()`, a locked update, connections kept": partial(by_race, add, True),
        "`check --engine explore`, the claim": partial(
            by_check, f"{Path(__file__).resolve()}:Claims", []
        ),
        "the same, the reference's queue": partial(by_check, "reference", queue),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sources = [stack.enter_context(open_databases(kind)) for kind in ("postgres", "mysql")]
        urls, missed = [source.private.url for source in sources], []
        with closing(connect(urls[1])) as db:
            version = db.get_server_info().removeprefix("5.5.5-")
        print(f"| Schedules a second | PostgreSQL | {version} | Ratio |\n|---|--:|--:|--:|")
        for name, measure in entries.items():
            # In rotation, so that a change in the machine's load falls on both alike.
            rounds = [[measure(url, folder) for url in urls] for _ in range(ROUNDS)]
            postgres, mysql = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"| {name} | {postgres:,.0f} | {mysql:,.0f} | {mysql / postgres:.2f} |", flush=True
            )
            missed += [name] * (mysql < postgres * AT_LEAST)
    verdict = f"Missed by: {'; '.join(missed)}." if missed else "Met."
    print(f"\nMedians of {ROUNDS}. Target: a ratio of {AT_LEAST}. {verdict}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
