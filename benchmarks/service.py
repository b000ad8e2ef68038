"""Schedules a second of `deadheat race` on a small service, beside `race()` on the same statements.

It also counts the barrier bursts that find the service's double spend. With the argument `serve`,
this file is that service.
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from psycopg_pool import ConnectionPool

ROUNDS, BURSTS, LEAST_SHARE = 3, 200, 0.25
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


def race_file(server, flag):
    with tempfile.TemporaryDirectory() as folder:
        text = FILE.format(python=sys.executable, script=__file__, flag=flag, schema=SCHEMA)
        Path(folder, "race.toml").write_text(text)
        command = [sys.executable, "-m", "deadheat.harness", "race", "race.toml", "--json"]
        done = subprocess.run([*command, "--db", server], cwd=folder, capture_output=True)
    return json.loads(done.stdout)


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

    with open_databases("postgres") as source:
        server = source.private.url
        rates = [(function_rate(server), file_rate(server)) for _ in range(ROUNDS)]
        [finding], found = race_file(server, "")["findings"], bursts_that_find_it(source)
    functions, file = map(statistics.median, zip(*rates, strict=True))
    print(f"race(), connections kept: {functions:.0f} schedules a second")
    print(f"deadheat race: {file:.0f}, which is {file / functions:.2f} of that")
    print(f"It finds the double spend at {finding['where']}; repeated {finding['repeated']}")
    print(f"Barrier bursts that find it: {found} of {BURSTS}")
    return file / functions < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(serve("lock" in sys.argv) if "serve" in sys.argv else main())
