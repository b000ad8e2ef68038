"""The reference store: the built-in contracts on one database."""

from __future__ import annotations

from typing import Self

import sqlalchemy as sa

from ..models.errors import UsageError
from ..models.profile import DEFAULT_TTL
from . import schema
from .claims import Claims
from .database import Database
from .queue import Queues
from .transcripts import Transcripts
from .validation import milliseconds

#: The opt-in invariants that it keeps on either clock.
PROMISES = [
    "gapless",
    "any-text",
    "fencing-token",
    "fenced-ack",
    "fenced-fail",
    "fenced-extend",
    "fifo",
]


class Store(Claims, Transcripts, Queues):
    """Claims, transcripts and queues in one SQL database, for many threads and processes.

    A claim, or an attempt at a job, lives for `ttl` seconds. With `test_clock`, time stands still
    until `advance` moves it; a database keeps the kind of clock that it was made with. A
    `ValueError` from any operation is a rejection, and means that nothing was written.
    """

    def __init__(self, url: str, *, ttl: float = DEFAULT_TTL, test_clock: bool = False) -> None:
        self._ttl_ms = milliseconds("ttl", ttl)
        if self._ttl_ms == 0:
            raise ValueError("ttl must be at least a millisecond")
        self.ttl = ttl
        self.test_clock = bool(test_clock)
        self._db = Database(url)
        try:
            self._prepare_database()
        except sa.exc.DBAPIError as error:
            self.close()
            cause = str(error.orig).strip().partition("\n")[0]
            raise UsageError(
                f"Cannot open the database: {cause}. Check its URL and your right to write there."
            ) from error
        except UsageError:
            self.close()
            raise

    def _prepare_database(self) -> None:
        schema.prepare(self._db, self.test_clock)

    @property
    def database(self) -> str:
        """`sqlite`, `postgres` or `mysql`."""
        return self._db.kind

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
