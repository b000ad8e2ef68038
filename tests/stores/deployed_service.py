"""A service whose races need more than two requests on one instance.

Each route has a race unless `fixed` is among its arguments. The others say how it is deployed.
"""

import fcntl
import os
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path

WAYS = set(sys.argv[1:])
URL = os.environ["DATABASE_URL"]
IS_SQLITE = URL.startswith("sqlite")
TABLES = """
create table coupon (uses int); insert into coupon values (1);
create table account (balance int); insert into account values (0);
create table reset (who text); create table visit (who text); create table seat (who text)
"""
mutex, logged_in = threading.Lock(), []


def connect():
    if IS_SQLITE:
        return closing(sqlite3.connect(URL.removeprefix("sqlite:///"), isolation_level=None))
    import psycopg

    return psycopg.connect(URL, autocommit=True)


def value(db, sql):
    return db.execute(sql).fetchall()[0][0]


@contextmanager
def locked_if_fixed(db):
    if "fixed" not in WAYS:
        yield
        return
    db.execute("begin immediate" if IS_SQLITE else "begin")
    if not IS_SQLITE:
        db.execute("select from account for update")
    yield
    db.execute("commit")


def redeem(db):
    with mutex if "mutex" in WAYS else nullcontext(), locked_if_fixed(db):
        if uses := value(db, "select uses from coupon"):
            db.execute("update coupon set uses = uses - 1")
    return 200 if uses else 409


def reset(db):
    """Three for each user."""
    with locked_if_fixed(db):
        if is_allowed := value(db, "select count(*) from reset") < 3:
            db.execute("insert into reset values ('ann')")
    return 200 if is_allowed or "silent" in WAYS else 429


def deposit(db):
    """It tries twice. The second try must be as careful as the first."""
    for attempt in range(2):
        balance = value(db, "select balance from account")
        unchanged = f"where balance = {balance}" if not attempt or "fixed" in WAYS else ""
        if db.execute(f"update account set balance = {balance + 1} {unchanged}").rowcount:
            return 200
    return 409


def export(db):
    """At most two at once. A third fails, and the broken one then leaves its seat taken."""
    who = f"{os.getpid()} {threading.get_ident()}"
    db.execute(f"insert into seat values ('{who}')")
    is_full = value(db, "select count(*) from seat") > 2
    if not is_full or "fixed" in WAYS:
        db.execute(f"delete from seat where who = '{who}'")
    return 429 if is_full else 200


def visit(db):
    db.execute("insert into visit values ('ann')")
    return 200


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        logged_in.extend([True] * (self.path == "/login"))
        status = 200 if logged_in or "memory-login" not in WAYS else 401
        if status == 200 and self.path != "/login":
            with connect() as db:
                status = globals()[self.path[1:]](db)
        self.send_response_only(status)
        self.end_headers()


def make_tables():
    with connect() as db:
        if IS_SQLITE:
            db.execute(f"pragma journal_mode = {'delete' if 'journal' in WAYS else 'wal'}")
        for sql in TABLES.split(";"):
            db.execute(sql)


if __name__ == "__main__":
    if "setup" in WAYS:
        sys.exit(make_tables())
    if "new-tables" in WAYS:
        with connect() as db:
            for table in ("coupon", "account", "reset", "visit", "seat"):
                db.execute(f"drop table {table}")
        make_tables()
    if "pid-file" in WAYS:
        fcntl.flock(pid_file := Path("pid").open("w"), fcntl.LOCK_EX | fcntl.LOCK_NB)  # noqa: SIM115
    server = HTTPServer if "one-thread" in WAYS else ThreadingHTTPServer
    server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
