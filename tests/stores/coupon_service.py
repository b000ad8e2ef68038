"""A small web service for `deadheat race`. Its arguments name the ways in which it misbehaves."""

import json
import os
import sqlite3
import sys
import threading
import time
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WAYS = set(sys.argv[1:])
URL = os.environ["DATABASE_URL"]
IS_SQLITE = URL.startswith("sqlite") or "own-database" in WAYS
TOKEN, COOKIE = uuid.uuid4().hex * 8, uuid.uuid4().hex
seen = []


def connect():
    if IS_SQLITE:
        file = "own.db" if "own-database" in WAYS else URL.removeprefix("sqlite:///")
        return closing(sqlite3.connect(file, isolation_level=None))
    import psycopg

    return psycopg.connect(URL, autocommit=True)


def redeem(db):
    if "atomic" in WAYS:
        return db.execute("update coupon set uses = uses - 1 where uses > 0").rowcount
    if db.execute("select uses from coupon").fetchone()[0] < 1:
        return False
    time.sleep(0.002 * IS_SQLITE)
    return db.execute("update coupon set uses = uses - 1").rowcount


def deposit():
    """It tries again when its connection breaks."""
    for _ in range(2):
        try:
            with connect() as db:
                if "no-transaction" in WAYS:
                    db.execute("update coupon set uses = uses + 1")
                    db.execute("insert into deposit values (gen_random_uuid())")
                else:
                    with db.transaction():
                        db.execute("update coupon set uses = uses + 1")
            return 200
        except Exception:
            if "retry" not in WAYS:
                break
    return 500


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, reply = self.route(body)
        self.send_response(status)
        self.send_header("set-cookie", f"sid={COOKIE}; Path=/")
        self.send_header("location", "http://elsewhere.invalid/")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def route(self, body):
        if self.path == "/login":
            return 302, {"user": {"token": TOKEN}, "coupons": ["X"], "echo": json.loads(body)}
        if self.path == "/deposit":
            return deposit(), {}
        if self.path != "/coupons/X/redeem":
            return 404, {}
        if "dies" in WAYS:
            print("out of coupons, and of patience", file=sys.stderr)
            os._exit(3)
        seen.append(self.path)
        with connect() as db:
            if "login" in WAYS:
                db.execute("select length(%s) from coupon", [TOKEN])
                given = self.headers["authorization"], self.headers["cookie"]
                if given != (f"Bearer {TOKEN}", f"sid={COOKIE}"):
                    return 401, {}
            if "memory" in WAYS and len(seen) > 1:
                return 409, {}
            return (201, {"id": str(uuid.uuid4())}) if redeem(db) else (409, {})


def beat():
    with connect() as db:
        while True:
            db.execute("update heartbeat set beats = beats + 1")
            time.sleep(0.02)


if __name__ == "__main__":
    if "setup" in WAYS or "own-database" in WAYS:
        with connect() as db:
            for table in ("coupon (uses int)", "deposit (id text)", "heartbeat (beats int)"):
                db.execute(f"create table {table}")
            for table in ("coupon", "heartbeat"):
                db.execute(f"insert into {table} values (1)")
    if "heartbeat" in WAYS:
        threading.Thread(target=beat, daemon=True).start()
    if "setup" not in WAYS:
        ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
