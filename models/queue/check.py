"""Judging a queue history, one job at a time.

A job meets only its own calls, and between two of those only the last take that should have found
it, since a job that is due stays due. So the work is linear in the length of the history.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from ..history import NEVER, Operation
from ..judgement import Judgement
from ..linearizability import Trail, search, unwind
from .explain import describe_stale_calls, report, stale_calls
from .operations import FENCES, PUTS, TAKES, deliveries, is_short
from .order import check_order
from .specification import ABSENT, DOUBLED, UNSEEN, JobCall, Specification, State, receipt_key
from .timeline import SECOND, Timeline, longest_back_off

#: Explaining costs several searches. Past this many jobs of a queue, enough has been said.
_MOST_EXPLAINED = 200
_START = attrgetter("start")
_REFUSALS = ("rejected", "failed")
_UNIQUE_IDS = (
    "The store refused a job whose id another queue had been given, so one id on two queues was "
    "not checked."
)
_DOUBLED = (
    "A job was put again while it was unfinished. Nothing says how many copies the store then has, "
    "so that job was not judged from there on."
)


def check_queues(history: Sequence[Operation], judgement: Judgement) -> None:
    profile = judgement.profile
    queues: dict[str, _QueueHistory] = defaultdict(_QueueHistory)
    advances, sweeps = [], "reap" in profile.ops
    refused = _refusals_of_shared_ids(history, judgement)
    for operation in history:
        op = operation.op
        # A stale call may end in an error, and only its job's history shows which calls are stale.
        if operation.error is not None and op not in FENCES:
            if id(operation) not in refused:
                judgement.report_error(operation)
            if not operation.uncertain:
                continue
        if op == "advance":
            advances.append(operation)
        elif op == "reap":
            sweeps = True
        elif op in TAKES:
            queues[operation.args["queue"]].add_take(operation, judgement)
        elif op != "create_queue":
            queues[operation.args["queue"]].jobs[operation.args["job"]].append(operation)
    timeline = Timeline(profile, advances)
    for operation in timeline.alone(history):
        if operation.op in TAKES:
            queues[operation.args["queue"]].lone_takes.append(operation)
        elif operation.op == "reap":
            queues[operation.args["queue"]].sweeps.append(operation.start)
    fenced = frozenset(op for op, promise in FENCES.items() if profile.holds(promise))
    back_off = round(longest_back_off(profile) * SECOND)
    for queue in queues.values():
        spec = Specification(
            timeline, back_off, fenced, profile.waive, queue.sweeps if sweeps else None
        )
        _QueueJudge(queue, spec, advances, judgement).check()


def _refusals_of_shared_ids(history: Sequence[Operation], judgement: Judgement) -> set[int]:
    """The `id` of each put that ended in an error because another queue had its job's id.

    A store may want ids that are unique across queues, unless it has put_once, which goes by the
    queue. One that has accepted an id on two queues has no such excuse.
    """
    errors = [op for op in history if op.error is not None and op.error.kind in _REFUSALS]
    if "put_once" in judgement.profile.ops or not any(op.op == "put" for op in errors):
        return set()
    first_puts: dict[str, Operation] = {}
    for put in sorted((op for op in history if op.op in PUTS and op.error is None), key=_START):
        if first_puts.setdefault(put.args["job"], put).args["queue"] != put.args["queue"]:
            return set()
    refused = {
        id(op)
        for op in errors
        if op.op == "put"
        and (first := first_puts.get(op.args["job"])) is not None
        and first.args["queue"] != op.args["queue"]
        and first.latest < op.start
    }
    if refused:
        judgement.note(_UNIQUE_IDS)
    return refused


class _QueueHistory:
    def __init__(self) -> None:
        #: Each job's own calls, with the takes that handed it out.
        self.jobs: dict[str, list[Operation]] = defaultdict(list)
        self.takes: list[Operation] = []
        self.unknown_takes: list[Operation] = []
        self.lone_takes: list[Operation] = []
        self.sweeps: list[int] = []
        #: The receipts of batches, by the call's id and the job.
        self.receipts: dict[tuple[int, str], object] = {}

    def add_take(self, take: Operation, judgement: Judgement) -> None:
        if take.error is not None:
            self.unknown_takes.append(take)
            return
        self.takes.append(take)
        if take.op == "take":
            if take.ok is not None:
                self.jobs[take.ok["job"]].append(take)
            return
        batch = {each["job"]: each.get("receipt") for each in deliveries(take.ok)}
        for job, receipt in batch.items():
            self.jobs[job].append(take)
            self.receipts[id(take), job] = receipt
        who, limit = take.args["worker"], take.args["limit"]
        if len(batch) < len(take.ok):
            judgement.report("one-worker", f"{who}'s batch had the same job twice.", [take])
        elif len(batch) > limit:
            reason = f"{who} asked for at most {limit}, and was handed {len(batch)} jobs."
            judgement.report("one-worker", reason, [take])


class _QueueJudge:
    """For one queue."""

    def __init__(
        self,
        queue: _QueueHistory,
        spec: Specification,
        advances: list[Operation],
        judgement: Judgement,
    ) -> None:
        self._queue, self._spec, self._advances, self._judgement = queue, spec, advances, judgement
        self._initial = UNSEEN if judgement.profile.partial else ABSENT
        self._unknown = sorted((op.start, spec.timeline.end(op)) for op in queue.unknown_takes)
        self._misses = self._takes_that_must_find_any_job()
        self._miss_starts = [each.start for each in self._misses]
        self._take_starts = sorted(map(_START, queue.takes))
        self._take_ends = sorted(map(attrgetter("end"), queue.takes))
        self._explained = 0

    def check(self) -> None:
        queue, judgement = self._queue, self._judgement
        for job, operations in queue.jobs.items():
            operations.sort(key=_START)
            if self._is_plainly_right(operations):
                self._count(operations[1], operations[2])
            else:
                self._check_job(job, operations)
        if queue.jobs:
            judgement.exercised["no-lost-job"] += len(self._misses)
        if judgement.profile.holds("fifo"):
            check_order(queue.jobs, queue.lone_takes, self._unknown, judgement)

    def _takes_that_must_find_any_job(self) -> list[Operation]:
        """Those that ran alone and came back short, unless a take with an unknown outcome may have
        had the jobs that they missed."""
        found, begun, held_until = [], 0, -NEVER
        for take in filter(is_short, self._queue.lone_takes):
            while begun < len(self._unknown) and self._unknown[begun][0] < take.start:
                unknown = State("running", None, *self._unknown[begun])
                held_until = max(held_until, self._spec.due(unknown))
                begun += 1
            if take.start > held_until:
                found.append(take)
        return found

    def _is_plainly_right(self, operations: list[Operation]) -> bool:
        """Most jobs of a large history are put, taken and acknowledged, which needs no search."""
        if len(operations) != 3:
            return False
        put, take, ack = operations
        return (
            (put.op, take.op, ack.op) == ("put", "take", "ack")
            and put.error is None
            and ack.error is None
            and ack.ok is not False
            and ack.args["worker"] == take.args["worker"]
            and ack.args.get("receipt") == take.ok.get("receipt")
            and self._misses_before(put.start) == self._misses_before(ack.start)
        )

    def _misses_before(self, moment: int) -> int:
        return bisect_left(self._miss_starts, moment)

    def _check_job(self, job: str, operations: list[Operation]) -> None:
        spec, judgement = self._spec, self._judgement
        own = [self._call(job, each) for each in operations]
        stale = stale_calls(own)
        noted = {c for c in stale if c.kind not in spec.fenced and c.source.outcome == "failed"}
        for call in own:
            if call.uncertain and call.kind in FENCES and call not in noted:
                judgement.report_error(call.source)
        gaps = dict.fromkeys(map(self._misses_before, [*map(_START, own), NEVER]))
        misses = [self._misses[count - 1] for count in list(gaps)[1:]]
        calls = [*own, *(JobCall(op.start, op.latest, True, "miss", op) for op in misses)]
        found = search(calls, self._initial, spec.step)
        if found.fits is None:
            judgement.give_up(f"job {job}")
        elif not found.fits:
            if self._explained < _MOST_EXPLAINED:
                self._explained += 1
                report(job, calls, self._initial, spec, self._advances, judgement)
        else:
            self._count_job(own, stale)
            if sum(call.kind in PUTS for call in own) > 1 and _was_doubled(found.trail, spec):
                judgement.note(_DOUBLED)
            if stale and self._explained < _MOST_EXPLAINED:
                self._explained += 1
                describe_stale_calls(stale, calls, self._initial, spec, judgement)
            if misses and spec.timeline.ticks:
                self._doubt_a_back_off(job, own, misses[-1])

    def _call(self, job: str, op: Operation) -> JobCall:
        start, end = op.start, self._spec.timeline.end(op)
        if op.op in TAKES:
            receipt = op.ok.get("receipt") if op.op == "take" else self._queue.receipts[id(op), job]
            return JobCall(start, end, False, "take", op, (op.args["worker"], receipt_key(receipt)))
        attempt = (
            None if op.op in PUTS else (op.args["worker"], receipt_key(op.args.get("receipt")))
        )
        if op.uncertain:
            return JobCall(start, end, False, op.op, op, attempt, None, True)
        answer = False if op.error is not None else None if op.op == "put" else op.ok
        return JobCall(start, end, answer is False, op.op, op, attempt, answer)

    def _doubt_a_back_off(self, job: str, own: list[JobCall], miss: Operation) -> None:
        """Without `advance`, a job that has not come back may be lost, or only held back."""
        if miss.start <= own[-1].start or not self._judgement.profile.holds("redelivery"):
            return
        at_once = replace(self._spec, back_off=0)
        calls = [*own, JobCall(miss.start, miss.latest, True, "miss", miss)]
        if search(calls, self._initial, at_once.step).fits is False:
            self._judgement.undecided = (
                f"{job} did not come back after its attempt had failed or expired. It is lost, or "
                "the store backs off. Offer advance, so that a back-off can be waited out."
            )

    def _count_job(self, own: list[JobCall], stale: list[JobCall]) -> None:
        exercised = self._judgement.exercised
        for before, call, after in zip([None, *own], own, [*own[1:], None], strict=False):
            if call.kind == "take":
                self._count(call.source, after.source if after else None)
                exercised["redelivery"] += before is not None and before.kind not in PUTS
            exercised["put-once"] += call.kind == "put_once" and call.answer is False
        exercised.update(FENCES[call.kind] for call in stale if call.kind in self._spec.fenced)

    def _count(self, take: Operation, following: Operation | None) -> None:
        """For one delivery, and the next call on its job."""
        exercised, until = self._judgement.exercised, following.start if following else NEVER
        exercised["only-what-was-put"] += 1
        during = bisect_right(self._take_starts, until) - bisect_left(self._take_ends, take.start)
        exercised["one-worker"] += during > 1
        if following is not None and following.op == "ack" and following.ok is not False:
            exercised["done-stays-done"] += self._take_starts[-1] > following.latest


def _was_doubled(trail: Trail, spec: Specification) -> bool:
    return any(DOUBLED in (before, spec.step(before, call)) for call, before in unwind(trail))
