"""A model with no bound on its states, and stores of every kind for it, on SQLite.

Run as a program, it serves one of the stores: `counters.py STORE` on the exec protocol, and
`counters.py STORE URL` over HTTP, on a port that it prints.
"""

import json
import os
import sqlite3
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hypothesis import strategies as st

from deadheat.models import operation


class Counter:
    def __init__(self):
        self.count = 0

    @operation(by=st.integers(-2, 1000))
    def add(self, by):
        if by < 0:
            raise ValueError("a counter only grows")
        self.count += by
        return self.count

    @operation()
    def get(self):
        return self.count


class Counters:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 10, isolation_level=None)

    def setup(self):
        self.db.execute("pragma journal_mode = wal")
        self.db.execute("create table if not exists counter (key text primary key, n integer)")

    def add(self, key, by):
        if by < 0:
            raise ValueError("a counter only grows")
        return self._add(key, by)

    def _add(self, key, by):
        sql = """insert into counter values (?, ?) on conflict do update set n = n + excluded.n
                 returning n"""
        return self.db.execute(sql, [key, by]).fetchall()[0][0]

    def get(self, key):
        rows = self.db.execute("select n from counter where key = ?", [key]).fetchall()
        return rows[0][0] if rows else 0


class BrokenReadsThenWrites(Counters):
    def _add(self, key, by):
        count = self.get(key) + by
        self.db.execute("insert or replace into counter values (?, ?)", [key, count])
        return count


class BrokenAcceptsAnything(Counters):
    def add(self, key, by):
        return self._add(key, by)


class BrokenKeepsOneByte(Counters):
    def get(self, key):
        return super().get(key) % 256


class BrokenCaseBlind(Counters):
    def add(self, key, by):
        return super().add(key.lower(), by)

    def get(self, key):
        return super().get(key.lower())


class LacksGet(Counters):
    get = None


class RenamesAParameter(Counters):
    def add(self, key, amount):
        return super().add(key, amount)


def reply(store, op, args):
    if op == "describe":
        return {"ok": {"ops": ["setup", "add", "get"], "databases": ["sqlite"]}}
    try:
        return {"ok": getattr(store(), op)(**args)}
    except ValueError as error:
        return {"error": {"kind": "rejected", "message": str(error)}}


def serve(cls, url):
    local = threading.local()

    def store():
        local.store = getattr(local, "store", None) or cls(url)
        return local.store

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(reply(store, self.path.rpartition("/")[2], args)).encode()
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    if len(sys.argv) > 2:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.serve_forever()
    for request in map(json.loads, sys.stdin):
        print(json.dumps(reply(store, request["op"], request.get("args"))), flush=True)


if __name__ == "__main__":
    serve(globals()[sys.argv[1]], sys.argv[2] if sys.argv[2:] else os.environ["DATABASE_URL"])
