"""The load test of a queue.

Each user is a producer and a worker by turns. It polls once for each job that it has put or given
back, so the backlog stays small whatever the store's speed, and the drain is short.

A long history is judged queue by queue, yet a call on one queue can excuse an empty take on
another. So only one queue is in use at a time, and it is drained before the next is made.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from ..history import Operation
from ..judgement import Violation
from ..load import latency
from ..scenario import Scenario
from ..workload import Play, Round, User, Workload
from .operations import FENCES
from .requests import Queue

#: The clock may move only while nothing is in flight, so all users pause this often.
_ROUND_SECONDS = 0.5
#: This bounds how many calls are judged at once.
_ROUNDS_ON_A_QUEUE = 20
#: What a worker does with the jobs that it takes, over and over. The rare ones come early, so that
#: a short step has them too.
_FATES = ["ack", "fail", "stall", "extend", *["ack"] * 22, "fail", *["ack"] * 23]
#: A store that makes jobs up would otherwise keep the drain going for ever.
_MOST_DRAINED = 100_000
#: Another host's calls are widened by the doubt about its clock, and then overlap their neighbours.
#: After a pause of this many seconds, a take still counts as alone.
_PAUSE = 0.05
_END = attrgetter("end")


@dataclass
class _Tally:
    """What one user has done on the present queue."""

    taken: int = 0
    #: For how many jobs it has yet to poll: in this round, and once the clock has moved.
    ready: int = 0
    later: int = 0
    #: By job, the arguments with which it would have settled those that it stalled on.
    stalled: dict[str, dict[str, Any]] = field(default_factory=dict)


class ProducersAndWorkers(Workload):
    contending, also_measured = frozenset({"take"}), frozenset({"put", *FENCES})
    needs_overlap = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._can = Queue(self.profile)
        #: A stale extend would not show, since the clock moves by more than two ttls at once.
        self._stale_calls = [op for op in self._can.fenced if op != "extend"]
        self._queue = ""
        self._tallies: dict[User, _Tally] = defaultdict(_Tally)
        self._counts: Counter[str] = Counter()
        self._waits: Counter[int] = Counter()
        self._seconds = 1.0

    def lead(self, play: Play, going: Callable[[], bool]) -> None:
        while going():
            for queue in play(Round(make=1)):
                play(Round([queue]))
                for _ in range(_ROUNDS_ON_A_QUEUE - 1):
                    if not going():
                        break
                    # The calls of one round would be shared out, and made at the same time.
                    for request in Queue(self.profile, queue).redeliver():
                        play(Round(calls=[request]))
                    play(Round([queue]))
                play(Round(look=[queue]))

    def make_key(self, user: User) -> str | None:
        queue = Queue(self.profile, user.id(user.new_name()))
        errors = [user.call(each.op, each.args)[1] for each in queue.create()]
        return None if any(errors) else queue.name

    def take_turn(self, user: User) -> None:
        for queue in user.round.keys:
            if queue != self._queue:
                self._queue = queue
                self._tallies.clear()
            tally, worker = self._tallies[user], {"queue": queue, "worker": user.id(user.name)}
            tally.ready, tally.later = tally.ready + tally.later, 0
            for due in self._arrivals(user):
                if tally.ready:
                    tally.ready -= 1
                else:
                    user.call("put", {"queue": queue, "job": user.id(user.new_name())}, due)
                    due = 0
                if (attempt := _take(user, worker, due)) is None:
                    tally.later += 1
                else:
                    self._work(user, tally, attempt)

    def _arrivals(self, user: User) -> Iterator[int]:
        """When each of a round's polls is due."""
        if self.rate is not None:
            for _ in range(max(round(_ROUND_SECONDS * self.rate / self.users), 1)):
                yield user.await_arrival()
            return
        end = time.monotonic() + _ROUND_SECONDS
        while time.monotonic() < end:
            yield user.await_arrival()

    def _work(self, user: User, tally: _Tally, attempt: dict[str, Any]) -> None:
        fate = _FATES[tally.taken % len(_FATES)]
        tally.taken += 1
        if (old := tally.stalled.pop(attempt["job"], None)) is not None:
            # The new attempt is left to expire, which shows whether the stale call ended it.
            for op in self._stale_calls:
                user.call(op, old)
            tally.later += 1
        elif fate == "stall" and self._can.expires:
            if self._stale_calls:
                tally.stalled[attempt["job"]] = attempt
            tally.later += 1
        elif fate == "fail" and fate in self._can.settles:
            user.call("fail", attempt)
            tally.ready += 1
        else:
            if fate == "extend" and fate in self._can.settles:
                user.call("extend", attempt)
            user.call("ack", attempt)

    def look(self, user: User, key: Any) -> None:
        """The drain. One user makes it while the others wait, since only a take with nothing else
        in flight proves that a job is lost."""
        _finish_ready_jobs(user, key)
        for request in Queue(self.profile, key).redeliver():
            user.call(request.op, request.args)
        _finish_ready_jobs(user, key)
        time.sleep(_PAUSE)
        _finish_ready_jobs(user, key)

    def won(self, operation: Operation) -> bool | None:
        return operation.ok is not None

    def count(self, operations: Sequence[Operation], measured: range) -> None:
        counts, self._seconds = self._counts, max(len(measured), 1) / 1e9
        put_at: dict[str, int] = {}
        acked_at: dict[str, int] = {}
        taken: set[str] = set()
        answered = sorted((each for each in operations if each.error is None), key=_END)
        for each in answered:
            if each.op == "put":
                put_at[each.args["job"]] = each.start
            elif each.op == "ack" and each.ok is not False:
                acked_at[each.args["job"]] = each.start
        for each in (each for each in answered if each.op == "take"):
            job = each.ok and each.ok["job"]
            if each.start in measured:
                counts["polls"] += 1
                if job is None:
                    counts["empty"] += 1
                elif job in taken:
                    counts["redeliveries"] += 1
                elif job in put_at:
                    self._waits[max(each.latest - put_at[job], 0) // 1000] += 1
            taken.add(job)
        counts["finished"] += sum(moment in measured for moment in acked_at.values())
        counts["unfinished"] += len(put_at.keys() - acked_at.keys())

    def figures(self) -> dict[str, float]:
        counts, wait = self._counts, latency(self._waits)
        return {
            "jobs_per_second": round(counts["finished"] / self._seconds, 1),
            "wait_p50_ms": wait.p50_ms,
            "wait_p99_ms": wait.p99_ms,
            "empty_share": round(counts["empty"] / max(counts["polls"], 1), 4),
            "redeliveries": counts["redeliveries"],
            "unfinished": counts["unfinished"],
        }

    def scenarios(self, violation: Violation) -> list[Scenario]:
        queue, scenario = self._can, self.contract.calls(self.profile).scenario
        first, a, b = queue.take("first", "t1"), queue.take("a", "t-a"), queue.take("b", "t-b")
        ready = [queue.put("j1")]
        workers = [[take, queue.settle("ack", take)] for take in (a, b)]
        if violation.invariant == "no-lost-job":
            workers[1].insert(0, queue.put("j2"))
        acks = scenario("workers that take and ack", ready, workers)
        expired = [*ready, first, *queue.redeliver()] if queue.expires else ready
        fails = [queue.settle("fail", a)] * ("fail" in queue.settles)
        returns = scenario("workers that fail and stall", expired, [[a, *fails], [b]])
        for op in self._stale_calls:
            if violation.invariant == FENCES[op]:
                taken_over = [*expired, queue.take("first", "t2")]
                return [scenario(f"a stale {op}", taken_over, [[queue.settle(op, first)], [b]])]
        if violation.invariant == "fifo":
            return [scenario("two puts against a take", [], [[*ready, queue.put("j2")], [b]])]
        return [returns, acks] if violation.invariant == "redelivery" else [acks, returns]


def _take(user: User, worker: dict[str, Any], due: int = 0) -> dict[str, Any] | None:
    """The arguments with which to settle the job that it got."""
    delivery, error = user.call("take", worker, due)
    if error is not None or delivery is None:
        return None
    return worker | {"job": delivery["job"], "receipt": delivery.get("receipt")}


def _finish_ready_jobs(user: User, queue: str) -> None:
    """Until the queue is empty, or hands out a job that was just acknowledged."""
    worker, finished = {"queue": queue, "worker": user.id(user.name)}, set[str]()
    while len(finished) < _MOST_DRAINED:
        if (attempt := _take(user, worker)) is None or attempt["job"] in finished:
            return
        user.call("ack", attempt)
        finished.add(attempt["job"])
