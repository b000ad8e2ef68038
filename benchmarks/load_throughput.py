"""How much of a store's speed `deadheat load` can show, with every operation recorded.

Sixteen claimers go through the same questions in the same order, on one PostgreSQL server: under
`deadheat load`, under pgbench, and under a plain Locust script with a pooled SQLAlchemy engine.
Commits are not synced, since waiting for a disk would hide the cost of the generator. The three
take turns, and the median of the rounds counts. The plain script is one process, and is compared
with one worker. pgbench and its server fill two cores, so there the better of one and two counts.
Only the one-statement store has a target: the reference is written to be copied, not to be fast.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from unittest.mock import patch

import psycopg

CLAIMERS = 16
QUESTIONS = 60_000
#: The reference's parameters that differ from claim to claim, as pgbench's variables.
VARIABLES = {
    **dict.fromkeys(("message_id", "message"), ":question"),
    **dict.fromkeys(("caller", "winner"), ":client_id"),
    "handle": ":author",
    "position": ":size",
}

PGBENCH_REFERENCE = """
\\set question :question + 1
SELECT (holder IS NULL)::int AS free, author FROM ({look}) AS seen \\gset
\\if :free
{begin};
WITH taken AS ({take}) SELECT count(*) AS won FROM taken \\gset
\\if :won
{win};
{count} \\gset
{send};
COMMIT;
\\else
COMMIT;
{look};
\\endif
\\endif
"""
PGBENCH_LEASES = """
\\set question :question + 1
insert into lease values (:question, :client_id) on conflict do nothing;
"""
PLAIN_LOCUST = """
import itertools, json, os, sys, time
import gevent
from locust import User, events, task
import sqlalchemy

given = json.load(sys.stdin)
engine = sqlalchemy.create_engine(given["url"], pool_size=given["users"])
handles = itertools.count()

def run(connection, name, **values):
    sql, constants = given["statements"][name]
    return connection.exec_driver_sql(sql, {**constants, **values}).first()

class Claimer(User):
    def on_start(self):
        self.handle, self.questions = str(next(handles)), itertools.count(1)

    @task
    def claim(self):
        start, question = time.perf_counter(), next(self.questions)
        mine = {"message_id": question, "caller": self.handle}
        with engine.begin() as connection:
            seen = run(connection, "look", **mine)
            if seen.holder is None and run(connection, "take", **mine):
                run(connection, "win", message_id=question)
                size = run(connection, "count", handle=seen.author).size
                run(connection, "send", handle=seen.author, position=size, message=question,
                    winner=self.handle)
            elif seen.holder is None:
                run(connection, "look", **mine)
        events.request.fire(request_type="sql", name="claim", response_length=0,
                            response_time=(time.perf_counter() - start) * 1000)

@events.spawning_complete.add_listener
def measure(**_):
    def later():
        gevent.sleep(1)
        total, start = stats.total, time.monotonic()
        before = total.num_requests
        gevent.sleep(given["seconds"])
        print((total.num_requests - before) / (time.monotonic() - start), flush=True)
        os._exit(0)
    gevent.spawn(later)

@events.init.add_listener
def keep(environment, **_):
    global stats
    stats = environment.stats
