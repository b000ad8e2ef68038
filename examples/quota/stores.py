"""Three stores for the Quota contract: a correct one, and two that each have one fault."""

import psycopg


class Quotas:
    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("create table quota (key text primary key, used int not null default 0)")
        self.db.execute("create table receipt (key text, id text, primary key (key, id))")

    def create(self, key):
        self.db.execute("insert into quota (key) values (%s)", [key])

    def spend(self, key, receipt, amount):
        with self.db.transaction():
            self.db.execute("select from quota where key = %s for update", [key])
            return self._spend(key, receipt, amount)

    def total(self, key):
        return self.db.execute("select used from quota where key = %s", [key]).fetchone()[0]

    def _spend(self, key, receipt, amount):
        seen = self.db.execute("select from receipt where key = %s and id = %s", [key, receipt])
        if seen.rowcount:
            return True
        if self.total(key) + amount > 3:
            return False
        self.db.execute("update quota set used = used + %s where key = %s", [amount, key])
        self.db.execute(
            "insert into receipt values (%s, %s) on conflict do nothing", [key, receipt]
        )
        return True


class Racy(Quotas):
    """It has a transaction, but no lock: two callers can both see room for their amounts."""

    def spend(self, key, receipt, amount):
        with self.db.transaction():
            return self._spend(key, receipt, amount)


class Torn(Quotas):
    """It has a lock, but no transaction: a crash can leave an amount spent without its receipt."""

    def spend(self, key, receipt, amount):
        self.db.execute("select pg_advisory_lock(hashtext(%s))", [key])
        result = self._spend(key, receipt, amount)
        self.db.execute("select pg_advisory_unlock(hashtext(%s))", [key])
        return result
