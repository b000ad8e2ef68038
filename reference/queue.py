"""The queue contract.

A job is one row, from its put to its ack. A take stamps the row with the worker, a new receipt and
the time until which it is held. An ack, a fail and an extend match the row only with that worker
and receipt, so they change nothing once the job has been taken again. No sweeper is needed: a job
is ready whenever it is not held.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from .database import Database
from .results import Delivery
from .schema import CLOCK, jobs
from .validation import check_name

MAX_BATCH = 10_000

# In an UPDATE, SQLAlchemy reserves the columns' names, so these parameters have other names.
_IN_QUEUE = jobs.c.queue == sa.bindparam("in_queue")
_NOW = CLOCK.scalar_subquery()
_WHOLE_TTL = _NOW + sa.bindparam("ttl", type_=sa.BigInteger)

# A server locks the rows that it returns, and passes over those that another take has locked.
# SQLAlchemy leaves that clause out on SQLite, where the transaction has the only write lock.
# If MySQL sorted the queue instead of following this index, it would lock every job in it.
READY = (
    sa.select(jobs.c.id, jobs.c.job)
    .with_hint(jobs, "FORCE INDEX (dh_job_order)", "mysql")
    .where(_IN_QUEUE, jobs.c.held_until <= _NOW)
    .order_by(jobs.c.id)
    .limit(sa.bindparam("most", type_=sa.Integer))
    .with_for_update(skip_locked=True)
)
_HOLD = (
    jobs.update()
    .where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
    .values(worker=sa.bindparam("caller"), receipt=sa.bindparam("given"), held_until=_WHOLE_TTL)
)
_ATTEMPT = (
    _IN_QUEUE,
    jobs.c.job == sa.bindparam("named"),
    jobs.c.worker == sa.bindparam("caller"),
    jobs.c.receipt == sa.bindparam("given"),
)
_ACK = jobs.delete().where(*_ATTEMPT)
_UPDATE = jobs.update().where(*_ATTEMPT)
_FAIL = _UPDATE.values(worker=None, receipt=None, held_until=0)
_EXTEND = _UPDATE.values(held_until=_WHOLE_TTL)


class Queues:
    _db: Database
    _ttl_ms: int

    def put(self, queue: str, job: str) -> None:
        """Add a job at the end of a queue. If it is unfinished there already, nothing changes."""
        self.put_once(queue, job)

    def put_once(self, queue: str, job: str) -> bool:
        """As `put`, and says whether the job was added."""
        row = {"queue": check_name("queue", queue), "job": check_name("job", job)}
        return self._db.write(self._add_job, row)

    def take(self, queue: str, worker: str) -> Delivery | None:
        """Begin an attempt at the oldest ready job, if there is one."""
        return next(iter(self.take_many(queue, worker, 1)), None)

    def take_many(self, queue: str, worker: str, limit: int) -> list[Delivery]:
        """Begin attempts at up to `limit` ready jobs, oldest first."""
        if type(limit) is not int or not 1 <= limit <= MAX_BATCH:
            raise ValueError(f"limit must be an integer from 1 to {MAX_BATCH}")
        check_name("queue", queue)
        # Random, and not a count of attempts, which would start again if the job id were reused.
        receipt = secrets.token_hex(12)
        attempt = {"caller": check_name("worker", worker), "given": receipt, "ttl": self._ttl_ms}
        with self._db.transaction() as tx:
            if ready := self._lock_ready(tx, queue, limit):
                self._hold(tx, [row.id for row in ready], attempt)
        return [Delivery(row.job, receipt) for row in ready]

    def ack(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        """Finish the job. False if the attempt has ended or been taken over."""
        return self._settle(_ACK, queue, worker, job, receipt)

    def fail(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        """End the attempt, and make the job ready at once. False as for `ack`."""
        return self._settle(_FAIL, queue, worker, job, receipt)

    def extend(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        """Give the attempt a whole ttl from now. False as for `ack`."""
        return self._settle(_EXTEND, queue, worker, job, receipt)

    @cached_property
    def _add_job(self) -> sa.Executable:
        return self._db.insert_if_new(jobs).inline()

    def _lock_ready(self, tx: sa.Connection, queue: str, limit: int) -> Sequence[Any]:
        return tx.execute(READY, {"in_queue": queue, "most": limit}).all()

    def _hold(self, tx: sa.Connection, ids: list[int], attempt: dict[str, Any]) -> None:
        tx.execute(_HOLD, {"ids": ids, **attempt})

    def _settle(
        self, write: sa.Executable, queue: str, worker: str, job: str, receipt: str
    ) -> bool:
        values = {
            "in_queue": check_name("queue", queue),
            "caller": check_name("worker", worker),
            "named": check_name("job", job),
            "given": check_name("receipt", receipt),
            "ttl": self._ttl_ms,
        }
        return self._db.write(write, values)
