"""An adapter for deadheat's claims contract. Replace each method's body with a call to your code.

Only `claim` is required. deadheat checks more as you add post, join, leave, dm and inbox.
"""

import sqlite3
import time
from typing import Any

import psycopg


class Store:
    databases = ["sqlite", "postgres"]
    ttl = 300

    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch database."""
        self.db: Any
        if url.startswith("sqlite"):
            self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 10, isolation_level=None)
            self.placeholder = "?"
        else:
            self.db = psycopg.connect(url, autocommit=True)
            self.placeholder = "%s"

    def execute(self, sql: str, *values: object) -> Any:
        return self.db.execute(sql.replace("?", self.placeholder), values)

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        self.execute("CREATE TABLE claim (message TEXT PRIMARY KEY, holder TEXT, expires_at FLOAT)")

    def claim(self, message: str, handle: str) -> dict[str, str]:
        look = "SELECT holder FROM claim WHERE message = ? AND expires_at > ?"
        # The WHERE makes this safe: without it, two who both saw no live claim would both win.
        take = """
            INSERT INTO claim VALUES (?, ?, ?) ON CONFLICT (message) DO UPDATE
            SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE claim.expires_at <= ?"""
        while True:
            now = time.time()
            for (holder,) in self.execute(look, message, now).fetchall():
                return {"outcome": "held" if holder == handle else "lost", "holder": holder}
            if self.execute(take, message, handle, now + self.ttl, now).rowcount == 1:
                return {"outcome": "claimed"}

    def release(self, message: str, handle: str) -> bool:
        free = "DELETE FROM claim WHERE message = ? AND holder = ?"
        return bool(self.execute(free, message, handle).rowcount)

    def advance(self, seconds: float) -> None:
        """Lets deadheat test expiry without waiting: every claim gets this much older."""
        self.execute("UPDATE claim SET expires_at = expires_at - ?", seconds)
