"""Stores that differ in what they do when a fault strikes. Those named Broken… have one fault."""

import json
from pathlib import Path

import psycopg
from postgres_claims import Expiring, Releasing
from transcripts import Log, validate


def retried(method):
    def call(self, **args):
        try:
            return method(self, **args)
        except psycopg.OperationalError:
            self.__init__(self.url)
            return method(self, **args)

    return call


class BrokenRetriesClaims(Releasing):
    claim = retried(Releasing.claim)


class BrokenRetriesReleases(Releasing):
    release = retried(Releasing.release)


class RetriesAndAsks(Releasing):
    @retried
    def claim(self, message, handle):
        super().claim(message, handle)
        sql = "select holder from lease where id = %s"
        (holder,) = self.db.execute(sql, (message,)).fetchone()
        return holder == handle


class BrokenDatesLater(Expiring):
    """A claim whose process dies before its second statement never expires."""

    def claim(self, message, handle):
        sql = """insert into lease values (%s, %s, null) on conflict (id)
            do update set holder = excluded.holder, until = null where lease.until <= now()"""
        if won := self.db.execute(sql, (message, handle)).rowcount == 1:
            sql = "update lease set until = now() + interval '60 s' where id = %s"
            self.db.execute(sql, (message,))
        return won


class BrokenQuotesItsQuery(Log):
    def persist(self, chat, messages):
        try:
            super().persist(chat, messages)
        except psycopg.Error as error:
            raise RuntimeError(f"Failed query: {'?, ' * 2000} params: {messages}") from error


class BrokenRetriesBlindly(Log):
    """It may store an id that it is sent twice, but not one that it is sent once."""

    waive = ["idempotent", "insert-only"]

    def __init__(self, url):
        super().__init__(url)
        self.url = url

    def setup(self):
        super().setup()
        self.db.execute("alter table entry drop constraint entry_pkey")

    @retried
    def persist(self, chat, messages):
        validate(messages)
        with self.db.transaction():
            self.db.execute(self.lock, (chat,))
            for message in messages:
                self.db.execute(self.insert, (chat, message["id"], json.dumps(message)))


class BrokenLockFile(Releasing):
    """Its `finally` runs when the connection is cut, and not when the process is killed."""

    def claim(self, message, handle):
        lock = Path(f"{message}.lock")
        lock.touch(exist_ok=False)
        try:
            return super().claim(message, handle)
        finally:
            lock.unlink()
