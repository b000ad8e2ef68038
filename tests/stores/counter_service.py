"""A service for racing on several workers. Each argument `WHEN:WHAT` makes it do something more.

WHEN is `start`, `request`, `overlap` (two requests are in flight), or `forked` (at the start of any
instance but the first). The set-up, which gets the argument `setup`, does those of `forked` too.
"""

import os
import signal
import socket
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
from psycopg_pool import ConnectionPool

kept, in_flight = [], []
DEEDS = {
    "file": lambda: Path("cache.txt").write_text("cached"),
    "folder": lambda: (Path("lock").mkdir(), Path("lock").rmdir()),
    "temporary": lambda: tempfile.NamedTemporaryFile().close(),
    "port": lambda: kept.append(socket.create_server(("127.0.0.1", int(os.environ["OTHER"])))),
    "socket": lambda: socket.socket(socket.AF_UNIX).bind(f"\0counter-{os.environ['OTHER']}"),
    "connect": lambda: socket.socket().connect_ex(("127.0.0.1", int(os.environ["OTHER"]))),
    "exit": lambda: os._exit(3),
    "hang": signal.pause,
}


def at(moment):
    for when, _, what in (argument.partition(":") for argument in sys.argv[1:]):
        if when == moment:
            DEEDS[what]()


def add(db):
    db.execute("update counter set n = n + 1")


def lose_an_update(db):
    [n] = db.execute("select n from counter").fetchone()
    db.execute("update counter set n = %s", [n + 10])


def read(db):
    db.execute("select n from counter")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        in_flight.append(self)
        at("request")
        if len(in_flight) > 1:
            at("overlap")
        with pool.connection() as db:
            {"/add": add, "/lose": lose_an_update, "/read": read}[self.path](db)
        in_flight.remove(self)
        self.send_response_only(200)
        self.end_headers()


if __name__ == "__main__":
    # The first worker is the command itself, which the tests make the leader of a process group.
    if os.getpgid(os.getppid()) != os.getppid():
        at("forked")
    url = os.environ["DATABASE_URL"]
    if "setup" in sys.argv:
        with psycopg.connect(url) as db:
            db.execute("create table counter (n int); insert into counter values (0)")
    else:
        at("start")
        options = {"autocommit": True, "prepare_threshold": None}
        with ConnectionPool(url, min_size=2, kwargs=options) as pool:
            pool.wait()
            ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
