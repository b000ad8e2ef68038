"""The operations that bear on many messages at once: `advance`, `join`, `leave` and `inbox`.

Each message is judged alone, so each needs its share of these. Copying them all to every message
would be quadratic. If one has ended before a call starts, its effect is stored on that call, as
its clock or membership. Only those that overlap a message's calls go into its search.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ..history import NEVER, Operation
from .specification import ClaimCall


class Overlaps:
    """Operations in clusters: within one they overlap, and between two none is in flight."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self.clusters: list[list[Operation]] = []
        self._starts: list[int] = []
        self._ends: list[int] = []
        for operation in sorted(operations, key=lambda op: op.start):
            if self._ends and operation.start <= self._ends[-1]:
                self.clusters[-1].append(operation)
                self._ends[-1] = max(self._ends[-1], operation.latest)
            else:
                self.clusters.append([operation])
                self._starts.append(operation.start)
                self._ends.append(operation.latest)

    def during(self, start: int, end: int) -> range:
        """The clusters in flight in this span. All before the range's start were over by then."""
        return range(bisect_left(self._ends, start), bisect_right(self._starts, end))


class Clock:
    def __init__(self, advances: Sequence[Operation]) -> None:
        self.advances = Overlaps(advances)
        self._moves = [sum(map(_milliseconds, cluster)) for cluster in self.advances.clusters]
        self._totals = [0, *accumulate(self._moves)]

    def set(self, calls: Sequence[ClaimCall], until: int) -> list[ClaimCall]:
        """Give each call its clock, and return the advances that the search must place itself."""
        if not self._moves:
            return []
        spans = [self.advances.during(call.start, min(call.end, until)) for call in calls]
        racing = sorted({index for span in spans for index in span})
        left_out = [0, *accumulate(self._moves[index] for index in racing)]
        for call, span in zip(calls, spans, strict=True):
            call.clock = self._totals[span.start] - left_out[bisect_left(racing, span.start)]
        return [
            ClaimCall(op.start, op.latest, False, op, clock=_milliseconds(op))
            for index in racing
            for op in self.advances.clusters[index]
        ]


def _milliseconds(advance: Operation) -> int:
    return round(float(advance.args["seconds"]) * 1000)


class Rooms:
    def __init__(self, changes: Iterable[Operation]) -> None:
        grouped = defaultdict(list)
        for change in changes:
            grouped[str(change.args["room"]), change.args["handle"]].append(change)
        self._changes = {key: Overlaps(group) for key, group in grouped.items()}

    def set(self, room: str, claims: Iterable[ClaimCall], until: int) -> list[ClaimCall]:
        """Give each claim its membership, and return the changes that the search must place."""
        racing: dict[int, Operation] = {}
        for claim in claims:
            around = self.around(room, claim, until)
            if len(around) == 1 and around[0].latest < claim.start:
                claim.member = around[0].op == "join"
            elif not around:
                claim.member = False
            else:
                claim.member = None
                racing.update((id(change), change) for change in around)
        return [
            ClaimCall(op.start, op.latest, False, op, op.args["handle"]) for op in racing.values()
        ]

    def around(self, room: str, claim: ClaimCall, until: int = NEVER) -> list[Operation]:
        """The caller's joins and leaves that decide whether this claim came from a member."""
        changes = self._changes.get((room, claim.handle))
        if changes is None:
            return []
        span = changes.during(claim.start, min(claim.end, until))
        groups = changes.clusters[max(span.start - 1, 0) : span.stop]
        return groups[0] if len(groups) == 1 else [op for each in groups for op in each]


class Inboxes:
    def __init__(self, reads: Iterable[Operation]) -> None:
        self._reads: dict[str, list[Operation]] = defaultdict(list)
        #: For each message, the reads that show a receipt for it.
        self.showing: dict[str, list[ClaimCall]] = defaultdict(list)
        for read in sorted(reads, key=lambda op: op.start):
            self._reads[read.args["handle"]].append(read)
            by_message = defaultdict(list)
            for receipt in read.ok:
                by_message[str(receipt["message"])].append((receipt["kind"], receipt["by"]))
            for message, receipts in by_message.items():
                self.showing[message].append(_inbox_call(read, receipts))

    def calls(self, message: str, handles: Iterable[str], first: int, last: int) -> list[ClaimCall]:
        """The reads that show this message, and those by `handles` that may wrongly lack it."""
        calls = list(self.showing.get(message, ()))
        showing = {id(call.source) for call in calls}
        for handle in handles:
            reads = self._reads.get(handle, [])
            # A read that lacks the message always fits if it started before the first call. Those
            # that started after the last call all see the same state, so one of them is enough.
            for index in range(bisect_left(reads, first, key=lambda op: op.start), len(reads)):
                if id(read := reads[index]) not in showing:
                    calls.append(_inbox_call(read, []))
                    if read.start > last:
                        break
        return calls


def _inbox_call(read: Operation, receipts: list[tuple[str, str]]) -> ClaimCall:
    return ClaimCall(
        read.start, read.latest, True, read, read.args["handle"], receipts=(*receipts,)
    )
