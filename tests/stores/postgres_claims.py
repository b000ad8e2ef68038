"""Claim stores on PostgreSQL, as users write them. Those named Broken… have one fault each.

Other drivers are imported where they are used, or every test would pay for all of them.
"""

import os
import random
import time

import psycopg

TABLE = "create table lease (id text primary key, holder text)"
LOOSE_TABLE = "create table lease (id text, holder text)"
FIND = "select holder from lease where id = %s"
INSERT = "insert into lease values (%s, %s)"
UPSERT = INSERT + " on conflict (id) do update set holder = excluded.holder"


class Leases:
    table = TABLE

    def __init__(self, url):
        self.url = url
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute(self.table)

    def claim(self, message, handle):
        return self.db.execute(INSERT + " on conflict do nothing", (message, handle)).rowcount == 1

    def read_then_write(self, message, handle, write=INSERT):
        if self.db.execute(FIND, (message,)).fetchone():
            return False
        self.db.execute(write, (message, handle))
        return True


class Releasing(Leases):
    def release(self, message, handle):
        sql = "delete from lease where id = %s and holder = %s"
        return self.db.execute(sql, (message, handle)).rowcount == 1


class BrokenUnlogged(Leases):
    """PostgreSQL empties such a table when it recovers from a crash."""

    table = TABLE.replace("table", "unlogged table")


class BrokenReadThenWrite(Leases):
    def claim(self, message, handle):
        return self.read_then_write(message, handle, UPSERT)


class BrokenOneStatement(Leases):
    table = LOOSE_TABLE
    sql = "insert into lease select %s, %s where not exists (select from lease where id = %s)"

    def claim(self, message, handle):
        return self.db.execute(self.sql, (message, handle, message)).rowcount == 1


class BrokenFunction(Leases):
    table = f"""{LOOSE_TABLE};
        create function take(m text, h text) returns bool language plpgsql as $$ begin
            if exists (select from lease where id = m) then return false; end if;
            insert into lease values (m, h); return true;
        end $$"""

    def claim(self, message, handle):
        return self.db.execute("select take(%s, %s)", (message, handle)).fetchone()[0]


class BrokenLoserOverwrites(Releasing):
    """Everybody gets the right answer, and the wrong holder is stored."""

    def claim(self, message, handle):
        if self.db.execute(FIND, (message,)).fetchone():
            return False
        return self.db.execute(UPSERT + " returning xmax = 0", (message, handle)).fetchone()[0]


class BrokenRelease(Leases):
    def release(self, message, handle):
        if self.db.execute(FIND, (message,)).fetchone() != (handle,):
            return False
        return self.db.execute("delete from lease where id = %s", (message,)).rowcount == 1


class AdvisoryLock(Releasing):
    table = LOOSE_TABLE

    def claim(self, message, handle):
        with self.db.transaction():
            self.db.execute("select pg_advisory_xact_lock(hashtext(%s))", (message,))
            return self.read_then_write(message, handle)


class TableLock(Leases):
    table = LOOSE_TABLE

    def claim(self, message, handle):
        with self.db.transaction():
            self.db.execute("lock table lease")
            return self.read_then_write(message, handle)


class UniqueWait(Releasing):
    def claim(self, message, handle):
        try:
            with self.db.transaction():
                self.db.execute(INSERT, (message, handle))
        except psycopg.errors.UniqueViolation:
            return False
        return True


class BrokenSerializable(Leases):
    table = LOOSE_TABLE + "; create index on lease (id)"

    def claim(self, message, handle):
        with self.db.transaction():
            self.db.execute("set transaction isolation level serializable")
            return self.read_then_write(message, handle)


class SerializableRetry(BrokenSerializable):
    def claim(self, message, handle):
        while True:
            try:
                return super().claim(message, handle)
            except psycopg.errors.SerializationFailure:
                time.sleep(random.random() / 1000)


class TryLockLoop(Leases):
    table = LOOSE_TABLE

    def claim(self, message, handle):
        key = (message,)
        while not self.db.execute("select pg_try_advisory_lock(hashtext(%s))", key).fetchone()[0]:
            time.sleep(0.001)
        try:
            return self.read_then_write(message, handle)
        finally:
            self.db.execute("select pg_advisory_unlock(hashtext(%s))", key)


class BrokenTryLock(Leases):
    """Never looks at whether it got the lock."""

    table = LOOSE_TABLE

    def claim(self, message, handle):
        with self.db.transaction():
            self.db.execute("select pg_try_advisory_xact_lock(hashtext(%s))", (message,))
            return self.read_then_write(message, handle)