"""


class Leases:
    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("create table lease (id text primary key, holder text)")

    def claim(self, message, handle):
        sql = "insert into lease values (%s, %s) on conflict do nothing"
        return self.db.execute(sql, (message, handle)).rowcount == 1


def prepare_reference(url):
    """Post the questions, and return the statements of a winning claim as the store sends them."""
    from deadheat.reference.target import Reference

    sent, execute = [], psycopg.Cursor.execute

    def listen(cursor, sql, values=None, **options):
        sent.append((sql, dict(values or {})))
        return execute(cursor, sql, values, **options)

    with Reference(url) as store, psycopg.connect(url, autocommit=True) as db:
        for handle in range(2 * CLAIMERS):
            store.join("room", str(handle))
        first = store.post("room", str(CLAIMERS), "Who takes this?")
        with patch.object(psycopg.Cursor, "execute", listen):
            store.claim(first, "0")
        [(table,)] = db.execute("select relname from pg_class where relname ~ 'messages?$'")
        db.execute(
            f"insert into {table} (room, author, body) select room, %s + n %% %s, body"
            f" from {table}, generate_series(1, %s) AS n",
            (CLAIMERS, CLAIMERS, QUESTIONS),
        )
    return dict(zip(("look", "begin", "take", "win", "count", "send"), sent, strict=True))


def for_pgbench(sql, values):
    def parameter(match):
        return VARIABLES.get(match[1]) or psycopg.sql.quote(values[match[1]])

    return " ".join(re.sub(r"%\((\w+)\)s", parameter, sql).split())


def run(command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def pgbench(server, folder, seconds, reference):
    with server.scratch() as database:
        script = PGBENCH_LEASES
        if reference:
            statements = prepare_reference(database.url)
            script = PGBENCH_REFERENCE.format_map(
                {name: for_pgbench(*statement) for name, statement in statements.items()}
            )
        else:
            Leases(database.url).setup()
        (folder / "claim.sql").write_text(script)
        options = f"-n -M prepared -c {CLAIMERS} -T {seconds} -D question=0 -f claim.sql".split()
        output = run([server.private.binaries / "pgbench", *options, database.url], cwd=folder)
    return float(re.search(r"tps = ([\d.]+)", output)[1])


def plain_locust(server, folder, seconds):
    (folder / "plain.py").write_text(PLAIN_LOCUST)
    with server.scratch() as database:
        given = {
            "url": database.url.replace("postgresql:", "postgresql+psycopg:"),
            "statements": prepare_reference(database.url),
            "users": CLAIMERS,
            "seconds": seconds,
        }
        options = f"-f plain.py --headless --only-summary -u {CLAIMERS} -r 100 -t 60".split()
        locust = [sys.executable, "-m", "locust", *options]
        return float(run(locust, cwd=folder, input=json.dumps(given)))


def deadheat(server, folder, seconds, target, processes):
    command = [sys.executable, "-m", "deadheat.harness", "load", target, "--json"]
    options = ["--db", server.private.url, "--claimers", CLAIMERS, "--duration", seconds]
    options += ["--processes", processes]
    return json.loads(run([*command, *options], cwd=folder))["load"][0]["per_second"]


def main():
    from deadheat.targets.database_kinds import open_databases

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    args = parser.parse_args()
    leases = f"{Path(__file__).resolve()}:Leases"
    with open_databases("postgres") as server, tempfile.TemporaryDirectory() as name:
        common = server, Path(name), args.seconds
        rounds = [
            (
                pgbench(*common, reference=True),
                *(deadheat(*common, "reference", processes) for processes in (1, 2)),
                plain_locust(*common),
                pgbench(*common, reference=False),
                *(deadheat(*common, leases, processes) for processes in (1, 2)),
            )
            for _ in range(args.rounds)
        ]
    medians = [*map(median, zip(*rounds, strict=True))]
    (context, *reference, plain), (bench_leases, *ours) = medians[:4], medians[4:]
    comparisons = [
        ("reference", reference, "pgbench", context, None),
        ("reference", reference[:1], "plain Locust, pooled engine", plain, None),
        ("`Leases`", ours, "pgbench", bench_leases, 0.25),
    ]
    print("| store | workers | `deadheat load`, claims/s | against | claims/s | ratio | target |")
    print("|---|---:|---:|---|---:|---:|---:|")
    for store, rates, rival, theirs, target in comparisons:
        for workers, rate in enumerate(rates, 1):
            cells = store, workers, f"{rate:,.0f}", rival, f"{theirs:,.0f}", f"{rate / theirs:.2f}"
            print(f"| {' | '.join(map(str, cells))} | {target or ''} |")
    return int(
        any(max(rates) / theirs < (least or 0) for _, rates, _, theirs, least in comparisons)
    )


if __name__ == "__main__":
    sys.exit(main())
