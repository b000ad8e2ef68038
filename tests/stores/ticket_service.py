"""A web service for `deadheat race`, with a route for each way to answer or to send SQL."""

import functools
import itertools
import os
import queue
import sqlite3
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

URL = os.environ["DATABASE_URL"]
events, in_flight, calls = queue.SimpleQueue(), [], itertools.count()


def connect():
    if URL.startswith("sqlite"):
        return closing(sqlite3.connect(URL.removeprefix("sqlite:///"), isolation_level=None))
    return psycopg.connect(URL, autocommit=True)


def run(*statements):
    with connect() as db:
        for statement in statements:
            cursor = db.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def next_number():
    """Two callers may be told the same one."""
    return run("update ticket set n = n + 1", "select n from ticket")


def add_unsafely():
    seen = run("select n from ticket")
    time.sleep(0.005 * URL.startswith("sqlite"))
    run(f"update ticket set n = {seen + 1}")


@functools.cache
def the_connection():
    return psycopg.connect(URL, autocommit=True)


def flush():
    while True:
        time.sleep(0.6)
        if count := events.qsize():
            rows = ", ".join(f"({events.get()})" for _ in range(count))
            run(f"insert into batch values {rows}")


def poll():
    with connect() as db:
        while True:
            db.execute("select n from batch")
            time.sleep(0.01)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        getattr(self, self.path.split("/")[-1])()

    do_GET = do_POST

    def send(self, status, body="", length=None, **headers):
        self.send_response(status)
        self.send_header("Content-Length", length or len(body))
        for name, values in headers.items():
            for value in [values] if isinstance(values, str) else values:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def hints(self):
        for status in (102, 103):
            self.send_response_only(status)
            self.end_headers()
        self.send(200, str(next_number()))

    def long(self):
        self.send(200, "x" * (5 << 20) + str(next_number()))

    def cut_short(self):
        seen = run("select n from ticket")
        fresh = run("update ticket set n = n + 1 returning n") == seen + 1
        self.send(200, "whole", length=5 if fresh else 50)

    def cookies(self):
        attributes = ["kept=1; Path=/; Secure; Domain=shop.example", "gone=1; Path=/", "admin=1"]
        self.send(200, Set_Cookie=attributes)

    def forget(self):
        self.send(200, Set_Cookie="gone=; Path=/; Expires=Thu, 01 Jan 1970 00:00:00 GMT")

    def echo(self):
        run("update ticket set n = n + 1")
        self.send(200, self.headers["Cookie"])

    def to_login(self):
        run("insert into session values (1)")
        self.send(302, Location="/users/sign_in")

    def later(self, work=add_unsafely):
        self.send(202)
        threading.Timer(0.03, work).start()

    def later_at_last(self):
        """Its first call does no work. The next four do theirs in time, and all others late."""
        if 1 <= (number := next(calls)) <= 4:
            add_unsafely()
        self.send(202)
        if number > 4:
            threading.Timer(0.3, add_unsafely).start()

    def later_safely(self):
        self.later(lambda: run("update ticket set n = n + 1"))

    def buffered(self):
        run("update ticket set n = n + 1")
        events.put(1)
        run("insert into session values (1)")
        self.send(200)

    def shared(self):
        db = the_connection()
        db.execute("begin")
        db.execute("select pg_advisory_xact_lock(1)")
        (seen,) = db.execute("select n from ticket").fetchone()
        db.execute("update ticket set n = %s", [seen + 1])
        db.execute("commit")
        self.send(200)

    def reads_like_the_poller(self):
        """It does so only while it has a lock that another request may be waiting for."""
        in_flight.append(self)
        with connect() as db, db.transaction():
            db.execute("update ticket set n = n + 1")
            db.execute("select n from ticket")
            if len(in_flight) > 1:
                db.execute("select n from batch")
            db.execute("select count(*) from ticket")
        in_flight.remove(self)
        self.send(200)

    def hangs(self):
        seen = run("select n from ticket")
        if run("select count(*) from session") != seen:
            threading.Event().wait()
        run("insert into session values (1)", f"update ticket set n = {seen + 1}")
        self.send(200)


if __name__ == "__main__":
    if sys.argv[1:] == ["setup"]:
        tables = (f"create table {name} (n int)" for name in ("ticket", "session", "batch"))
        run(*tables, "insert into ticket values (0)")
    else:
        for work in (flush, *[poll] * ("POLL" in os.environ)):
            threading.Thread(target=work, daemon=True).start()
        ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