class DeadlockRetry(Leases):
    table = LOOSE_TABLE

    def attempt(self, message, handle):
        with self.db.transaction():
            for key in (1, 2) if ord(handle[-1]) % 2 else (2, 1):
                self.db.execute("select pg_advisory_xact_lock(hashtext(%s), %s)", (message, key))
            return self.read_then_write(message, handle)

    def claim(self, message, handle):
        while True:
            try:
                return self.attempt(message, handle)
            except psycopg.errors.DeadlockDetected:
                pass


class BrokenDeadlock(DeadlockRetry):
    claim = DeadlockRetry.attempt


class BrokenLockLeak(Leases):
    table = LOOSE_TABLE

    def claim(self, message, handle):
        self.db.execute("select pg_advisory_lock(hashtext(%s))", (message,))
        return self.read_then_write(message, handle)


class BrokenLockRow(Leases):
    """Correct until its process dies between taking the lock and giving it back."""

    table = LOOSE_TABLE + "; create table busy (id text primary key)"

    def claim(self, message, handle):
        take = "insert into busy values (%s) on conflict do nothing"
        while not self.db.execute(take, (message,)).rowcount:
            time.sleep(0.001)
        won = self.read_then_write(message, handle)
        self.db.execute("delete from busy where id = %s", (message,))
        return won


class FileLock(Leases):
    table = LOOSE_TABLE

    def claim(self, message, handle):
        import fcntl

        with open(__file__) as lock:  # noqa: PTH123
            fcntl.flock(lock, fcntl.LOCK_EX)
            return self.read_then_write(message, handle)


class ConnectionPerCall(Leases):
    def claim(self, message, handle):
        with psycopg.connect(self.url) as self.db:
            return super().claim(message, handle)


class Reconnecting(Leases):
    def claim(self, message, handle):
        try:
            return super().claim(message, handle)
        except psycopg.OperationalError:
            self.db = psycopg.connect(self.url, autocommit=True)
            super().claim(message, handle)
            return self.db.execute(FIND, (message,)).fetchone() == (handle,)


class Rotating(Leases):
    """A pool that finds each dead connection only by failing on it."""

    def __init__(self, url):
        super().__init__(url)
        self.pool = [psycopg.connect(url, autocommit=True) for _ in range(3)]

    def claim(self, message, handle):
        self.db = self.pool.pop(0)
        try:
            return super().claim(message, handle)
        finally:
            broken = self.db.closed
            self.pool.append(psycopg.connect(self.url, autocommit=True) if broken else self.db)


class BrokenSwallowsErrors(Leases):
    def claim(self, message, handle):
        try:
            return super().claim(message, handle)
        except psycopg.OperationalError:
            return True


class Pipelined(Leases):
    table = LOOSE_TABLE
    lock = "select pg_advisory_xact_lock(hashtext(%s))"

    def claim(self, message, handle):
        with self.db.pipeline():
            self.db.execute(self.lock, (message,))
            wrote = self.db.execute(BrokenOneStatement.sql, (message, handle, message))
        return wrote.rowcount == 1


class BrokenPipelined(Pipelined):
    lock = "select hashtext(%s)"


class Psycopg2:
    """Simple queries, several to a message, from a pool."""

    script = "select pg_advisory_xact_lock(hashtext(%(m)s)); "

    def __init__(self, url):
        import psycopg2.pool

        self.pool = psycopg2.pool.SimpleConnectionPool(1, 2, url)

    def run(self, sql, values=None):
        db = self.pool.getconn()
        try:
            db.autocommit = True
            with db.cursor() as cursor:
                cursor.execute(sql, values)
                return cursor.rowcount
        finally:
            self.pool.putconn(db)

    def setup(self):
        self.run(LOOSE_TABLE)

    def claim(self, message, handle):
        sql = BrokenOneStatement.sql % ("%(m)s", "%(h)s", "%(m)s")
        return self.run(self.script + sql, {"m": message, "h": handle}) == 1


class BrokenPsycopg2(Psycopg2):
    script = ""


class Asyncpg:
    table = TABLE
    sql = "insert into lease values ($1, $2) on conflict do nothing returning true"

    def __init__(self, url):
        from asyncpg import create_pool

        self.url, self.pool, self.create_pool = url, None, create_pool

    async def connected(self):
        self.pool = self.pool or await self.create_pool(self.url, min_size=1, max_size=2)
        return self.pool

    async def setup(self):
        await (await self.connected()).execute(self.table)

    async def claim(self, message, handle):
        return bool(await (await self.connected()).fetchval(self.sql, message, handle))


class BrokenAsyncpg(Asyncpg):
    table = LOOSE_TABLE
    sql = (
        "insert into lease select $1, $2 where not exists (select from lease where id = $1) "
        "returning true"
    )


