"""Claim stores on SQLite, as users write them. Those named Broken… have one fault each."""

import fcntl
import sqlite3
import time
from pathlib import Path

TABLE = "create table lease (id text, holder text)"
FIND = "select holder from lease where id = ?"
INSERT = "insert into lease values (?, ?)"


class Immediate:
    databases = ["sqlite"]
    begin, journal, patience = "begin immediate", "wal", 30

    def __init__(self, url):
        self.path = url.removeprefix("sqlite:///")
        self.db = sqlite3.connect(self.path, self.patience, isolation_level=None)

    def setup(self):
        self.db.executescript(f"pragma journal_mode = {self.journal}; {TABLE}")

    def claim(self, message, handle):
        with self.db:
            self.db.execute(self.begin)
            if self.db.execute(FIND, (message,)).fetchall():
                return False
            self.db.execute(INSERT, (message, handle))
            return True


class RollbackJournal(Immediate):
    journal = "delete"


class BrokenDeferred(Immediate):
    begin = "begin"


class BrokenDeferredJournal(BrokenDeferred):
    journal = "delete"


class BrokenImpatient(Immediate):
    patience = 0


class BusyRetry(BrokenDeferred):
    patience = 0

    def claim(self, message, handle):
        while True:
            try:
                return super().claim(message, handle)
            except sqlite3.OperationalError:
                time.sleep(0.001)


class BrokenImplicit(Immediate):
    """The driver begins a transaction at the first write, which is too late."""

    def claim(self, message, handle):
        db = sqlite3.connect(self.path, isolation_level="IMMEDIATE")
        try:
            if any(db.cursor().execute(FIND, (message,))):
                return False
            db.execute(INSERT, (message, handle))
            db.commit()
            return True
        finally:
            db.close()


class Aiosqlite(Immediate):
    async def claim(self, message, handle):
        import aiosqlite

        async with aiosqlite.connect(self.path, timeout=30, isolation_level=None) as db:
            await db.execute(self.begin)
            taken = await db.execute_fetchall(FIND, (message,))
            if not taken:
                await db.execute(INSERT, (message, handle))
            await db.commit()
            return not taken


class BrokenAiosqlite(Aiosqlite):
    begin = "select 1"


class Alchemy(Immediate):
    def __init__(self, url):
        import sqlalchemy as sa

        super().__init__(url)
        self.engine = sa.create_engine(url, connect_args={"timeout": 30, "isolation_level": None})
        sa.event.listen(self.engine, "begin", lambda db: db.exec_driver_sql(self.begin))

    def claim(self, message, handle):
        with self.engine.begin() as db:
            if db.exec_driver_sql(FIND, (message,)).first():
                return False
            db.exec_driver_sql(INSERT, (message, handle))
            return True


class BrokenAlchemy(Alchemy):
    begin = "begin"


class HalfSeen(Immediate):
    """It reads through a connection that is not made by sqlite3.connect."""

    def __init__(self, url):
        super().__init__(url)
        self.reader = sqlite3.Connection(self.path)

    def claim(self, message, handle):
        if self.reader.execute(FIND, (message,)).fetchall():
            return False
        return bool(self.db.execute(INSERT, (message, handle)))


class Exclusive(RollbackJournal):
    begin = "begin exclusive"


class BrokenAfterThreeReads(Immediate):
    """Seen from outside, its reads all look alike, as those of a polling loop would."""

    def claim(self, message, handle):
        for other in "xyz":
            self.db.execute(FIND, (other,)).fetchall()
        if self.db.execute(FIND, (message,)).fetchall():
            return False
        return bool(self.db.execute(INSERT, (message, handle)))


class BrokenTwoCommits(Immediate):
    """It marks the claim as taken, and only then says by whom."""

    def claim(self, message, handle):
        if super().claim(message, "nobody"):
            self.db.execute("update lease set holder = ? where id = ?", (handle, message))
            return {"outcome": "claimed"}
        [(holder,)] = self.db.execute(FIND, (message,))
        return {"outcome": "held"} if holder == handle else {"outcome": "lost", "holder": holder}


class WithOtherConnections(Immediate):
    """It has a spare connection, and a log in a database of its own."""

    def __init__(self, url):
        super().__init__(url)
        self.spare = sqlite3.connect(self.path)
        self.log = sqlite3.connect(f"{self.path}-log", 30, isolation_level=None)

    def claim(self, message, handle):
        self.log.execute("pragma user_version = 1")
        return super().claim(message, handle)


class Unlocked(Immediate):
    """SQLite takes no lock for it. It uses a lock file instead."""

    def __init__(self, url):
        self.path = url.removeprefix("sqlite:///")

    def setup(self):
        self.connect().execute(TABLE)

    def connect(self):
        return sqlite3.connect(f"file:{self.path}?nolock=1", isolation_level=None, uri=True)

    def claim(self, message, handle):
        with Path(f"{self.path}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.db = self.connect()
            return super().claim(message, handle)
