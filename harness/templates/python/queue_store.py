"""An adapter for deadheat's queue contract. Replace each method's body with a call to your code.

`put`, `take` and `ack` are required. deadheat checks more as you add take_many and put_once. If
expired jobs return only through a sweeper, offer that as `reap(queue)`.
"""

import sqlite3
import time
import uuid
from typing import Any

import psycopg


class Store:
    databases = ["sqlite", "postgres"]
    ttl = 300
    # Remove these if your queue settles a job by its id, whichever attempt asks.
    promises = ["fenced-ack", "fenced-fail", "fenced-extend"]

    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch database."""
        self.db: Any
        if url.startswith("sqlite"):
            self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 10, isolation_level=None)
            # SQLite has one writer at a time, and so needs no row locks.
            self.placeholder, self.lock = "?", ""
        else:
            self.db = psycopg.connect(url, autocommit=True)
            self.placeholder, self.lock = "%s", "FOR UPDATE SKIP LOCKED"

    def execute(self, sql: str, *values: object) -> Any:
        return self.db.execute(sql.replace("?", self.placeholder), values)

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        self.execute("""
            CREATE TABLE job (queue TEXT, id TEXT, receipt TEXT, held_until FLOAT DEFAULT 0,
                              PRIMARY KEY (queue, id))""")

    def put(self, queue: str, job: str) -> None:
        self.execute("INSERT INTO job (queue, id) VALUES (?, ?)", queue, job)

    def take(self, queue: str, worker: str) -> dict[str, str] | None:
        """The receipt may be any JSON value. It comes back with the ack, the fail or the extend."""
        # One statement finds the job and holds it. With two, both workers could get the same one.
        take = f"""
            UPDATE job SET receipt = ?, held_until = ? WHERE (queue, id) = (
                SELECT queue, id FROM job WHERE queue = ? AND held_until <= ? LIMIT 1 {self.lock})
            RETURNING id"""
        receipt, now = uuid.uuid4().hex, time.time()
        taken = self.execute(take, receipt, now + self.ttl, queue, now).fetchall()
        return {"job": taken[0][0], "receipt": receipt} if taken else None

    def ack(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return self.settle("DELETE FROM job", queue, job, receipt)

    def fail(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return self.settle("UPDATE job SET receipt = NULL, held_until = 0", queue, job, receipt)

    def extend(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        until = time.time() + self.ttl
        return self.settle("UPDATE job SET held_until = ?", until, queue, job, receipt)

    def settle(self, change: str, *values: object) -> bool:
        # The receipt keeps a worker whose attempt has expired from ending the next one.
        sql = f"{change} WHERE queue = ? AND id = ? AND receipt = ?"
        return bool(self.execute(sql, *values).rowcount)

    def advance(self, seconds: float) -> None:
        """Lets deadheat test expiry without waiting: every attempt gets this much older."""
        self.execute("UPDATE job SET held_until = held_until - ?", seconds)
