"""An adapter for deadheat's claims contract. Replace each method's body with a call to your code.

Only `claim` is required. deadheat checks more as you add post, join, leave, dm and inbox.
"""

import time

from sqlalchemy import create_engine, text

CREATE = text("""
    CREATE TABLE claim (
        message TEXT PRIMARY KEY,
        holder TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL
    )""")
# One statement decides, and keeps the row locked whether it wins or not.
TAKE = text("""
    INSERT INTO claim VALUES (:message, :handle, :expires_at)
    ON CONFLICT (message) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
    WHERE claim.expires_at <= :now""")
HOLDER = text("SELECT holder FROM claim WHERE message = :message")
RELEASE = text("DELETE FROM claim WHERE message = :message AND holder = :handle")
AGE = text("UPDATE claim SET expires_at = expires_at - :seconds")


class Store:
    databases = ["sqlite", "postgres"]
    ttl = 300

    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch database."""
        self.engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://", 1))

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        with self.engine.begin() as db:
            db.execute(CREATE)

    def claim(self, message: str, handle: str) -> dict[str, str]:
        now = time.time()
        values = {"message": message, "handle": handle, "now": now, "expires_at": now + self.ttl}
        with self.engine.begin() as db:
            if db.execute(TAKE, values).rowcount == 1:
                return {"outcome": "claimed"}
            holder: str = db.execute(HOLDER, values).scalar_one()
        return {"outcome": "held"} if holder == handle else {"outcome": "lost", "holder": holder}

    def release(self, message: str, handle: str) -> bool:
        with self.engine.begin() as db:
            return db.execute(RELEASE, {"message": message, "handle": handle}).rowcount == 1

    def advance(self, seconds: float) -> None:
        """Lets deadheat test expiry without waiting: every claim gets this much older."""
        with self.engine.begin() as db:
            db.execute(AGE, {"seconds": seconds})
