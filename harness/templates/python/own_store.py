"""An adapter for own_contract.py. Replace each method's body with a call to your code.

It has each of the contract's operations, with one more argument: `key`, a new string in each case.
"""

import psycopg


class Store:
    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch PostgreSQL database."""
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        self.db.execute("CREATE TABLE stock (key TEXT PRIMARY KEY, units INTEGER)")

    def create(self, key: str) -> None:
        """Optional. Called before any other call with this key."""
        self.db.execute("INSERT INTO stock VALUES (%s, 3)", [key])

    def reserve(self, key: str, amount: int) -> bool:
        # One statement checks and writes. With two, both callers could reserve the last unit.
        take = "UPDATE stock SET units = units - %s WHERE key = %s AND units >= %s"
        return self.db.execute(take, [amount, key, amount]).rowcount == 1

    def remaining(self, key: str) -> int:
        [(units,)] = self.db.execute("SELECT units FROM stock WHERE key = %s", [key])
        return int(units)
