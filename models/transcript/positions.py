"""The invariants about positions: `disjoint-positions`, `gapless` and `slot-economy`.

They are not in the specification because the contract does not fix the numbers. Unless a store
promises `gapless` they need only increase, so there is no one right answer to compare with.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ..history import NEVER, Operation
from ..judgement import Judgement
from .chat import Chat


def check_positions(
    chat: Chat, all_writes: Sequence[Operation], judgement: Judgement, only_reads: bool
) -> None:
    """`all_writes` are those of every chat, in start order: chats may share one sequence."""
    positions = _check_reads(chat, judgement)
    if chat.next_positions and not only_reads:
        holds = judgement.profile.holds
        _check_unused(chat, positions, judgement)
        idle = _asked_while_idle(chat)
        # This check counts the messages, so each must be stored exactly once.
        if holds("gapless") and holds("no-lost-write") and not chat.movable:
            _check_no_gap_at_the_end(chat, idle, positions, judgement)
        windows = list(_windows(chat, idle, positions, all_writes))
        _check_economy(chat, windows, positions, judgement)


def _check_reads(chat: Chat, judgement: Judgement) -> dict[str, float]:
    first_seen: dict[str, tuple[float, Operation]] = {}
    gapless = judgement.profile.holds("gapless")
    for read in chat.reads:
        entries = zip(read.rows, read.positions(), strict=True)
        placed = [(row.id, position) for row, position in entries if position is not None]
        if len(placed) > 1:
            judgement.exercised["disjoint-positions"] += 1
            judgement.exercised["gapless"] += gapless
        for (first, low), (second, high) in pairwise(sorted(placed, key=lambda each: each[1])):
            if high == low:
                reason = f"{first} and {second} share position {low} in {chat.name}."
                invariant = "disjoint-positions"
            elif gapless and high != low + 1:
                reason = f"Positions jump from {low} to {high}, at {second}, in {chat.name}."
                invariant = "gapless"
            else:
                continue
            judgement.report(invariant, reason, [read.source, *chat.writers_of(first, second)])
        if any(high < low for (_, low), (_, high) in pairwise(placed)):
            reason = f"A read of {chat.name} is not in the order of its positions."
            judgement.report("stable-order", reason, [read.source])
        placed = [(key, position) for key, position in placed if key not in chat.movable]
        distinct = len(dict(placed)) == len(placed)
        for key, position in placed:
            before, earlier = first_seen.setdefault(key, (position, read.source))
            if before != position and distinct:
                reason = f"{key} moved from position {before} to {position} in {chat.name}."
                judgement.report("stable-order", reason, [earlier, read.source])
                break
    return {key: position for key, (position, _) in first_seen.items()}


def _check_unused(chat: Chat, positions: dict[str, float], judgement: Judgement) -> None:
    taken = [(write, key) for key, write in chat.acknowledged.items() if key in positions]
    highest = list(accumulate(((positions[key], key) for _, key in taken), max))
    for ask in chat.next_positions:
        if count := bisect_left(taken, ask.start, key=lambda each: each[0].end):
            key = highest[count - 1][1]
            write = chat.acknowledged[key]
            if ask.ok <= positions[key]:
                reason = f"next_position gave {ask.ok}, but {key} was at {positions[key]} by then."
                judgement.report("disjoint-positions", reason, [write.source, ask])


def _asked_while_idle(chat: Chat) -> list[Operation]:
    """The `next_position` calls made with no write in flight: one might have reserved positions."""
    writes = sorted([*chat.void, *(write.source for write in chat.writes)], key=lambda op: op.start)
    reach = [-NEVER, *accumulate((NEVER if op.end is None else op.end for op in writes), max)]
    return [
        ask
        for ask in chat.next_positions
        if reach[bisect_right(writes, ask.latest, key=lambda op: op.start)] < ask.start
    ]


def _check_no_gap_at_the_end(
    chat: Chat, asks: list[Operation], positions: dict[str, float], judgement: Judgement
) -> None:
    ends = [write.end for write in chat.acknowledged.values()]
    starts = sorted(writes[0].start for writes in chat.inserters.values())
    origin = min(positions.values(), default=None)
    for ask in asks:
        fewest, most = bisect_left(ends, ask.start), bisect_right(starts, ask.latest)
        later = bisect_right(chat.reads, ask.latest, key=lambda read: read.start)
        if later < len(chat.reads):
            most = max(fewest, min(most, len(chat.reads[later].rows)))
        if origin is None:
            origin = ask.ok - fewest if fewest == most else None
            continue
        judgement.exercised["gapless"] += 1
        if not fewest <= ask.ok - origin <= most:
            reason = (
                f"next_position gave {ask.ok} for {chat.name}, which starts at {origin} and holds "
                f"{most} message{'s' * (most != 1)}."
            )
            before = [write.source for write in chat.writes if write.start < ask.start]
            judgement.report("gapless", reason, [ask, *before[-3:]])


@dataclass
class _Window:
    """What one writer did between two calls of `next_position`."""

    sent: int
    new: int
    spent: float
    #: Whether the write just before stored something in this chat. If not, and chats share one
    #: sequence, `spent` may include positions that other chats took before the window began.
    settled: bool
    proof: list[Operation]


def _windows(
    chat: Chat, asks: list[Operation], positions: dict[str, float], all_writes: Sequence[Operation]
) -> Iterator[_Window]:
    calls = {id(write.source): write for write in chat.writes}
    stored = {id(write.source) for write in chat.acknowledged.values()}
    points: list[tuple[int, float, Operation]] = [(ask.start, ask.ok, ask) for ask in asks]
    if positions and chat.writes and all(ask.start > chat.writes[0].start for ask in asks):
        points.insert(0, (chat.writes[0].start, min(positions.values()), chat.writes[0].source))
    for (since, low, opening), (until, high, closing) in pairwise(points):
        first = bisect_left(all_writes, since, key=lambda op: op.start)
        between = all_writes[first : bisect_left(all_writes, until, key=lambda op: op.start)]
        previous = all_writes[max(first - 1, 0) : first]
        alone = all(a.latest < b.start for a, b in pairwise([*previous, *between]))
        if alone and all(id(op) in calls and op.error is None for op in between):
            inserts = [calls[id(op)] for op in between if op.op != "finalize"]
            fresh = [chat.acknowledged[row.id] is write for write in inserts for row in write.rows]
            settled = opening.op != "next_position" or any(id(op) in stored for op in previous)
            proof = [opening, closing, *between[-6:]]
            yield _Window(len(fresh), sum(fresh), high - low, settled, proof)


def _check_economy(
    chat: Chat, windows: list[_Window], positions: dict[str, float], judgement: Judgement
) -> None:
    """Ids that are sent again must use up no positions."""
    # A store may count in tens, so what a new message costs is learnt from writes of new ones
    # alone. If that varies, as it does with timestamps, only a write of nothing new can be judged.
    costs = [w.spent / w.new for w in windows if w.settled and 0 < w.new == w.sent]
    stride = costs[0] if len(set(costs)) == 1 and (len(costs) > 1 or costs[0] == 1) else None
    if judgement.profile.holds("gapless"):
        stride = 1
    elif not costs and not judgement.profile.ops:
        gaps = [int(high - low) for low, high in pairwise(sorted(positions.values()))]
        stride = math.gcd(*gaps) if gaps and max(gaps) < 1000 else None
    for window in windows:
        if window.sent > window.new and (not window.new or (stride and window.settled)):
            judgement.exercised["slot-economy"] += 1
            if window.spent > window.new * (stride or 0):
                reason = (
                    f"Of {window.sent} sent to {chat.name}, {window.new} were new; positions "
                    f"spent: {window.spent:g}."
                )
                judgement.report("slot-economy", reason, window.proof)
