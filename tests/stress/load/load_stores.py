"""Small stores to put under load. Each imports its own driver, so that starting one is cheap.

As a program, this file is an exec: target.
"""

import json
import os
import sqlite3
import sys
import time
from pathlib import Path

TABLE = "create table lease (id text primary key, holder text, until integer default 60)"
TAKE = "insert into lease values (%s, %s) on conflict do nothing"


class Leases:
    def __init__(self, url):
        import psycopg

        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute(TABLE)

    def claim(self, message, handle):
        return self.db.execute(TAKE, (message, handle)).rowcount == 1


class Expiring(Leases):
    ttl = 60

    def claim(self, message, handle):
        sql = """insert into lease values (%s, %s) on conflict (id)
            do update set holder = excluded.holder, until = 60 where lease.until <= 0"""
        return self.db.execute(sql, (message, handle)).rowcount == 1

    def release(self, message, handle):
        sql = "delete from lease where id = %s and holder = %s"
        return self.db.execute(sql, (message, handle)).rowcount == 1

    def advance(self, seconds):
        self.db.execute("update lease set until = until - %s where until > 0", (seconds,))


class Slow(Leases):
    def claim(self, message, handle):
        self.db.execute("select pg_sleep(0.02)")
        return super().claim(message, handle)


class Psycopg2:
    """Its sleep yields to gevent, though its driver does not."""

    def __init__(self, url):
        import psycopg2

        self.db = psycopg2.connect(url)

    def setup(self):
        with self.db, self.db.cursor() as cursor:
            cursor.execute(TABLE)

    def claim(self, message, handle):
        with self.db, self.db.cursor() as cursor:
            cursor.execute(TAKE, (message, handle))
            time.sleep(0.001)
            return cursor.rowcount == 1


class Asyncpg:
    def __init__(self, url):
        self.url, self.db = url, None

    async def run(self, sql, *values):
        import asyncpg

        self.db = self.db or await asyncpg.connect(self.url)
        return await self.db.execute(sql, *values)

    async def setup(self):
        await self.run(TABLE)

    async def claim(self, message, handle):
        return await self.run(TAKE % ("$1", "$2"), message, handle) == "INSERT 0 1"


class Lite:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 60, isolation_level=None)
        self.db.execute("pragma synchronous = off")

    def setup(self):
        self.db.executescript(f"pragma journal_mode = wal; {TABLE}")

    def claim(self, message, handle):
        sql = "insert into lease values (?, ?, 60) on conflict do nothing"
        return self.db.execute(sql, (message, handle)).rowcount == 1


class CheckThenWrite(Lite):
    def claim(self, message, handle):
        if self.db.execute("select 1 from lease where id = ?", (message,)).fetchall():
            return False
        time.sleep(0.02)
        self.db.execute("insert or replace into lease values (?, ?, 60)", (message, handle))
        return True


class ThirdHangs(Lite):
    def claim(self, message, handle):
        if handle.endswith("c3"):
            time.sleep(600)
        return super().claim(message, handle)


class ThirdExits(Leases):
    def claim(self, message, handle):
        if handle.endswith("c3"):
            os._exit(9)
        return super().claim(message, handle)


class Log:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = Lite(url).db

    def setup(self):
        self.db.execute("pragma journal_mode = wal")
        self.db.execute("create table entry (chat, id, body, unique (chat, id))")

    def create_chat(self, chat):
        pass

    def persist(self, chat, messages):
        with self.db:
            self.db.execute("begin immediate")
            self.insert(chat, messages)

    def insert(self, chat, messages):
        for each in messages:
            row = (chat, each["id"], json.dumps(each))
            self.db.execute("insert or ignore into entry values (?, ?, ?)", row)
            time.sleep(0.001)

    def read(self, chat):
        rows = self.db.execute("select body from entry where chat = ? order by rowid", (chat,))
        return [{"message": json.loads(body)} for (body,) in rows]


class LogWithoutTransaction(Log):
    def persist(self, chat, messages):
        self.insert(chat, messages)


def serve():
    store = Lite(os.environ["DATABASE_URL"])
    for line in sys.stdin:
        request = json.loads(line)
        if request["op"] == "describe":
            answer = {"ops": ["setup", "claim"], "databases": ["sqlite"]}
        elif request["op"] == "setup":
            answer = store.setup()
        elif request["args"]["handle"].endswith("c5"):
            sys.exit(7)
        else:
            Path("programs", str(os.getpid())).touch()
            time.sleep(0.02)
            answer = store.claim(**request["args"])
        print(json.dumps({"ok": answer}), flush=True)


if __name__ == "__main__":
    serve()
