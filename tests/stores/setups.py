"""Stores that promise concurrent-setup. Those named Broken… have one fault each in their start."""

import json
import os
import sqlite3
import sys

import psycopg

TABLE = "create table if not exists lease (id text primary key, holder text)"


class Locked:
    promises = ["concurrent-setup"]

    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        with self.db.transaction():
            self.db.execute("select pg_advisory_xact_lock(1)")
            self.db.execute(TABLE)

    def claim(self, message, handle):
        sql = "insert into lease values (%s, %s) on conflict do nothing"
        return self.db.execute(sql, [message, handle]).rowcount == 1


class BrokenIfNotExists(Locked):
    def setup(self):
        self.db.execute(TABLE)


class BrokenLeavesItToTheOther(Locked):
    def setup(self):
        with self.db.transaction():
            if self.db.execute("select pg_try_advisory_xact_lock(1)").fetchone()[0]:
                self.db.execute(TABLE)


class Lite:
    """It has no `setup`, and makes its tables as it is created."""

    databases = ["sqlite"]
    promises = ["concurrent-setup"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 30, isolation_level=None)
        self.start()

    def start(self):
        self.db.execute(TABLE)

    def claim(self, message, handle):
        sql = "insert or ignore into lease values (?, ?)"
        return self.db.execute(sql, [message, handle]).rowcount == 1


class BrokenLooksThenCreates(Lite):
    def start(self):
        if not self.db.execute("select 1 from sqlite_master where name = 'lease'").fetchall():
            self.db.execute(TABLE.replace("if not exists", ""))


class BrokenSeedsTwice(Lite):
    """Both starts succeed. The second row of settings then makes every loser a winner."""

    def start(self):
        self.db.execute(TABLE)
        self.db.execute("create table if not exists settings (version)")
        if not self.db.execute("select 1 from settings").fetchall():
            self.db.execute("insert into settings values (1)")

    def claim(self, message, handle):
        [(rows,)] = self.db.execute("select count(*) from settings").fetchall()
        return super().claim(message, handle) or rows > 1


class StartsWellAndAlwaysWins(Lite):
    def claim(self, message, handle):
        return super().claim(message, handle) or True


class BrokenCounter(Lite):
    """For a contract of one's own. Its `setup` works only once."""

    def start(self):
        pass

    def setup(self):
        self.db.execute("create table counter (key text)")

    def add(self, key):
        self.db.execute("insert into counter values (?)", [key])

    def total(self, key):
        return self.db.execute("select count(*) from counter where key = ?", [key]).fetchall()[0][0]


def serve(name, url):
    """As a program, which sets its database up before it reads its first request."""
    store = globals()[name](url)
    store.setup()
    declared = {"ops": ["claim"], "promises": store.promises}
    for request in map(json.loads, sys.stdin):
        result = declared if request["op"] == "describe" else store.claim(**request["args"])
        print(json.dumps({"ok": result}), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], os.environ["DATABASE_URL"])
