"""One caller's queue calls, chosen by a Hypothesis machine."""

from __future__ import annotations

from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ..machine import Caller, Machine
from ..profile import Profile
from ..scenario import NAMES, Request
from .requests import Queue

_WORKERS = st.sampled_from(["a", "b", "c"]) | st.sampled_from(NAMES)
_QUEUES = st.sampled_from([0, 0, 0, 1])
_PICK = st.integers(0, 5)
#: Real queues give up on a job, or back off for longer and longer, after some attempts.
_MOST_RETURNS = 4


@dataclass
class _Attempt:
    """One that a take may have begun. If the take came back empty, its calls are not made."""

    queue: Queue
    take: Request
    place: int
    #: Whether it may have expired or failed, and whether its job may have been taken since.
    lapsed: bool = False
    stale: bool = False


class QueueMachine(Machine):
    def __init__(self, profile: Profile, caller: Caller) -> None:
        super().__init__(caller)
        self.queues = [Queue(profile, "q1"), Queue(profile, "q2")]
        self.can = self.queues[0]
        self.jobs: list[list[str]] = [[], []]
        self.attempts: list[_Attempt] = []
        #: How often jobs were given a reason to come back.
        self.returns = 0

    @initialize()
    def first_job(self) -> None:
        self.send(*self.queues[0].create(), *self.queues[1].create())
        self.put(0, 1)

    @rule(index=_QUEUES, count=st.integers(1, 2))
    def put(self, index: int, count: int) -> None:
        for _ in range(count):
            self.jobs[index].append(f"j{self.number()}")
            self.send(self.queues[index].put(self.jobs[index][-1]))

    @precondition(lambda self: self.can.dedupes)
    @rule(index=_QUEUES, pick=_PICK)
    def put_once(self, index: int, pick: int) -> None:
        jobs = self.jobs[index]
        if pick >= len(jobs):
            jobs.append(f"j{self.number()}")
        self.send(self.queues[index].put(jobs[min(pick, len(jobs) - 1)], "put_once"))

    @rule(index=_QUEUES, worker=_WORKERS, limit=st.integers(0, 3))
    def take(self, index: int, worker: str, limit: int) -> None:
        queue, gives = self.queues[index], f"t{self.number()}"
        batch = limit > 0 and queue.batches
        take = queue.take_many(worker, gives, limit) if batch else queue.take(worker, gives)
        for attempt in self.attempts:
            attempt.stale |= attempt.lapsed and attempt.queue is queue
        self.attempts += [_Attempt(queue, take, n + 1) for n in range(limit if batch else 1)]
        self.send(take)

    @precondition(lambda self: self.attempts)
    @rule(pick=_PICK, which=st.integers(0, 2))
    def settle(self, pick: int, which: int) -> None:
        attempt = self.attempts[-1 - pick % len(self.attempts)]
        op = self.can.settles[which % len(self.can.settles)]
        if attempt.stale and op not in self.can.fenced:
            return
        if op == "fail" and not self._may_return():
            return
        self.send(attempt.queue.settle(op, attempt.take, attempt.place))
        if op != "extend":
            self.attempts.remove(attempt)

    @precondition(lambda self: self.can.expires)
    @rule(ticks=st.integers(0, 3))
    def advance(self, ticks: int) -> None:
        if self._may_return():
            self.send(self.can.ticks(ticks) if ticks else self.can.wait())
            for attempt in self.attempts:
                attempt.lapsed = True

    @precondition(lambda self: self.can.sweeps)
    @rule(index=_QUEUES)
    def reap(self, index: int) -> None:
        self.send(*self.queues[index].reap())

    def teardown(self) -> None:
        for queue, jobs in zip(self.queues, self.jobs, strict=True):
            self.send(*(queue.drain(len(jobs)) if jobs else ()))
        super().teardown()

    def _may_return(self) -> bool:
        self.returns += 1
        return self.returns <= _MOST_RETURNS
