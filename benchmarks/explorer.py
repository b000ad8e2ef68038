"""Schedules a second on one two-actor claim: deadheat, frontrun and PostgreSQL's isolationtester.

All run the same three statements on one private server. No rate includes starting a process.
This file is also the store that `deadheat check` is given, and the program that frontrun runs.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import psycopg

FRONTRUN = "frontrun[sql]==0.7.0"
TIMES_FRONTRUN, TIMES_ISOLATIONTESTER = 10, 1
ROUNDS = 5

TABLE = "create table lease (id text primary key, holder text)"
CLAIM = "insert into lease (id, holder) values (%s, %s) on conflict do nothing"


def claim(db, message, handle):
    won = db.cursor().execute(CLAIM, (message, handle)).rowcount == 1
    db.commit()
    return won


class Claims:
    def __init__(self, url):
        self.db = psycopg.connect(url)

    def setup(self):
        self.db.execute(TABLE)
        self.db.commit()

    def claim(self, message, handle):
        return claim(self.db, message, handle)


class Leases:
    """A user's store, with release and expiry."""

    ttl = 300

    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("create table lease (id text primary key, holder text, until timestamptz)")

    def claim(self, message, handle):
        sql = (
            "insert into lease values (%s, %s, now() + interval '300 s') on conflict (id) do update"
            " set holder = excluded.holder, until = excluded.until where lease.until <= now()"
        )
        return self.db.execute(sql, (message, handle)).rowcount == 1

    def release(self, message, handle):
        sql = "delete from lease where id = %s and holder = %s"
        return self.db.execute(sql, (message, handle)).rowcount == 1

    def advance(self, seconds):
        sql = "update lease set until = until - make_interval(secs => %s)"
        self.db.execute(sql, (seconds,))


def execute(url, sql):
    with psycopg.connect(url) as db:
        db.execute(sql)


def claim_anew(handle, url):
    with psycopg.connect(url) as db:
        return claim(db, "m", handle)


def by_race(url, keep):
    from deadheat.stress import race

    kept = cache(psycopg.connect)
    function = (lambda handle, url: claim(kept(url), "m", handle)) if keep else claim_anew
    functions = [partial(function, handle) for handle in "ab"]
    runs = [race(partial(execute, sql=TABLE), functions, db=url) for _ in range(12)]
    return sum(run.schedules for run in runs) / sum(run.seconds for run in runs)


def by_check(url, store, folder):
    target = f"{Path(__file__).resolve()}:{store}"
    command = ["check", target, "--engine=explore", f"--db={url}", "--seed=1", "--json"]
    (run,) = json.loads(output([sys.executable, "-m", "deadheat.harness", *command], folder))[
        "runs"
    ]
    return run["schedules"] / run["seconds"]


def by_frontrun(server, python):
    with server.scratch() as database:
        execute(database.url, TABLE)
        command = [python.with_name("frontrun"), python, Path(__file__).resolve(), database.url]
        return float(output(command, python.parent).split()[-1])


def under_frontrun(url):
    import frontrun

    # Kept open, as the one that race() restores the database with is.
    admin = psycopg.connect(url, autocommit=True)

    def setup():
        admin.execute("delete from lease")
        return {}

    def worker(handle):
        return lambda won: won.update({handle: claim_anew(handle, url)})

    def explore():
        result = frontrun.explore(
            setup=setup,
            workers=[worker("a"), worker("b")],
            invariant=lambda won: sum(won.values()) == 1,
            warn_nondeterministic_sql=False,
        )
        assert result.property_holds, result.explanation
        return result.num_explored

    explore()
    schedules, start = 0, time.perf_counter()
    while time.perf_counter() - start < 2:
        schedules += explore()
    print(schedules / (time.perf_counter() - start))


def by_isolationtester(server, program):
    sessions = "".join(
        f"session {name}\nstep {name}1 {{ begin; }}\n"
        f"step {name}2 {{ {CLAIM % (repr('m'), repr(name))}; }}\nstep {name}3 {{ commit; }}\n"
        for name in "ab"
    )
    orders = []
    for places in itertools.combinations(range(6), 3):
        steps = {name: iter((f"{name}1", f"{name}2", f"{name}3")) for name in "ab"}
        order = [next(steps["a" if place in places else "b"]) for place in range(6)]
        # Whoever inserts second waits, and so cannot be the first to commit.
        if (order.index("a2") < order.index("b2")) == (order.index("a3") < order.index("b3")):
            orders.append(f"permutation {' '.join(order)}\n")

    def seconds(repeats):
        spec = f"setup {{ delete from lease; }}\n{sessions}{''.join(orders) * repeats}"
        start = time.perf_counter()
        printed = output([program, database.url], input=spec)
        assert printed.count("starting permutation") == len(orders) * repeats
        return time.perf_counter() - start

    with server.scratch() as database:
        execute(database.url, TABLE)
        return 20 * len(orders) / (seconds(21) - seconds(1))


def output(command, folder=None, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    if done.returncode:
        from deadheat.targets.secrets import hide

        sys.exit(hide(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"))
    return done.stdout


def find_isolationtester(binaries):
    for library in ("lib", "lib/postgresql", "lib64/pgsql"):
        path = binaries.parent / library / "pgxs/src/test/isolation/isolationtester"
        if os.access(path, os.X_OK):
            return path
    sys.exit(f"No isolationtester was found beside {binaries}. Debian's postgresql has it.")


def main():
    from deadheat.targets.database_kinds import open_databases

    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
    from environment import environment_with

    with tempfile.TemporaryDirectory() as folder, open_databases("postgres") as server:
        url, tester = server.private.url, find_isolationtester(server.private.binaries)
        python = environment_with(Path(folder, "frontrun"), FRONTRUN)
        # By name: how to measure it, and which of the two others it must match.
        entries = {
            "frontrun 0.7.0, a connection per call": (partial(by_frontrun, server, python), ""),
            "isolationtester": (partial(by_isolationtester, server, tester), ""),
            "`race()`, a connection per call": (partial(by_race, url, keep=False), ""),
            "`race()`, connections kept": (partial(by_race, url, keep=True), "both"),
            "`check --engine explore`": (partial(by_check, url, "Claims", folder), "both"),
            "the same, on a lease store with release and expiry": (
                partial(by_check, url, "Leases", folder),
                "both",
            ),
        }
        # In rotation, so that a change in the machine's load falls on all alike.
        rounds = [[measure() for measure, _ in entries.values()] for _ in range(ROUNDS)]
    rates = [statistics.median(each) for each in zip(*rounds, strict=True)]
    frontrun, isolationtester, missed = rates[0], rates[1], []
    print("| | schedules a second | × frontrun | × isolationtester |\n|---|--:|--:|--:|")
    for (name, (_, held)), rate in zip(entries.items(), rates, strict=True):
        print(f"| {name} | {rate:,.0f} | {rate / frontrun:.1f} | {rate / isolationtester:.2f} |")
        if held and rate < max(frontrun * TIMES_FRONTRUN, isolationtester * TIMES_ISOLATIONTESTER):
            missed.append(name)
    print(
        f"\nMedians of {ROUNDS}. Target, with connections kept: {TIMES_FRONTRUN} × frontrun and "
        f"{TIMES_ISOLATIONTESTER} × isolationtester. "
        + (f"Missed by: {'; '.join(missed)}." if missed else "Met.")
    )
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(under_frontrun(sys.argv[1]) if sys.argv[1:] else main())