class Alchemy:
    driver, lock = "psycopg2", "select pg_advisory_xact_lock(hashtext(:m))"

    def __init__(self, url):
        import sqlalchemy as sa

        url = url.replace("postgresql:", f"postgresql+{self.driver}:")
        self.engine = sa.create_engine(url, pool_pre_ping=True)

    def setup(self):
        with self.engine.begin() as db:
            db.exec_driver_sql(LOOSE_TABLE)

    def claim(self, message, handle):
        with self.engine.begin() as db:
            return self.claim_in(db, message, handle)

    def claim_in(self, db, message, handle):
        import sqlalchemy as sa

        values = {"m": message, "h": handle}
        db.execute(sa.text(self.lock), values)
        if db.execute(sa.text("select 1 from lease where id = :m"), values).first():
            return False
        with db.begin_nested():
            db.execute(sa.text("insert into lease values (:m, :h)"), values)
        return True


class BrokenAlchemy(Alchemy):
    driver, lock = "psycopg", "select 1"


class AsyncAlchemy(Alchemy):
    def __init__(self, url):
        from sqlalchemy.ext.asyncio import create_async_engine

        self.engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))

    async def setup(self):
        async with self.engine.begin() as db:
            await db.exec_driver_sql(LOOSE_TABLE)

    async def claim(self, message, handle):
        async with self.engine.begin() as db:
            return await db.run_sync(self.claim_in, message, handle)


class Expiring(Releasing):
    """On the database's clock, and renewing on a repeat."""

    ttl = 60
    table = "create table lease (id text primary key, holder text, until timestamptz)"
    life = "60 s"

    def claim(self, message, handle):
        sql = f"""insert into lease values (%s, %s, now() + interval '{self.life}')
            on conflict (id) do update set holder = excluded.holder, until = excluded.until
            where lease.until <= now() or lease.holder = excluded.holder"""
        return self.db.execute(sql, (message, handle)).rowcount == 1

    def advance(self, seconds):
        self.db.execute("update lease set until = until - make_interval(secs => %s)", (seconds,))


class BrokenShortLife(Expiring):
    life = "45 s"


class BrokenLongLife(Expiring):
    life = "75 s"


class Sweeping(Expiring):
    def claim(self, message, handle):
        self.db.execute("delete from lease where until <= now()")
        return super().claim(message, handle)


class BrokenTakeover(Expiring):
    def claim(self, message, handle):
        stale = "select from lease where id = %s and until <= now()"
        if self.db.execute(stale, (message,)).rowcount:
            self.db.execute("delete from lease where id = %s", (message,))
        return super().claim(message, handle)


class BrokenRemembersLosses(Releasing):
    """Right for as long as every release goes through the same instance."""

    lost = frozenset()

    def claim(self, message, handle):
        won = message not in self.lost and super().claim(message, handle)
        self.lost |= set() if won else {message}
        return won

    def release(self, message, handle):
        self.lost -= {message}
        return super().release(message, handle)


class BrokenCaseBlindRelease(Leases):
    def release(self, message, handle):
        sql = "delete from lease where id = %s and lower(holder) = lower(%s)"
        return self.db.execute(sql, (message, handle)).rowcount == 1


class Receipts(Leases):
    table = f"""{TABLE}; create table post (id serial, author text);
        create table receipt (n serial primary key, author text, message int, winner text)"""
    number, limit = "nextval('receipt_n_seq')", "all"

    def post(self, room, author, text):
        sql = "insert into post (author) values (%s) returning id"
        return self.db.execute(sql, (author,)).fetchone()[0]

    def claim(self, message, handle):
        sql = f"insert into receipt select {self.number}, author, id, %s from post where id = %s"
        with self.db.transaction():
            if won := super().claim(str(message), handle):
                self.db.execute(sql, (handle, message))
            return won

    def inbox(self, handle):
        sql = f"select message, winner from receipt where author = %s order by n limit {self.limit}"
        rows = self.db.execute(sql, (handle,))
        return [{"kind": "claimed", "message": message, "by": by} for message, by in rows]


class BrokenPagedInbox(Receipts):
    limit = 100


class BrokenReceiptNumbers(Receipts):
    """Claims on one message queue, and those on two draw the same number."""

    number = "(select coalesce(max(n), 0) + 1 from receipt)"


class Erratic(Leases):
    def claim(self, message, handle):
        for _ in range(os.urandom(1)[0] % 3):
            self.db.execute("select count(*) from lease")
        return super().claim(message, handle)


class Elsewhere:
    """Keeps its claims in files, where the explorer cannot see."""

    def __init__(self, url):
        pass

    def claim(self, message, handle):
        try:
            os.symlink(handle, message.encode().hex())  # noqa: PTH211
        except FileExistsError:
            return False
        return True


class Unsteppable(Leases):
    table = f"""{TABLE}; create procedure take(m text, h text, inout won bool) language plpgsql
        as $$ begin insert into lease values (m, h) on conflict do nothing; won = found; commit;
        end $$"""

    def claim(self, message, handle):
        return self.db.execute("call take(%s, %s, null)", (message, handle)).fetchone()[0]
