"""Claim stores with savepoints, and with transactions that only read."""

import psycopg
from postgres_claims import FIND, INSERT, Leases


class Savepoints(Leases):
    def claim(self, message, handle):
        with self.db.transaction():
            if self.db.execute(FIND, (message,)).fetchone():
                return False
        with self.db.transaction():
            try:
                with self.db.transaction():
                    self.db.execute(INSERT, (message, handle))
            except psycopg.errors.UniqueViolation:
                return False
        return True
