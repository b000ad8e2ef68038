"""Targets that misbehave as processes, whatever they do as stores."""

import ctypes
import os
import sys
import time
from pathlib import Path

import psycopg


class Tame:
    def __init__(self, url):
        self.url = url
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("create table lease (id text primary key)")

    def claim(self, message, handle):
        sql = "insert into lease values (%s) on conflict do nothing"
        won = self.db.execute(sql, (message,)).rowcount == 1
        self.then()
        return won

    def then(self):
        pass


class Sleeps(Tame):
    def then(self):
        time.sleep(1000)


class Spins(Tame):
    def then(self):
        while True:
            pass


class HoldsTheInterpreter(Tame):
    def then(self):
        sum(range(10**18))


class Polls(Tame):
    def then(self):
        while True:
            self.db.execute("select count(*) from lease")


class Exits(Tame):
    def then(self):
        print("my last words")
        sys.exit(0)


class Crashes(Tame):
    def then(self):
        ctypes.string_at(0)


class FloodsForEver(Tame):
    def then(self):
        while True:
            os.write(1, b"flood\n" * 10_000)


class Chatty(Tame):
    def then(self):
        print('{"ok": true}\n' * 10_000)


class Leaks(Tame):
    kept = []

    def then(self):
        self.kept += [psycopg.connect(self.url) for _ in range(10)]


class ShowsItsUrl(Tame):
    def then(self):
        raise RuntimeError(f"trouble at {self.url}, with {self.db.info.password}")


class Signals(Tame):
    """Says when it is in a call, and stays there."""

    def then(self):
        Path("busy").touch()
        time.sleep(1000)
