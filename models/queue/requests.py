"""What may be asked of a queue, given what it offers and what it promises.

Which job a take hands out is the store's choice. So an ack, a fail or an extend goes by the name of
its receipt: `t1` for what the take `t1` handed out, or `t1.2` for the second job of a batch.
"""

from __future__ import annotations

import math

from ..profile import Profile
from ..scenario import Request, request
from .operations import FENCES
from .timeline import longest_back_off


class Queue:
    def __init__(self, profile: Profile, name: str = "q1") -> None:
        self.name, self.profile = name, profile
        self.ttl = profile.lifetime
        self.expires = "advance" in profile.ops
        self.sweeps = "reap" in profile.ops
        self.batches = "take_many" in profile.ops
        self.dedupes = "put_once" in profile.ops and profile.holds("put-once")
        #: Of ack, fail and extend: those that it offers, and those that it promises to fence.
        self.settles = [op for op in FENCES if op in profile.ops]
        self.fenced = [op for op in self.settles if profile.holds(FENCES[op])]

    def create(self) -> list[Request]:
        return [request("create_queue", queue=self.name)] * ("create_queue" in self.profile.ops)

    def put(self, job: str, op: str = "put") -> Request:
        return request(op, queue=self.name, job=job)

    def take(self, worker: str, gives: str) -> Request:
        return Request("take", {"queue": self.name, "worker": worker}, gives)

    def take_many(self, worker: str, gives: str, limit: int) -> Request:
        return Request("take_many", {"queue": self.name, "worker": worker, "limit": limit}, gives)

    def settle(self, op: str, take: Request, place: int = 1) -> Request:
        """An ack, a fail or an extend of what this take handed out."""
        receipt, worker = receipt_name(take, place), take.args["worker"]
        return request(op, queue=self.name, worker=worker, job=f"job of {receipt}", receipt=receipt)

    def reap(self) -> list[Request]:
        return [request("reap", queue=self.name)] * self.sweeps

    def ticks(self, count: int) -> Request:
        """An attempt outlives two ticks and not three, with room to spare on both sides."""
        tick = round(self.ttl * 0.4, None if self.ttl >= 10 else 3)
        return request("advance", seconds=round(count * tick, 3))

    def wait(self) -> Request:
        """Long enough for an attempt to expire, and for any back-off after that."""
        seconds = 1.1 * self.ttl + longest_back_off(self.profile) + 1
        return request("advance", seconds=math.ceil(seconds))

    def redeliver(self) -> list[Request]:
        """After these, every unfinished job is ready."""
        if not self.expires:
            return []
        return [self.wait(), *self.reap(), *[self.wait()] * self.sweeps]

    def drain(self, jobs: int) -> list[Request]:
        """Account for up to this many jobs: finish those that are ready, and then, once their
        attempts have expired, the rest. A job that is handed out too soon or never shows here."""
        script = self.reap() + self._finish("early", jobs + (not self.expires))
        return script + (self.redeliver() + self._finish("late", jobs + 1)) * self.expires

    def _finish(self, worker: str, count: int) -> list[Request]:
        takes = [self.take(worker, f"{self.name}-{worker}{n + 1}") for n in range(count)]
        return takes + [self.settle("ack", each) for each in takes]


def receipt_name(take: Request, place: int = 1) -> str:
    return f"{take.gives}.{place}" if take.op == "take_many" else str(take.gives)
