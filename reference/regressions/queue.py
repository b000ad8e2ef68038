"""Faults in the queue contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ..schema import CLOCK, jobs
from ..target import Reference
from ..validation import MAX_SECONDS
from .edited_sql import EditsSql


class TakeSelectThenUpdate(EditsSql):
    right = " FOR UPDATE SKIP LOCKED"
    wrong = ""


class TakeStopsAtHeldJob(Reference):
    def _lock_ready(self, tx: sa.Connection, queue: str, limit: int) -> Sequence[Any]:
        oldest = tx.scalar(sa.select(sa.func.min(jobs.c.id)).where(jobs.c.queue == queue))
        ready = super()._lock_ready(tx, queue, limit)
        return ready if ready and ready[0].id == oldest else []


class _ById(Reference):
    def _holder(self, queue: str, worker: str, job: str, receipt: str) -> tuple[str, str, str, str]:
        """The arguments of whichever attempt has the job now."""
        current = sa.select(jobs.c.queue, jobs.c.worker, jobs.c.job, jobs.c.receipt)
        held = current.where(jobs.c.queue == queue, jobs.c.job == job, jobs.c.worker.is_not(None))
        return next(iter(self._db.execute(held)), (queue, worker, job, receipt))


class AckById(_ById):
    def ack(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return super().ack(*self._holder(queue, worker, job, receipt))


class FailById(_ById):
    def fail(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return super().fail(*self._holder(queue, worker, job, receipt))


class ExtendById(_ById):
    def extend(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return super().extend(*self._holder(queue, worker, job, receipt))


class SweepRequeuesDoneJob(Reference):
    def reap(self, queue: str) -> None:
        over = jobs.c.held_until <= CLOCK.scalar_subquery()
        expired = sa.select(jobs.c.job).where(jobs.c.queue == queue, jobs.c.held_until > 0, over)
        for (job,) in self._db.execute(expired):
            self.put(queue, job)


class TakeInTwoCommits(Reference):
    databases = ["postgres"]

    def _hold(self, tx: sa.Connection, ids: list[int], attempt: dict[str, Any]) -> None:
        super()._hold(tx, ids, attempt | {"ttl": MAX_SECONDS * 1000})
        tx.exec_driver_sql("COMMIT")
        tx.exec_driver_sql(self._db.begin)
        super()._hold(tx, ids, attempt)
