"""How fast `deadheat race` is.

It times the whole command on a correct shop with five requests, beside an earlier commit from this
repository's history. It then gives the schedules a second on a smaller service, beside `race()` on
the same statements, and counts the barrier bursts that find that service's double spend. With the
argument `serve`, this file is the smaller service.
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from psycopg_pool import ConnectionPool

ROUNDS, BURSTS, LEAST_SHARE = 3, 200, 0.25
#: The last commit that raced on one core, and the share of its time that the shop may take.
ONE_CORE, MOST_TIME = "1e5764f", 0.5
HERE = Path(__file__).resolve().parent
SCHEMA = "create table coupon (uses int); insert into coupon values (1)"
FILE = """
serve = "{python} {script} serve {flag}"
seed = "{schema}"

[[request]]
method = "POST"
path = "/redeem"
"""


def redeem(db, lock):
    with db.transaction():
        [uses] = db.execute(f"select uses from coupon {'for update' * lock}").fetchone()
        if uses > 0:
            db.execute("update coupon set uses = uses - 1")
    return uses > 0


def serve(lock):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with pool.connection() as db:
                status = 200 if redeem(db, lock) else 409
            self.send_response_only(status)
            self.end_headers()

    with ConnectionPool(os.environ["DATABASE_URL"], min_size=2) as pool:
        ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()


def run_race(text, *flags, **environment):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "race.toml").write_text(text)
        command = [sys.executable, "-m", "deadheat.harness", "race", "race.toml", "--json", *flags]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True
        )
    return json.loads(done.stdout)


def time_the_shop(*flags, **environment):
    """The seconds from the command's start to its exit, and the schedules that it played."""
    from shop_service import ROUTES

    program = f"{sys.executable} {HERE / 'shop_service.py'}"
    text = f'serve = "{program}"\nsetup = "{program} setup"\n'
    text += "".join(f'[[request]]\nmethod = "POST"\npath = "/{name}"\n' for name in ROUTES)
    start = time.perf_counter()
    result = run_race(text, "--seed=1", *flags, **environment)
    assert (result["verdict"], result["caveat"]) == ("pass", ""), result
    return time.perf_counter() - start, sum(run["schedules"] for run in result["runs"])


def shop_is_fast_enough():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "deadheat").mkdir()
        archive = subprocess.check_output(["git", "archive", ONE_CORE], cwd=HERE.parent)
        subprocess.run(["tar", "-x"], input=archive, cwd=Path(folder, "deadheat"), check=True)
        rows = {ONE_CORE: time_the_shop(PYTHONPATH=folder)}
    rows |= {"Now, one worker": time_the_shop("--workers=1"), "Now": time_the_shop()}
    print("| A shop with five requests | Seconds | Schedules | Ratio |\n|---|--:|--:|--:|")
    for name, (seconds, schedules) in rows.items():
        print(f"| {name} | {seconds:.1f} | {schedules:,} | {seconds / rows[ONE_CORE][0]:.2f} |")
    met = rows["Now"][0] <= MOST_TIME * rows[ONE_CORE][0]
    print(f"\nThe last ratio may be at most {MOST_TIME}{' (missed)' * (not met)}.\n", flush=True)
    return met


def race_file(server, flag):
    text = FILE.format(python=sys.executable, script=__file__, flag=flag, schema=SCHEMA)
    return run_race(text, "--db", server)


def file_rate(server):
    result = race_file(server, "lock")
    assert result["verdict"] == "pass", result
    return result["runs"][0]["schedules"] / result["runs"][0]["seconds"]


def function_rate(server):
    from deadheat.stress import race

    def setup(url):
        with psycopg.connect(url) as db:
            db.execute(SCHEMA)

    connect = cache(psycopg.connect)
    covered = race(setup, *[lambda url: redeem(connect(url), lock=True)] * 2, db=server)
    return covered.schedules / covered.seconds


def bursts_that_find_it(source):
    """Two requests released by a barrier, with nothing between the service and the server."""
    from deadheat.targets.guard.allow import Allow
    from deadheat.targets.guard.guard import guarding
    from deadheat.targets.service import Service

    def request(_):
        connection = http.client.HTTPConnection("127.0.0.1", service.port)
        barrier.wait()
        connection.request("POST", "/redeem")
        return connection.getresponse().status

    barrier, found = threading.Barrier(2), 0
    with (
        source.scratch() as database,
        psycopg.connect(database.url, autocommit=True) as db,
        guarding(Allow()) as guard,
    ):
        db.execute(SCHEMA)
        service = Service(
            f"{sys.executable} {__file__} serve", {"DATABASE_URL": database.url}, guard, "service"
        )
        try:
            assert service.why_not_up(30) is None
            with ThreadPoolExecutor(2) as threads:
                for _ in range(BURSTS):
                    db.execute("update coupon set uses = 1")
                    found += list(threads.map(request, range(2))) == [200, 200]
        finally:
            service.stop()
    return found


def main():
    from deadheat.targets.database_kinds import open_databases

    is_fast_enough = shop_is_fast_enough()
    with open_databases("postgres") as source:
        server = source.private.url
        rates = [(function_rate(server), file_rate(server)) for _ in range(ROUNDS)]
        [finding], found = race_file(server, "")["findings"], bursts_that_find_it(source)
    functions, file = map(statistics.median, zip(*rates, strict=True))
    print(f"race(), connections kept: {functions:.0f} schedules a second")
    print(f"deadheat race: {file:.0f}, which is {file / functions:.2f} of that")
    print(f"It finds the double spend at {finding['where']}; repeated {finding['repeated']}")
    print(f"Barrier bursts that find it: {found} of {BURSTS}")
    return file / functions < LEAST_SHARE or not is_fast_enough


if __name__ == "__main__":
    sys.exit(serve("lock" in sys.argv) if "serve" in sys.argv else main())
