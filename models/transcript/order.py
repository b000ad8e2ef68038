"""The invariants about order, each checked alone.

The specification tests them all at once, so it cannot say which one a chat breaks, nor judge a
store that waives one of them and keeps the others.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import pairwise

from msgspec.structs import replace

from ..judgement import Judgement
from .chat import Chat, ChatCall


def check_order(chat: Chat, judgement: Judgement) -> None:
    fixed = [
        replace(read, rows=tuple(row for row in read.rows if row.id not in chat.movable))
        for read in chat.reads
    ]
    _check_reads_extend(chat, fixed, judgement)
    for whole, read in zip(chat.reads, fixed, strict=True):
        _check_whole_batches(chat, whole, judgement)
        _check_adjacent(chat, read, judgement)
        if judgement.profile.holds("stable-order"):
            _check_write_order(chat, read, judgement)


def _check_reads_extend(chat: Chat, reads: list[ChatCall], judgement: Judgement) -> None:
    """Each read is a prefix of the next longer one, and of any that started after it ended."""
    pairs = list(pairwise(sorted(reads, key=lambda read: len(read.rows))))
    ended = sorted(reads, key=lambda read: read.end)
    longest, at = None, 0
    for read in reads:
        while ended[at].end < read.start:
            if longest is None or len(ended[at].rows) > len(longest.rows):
                longest = ended[at]
            at += 1
        if longest is not None and len(longest.rows) > len(read.rows):
            pairs.append((longest, read))
    for one, other in pairs:
        for index, row in enumerate(one.rows):
            found = other.rows[index].id if index < len(other.rows) else "nothing"
            if found != row.id:
                reason = (
                    f"One read of {chat.name} has {row.id} in place {index + 1}, and another has "
                    f"{found} there."
                )
                proof = [one.source, other.source, *chat.writers_of(row.id, found)]
                judgement.report("stable-order", reason, proof)
                return


def _check_whole_batches(chat: Chat, read: ChatCall, judgement: Judgement) -> None:
    shown = {row.id for row in read.rows}
    missing: dict[int, str | None] = {}
    for row in read.rows:
        writes = [write for write in chat.inserters.get(row.id, []) if write.start <= read.end]
        for write in writes:
            if id(write) not in missing:
                missing[id(write)] = next((r.id for r in write.rows if r.id not in shown), None)
        if writes and all(missing[id(write)] for write in writes):
            reason = f"A read shows {row.id} without {missing[id(writes[0])]}, sent in one batch."
            judgement.report("atomic-batch", reason, [read.source, *chat.writers_of(row.id)])
            return


def _check_adjacent(chat: Chat, read: ChatCall, judgement: Judgement) -> None:
    places = {row.id: index for index, row in enumerate(read.rows)}
    own = defaultdict(list)
    for row in read.rows:
        if len(writes := chat.inserters.get(row.id, [])) == 1:
            own[id(writes[0])].append(row.id)
    for write in chat.writes:
        if len(ids := own.get(id(write), [])) > 1:
            stretch = [row.id for row in read.rows[places[ids[0]] : places[ids[-1]] + 1]]
            rest = (row.id for row in write.rows)
            if not all(key in rest for key in stretch):
                reason = f"A batch sent by {write.source.actor} reads as {', '.join(stretch[:8])}."
                proof = [read.source, write.source, *chat.writers_of(*stretch[:8])]
                judgement.report("contiguous-batch", reason, proof)
                return


def _check_write_order(chat: Chat, read: ChatCall, judgement: Judgement) -> None:
    """No message stands behind one that was sent only after it was acknowledged."""
    newest: tuple[ChatCall, str] | None = None
    for row in read.rows:
        done = chat.acknowledged.get(row.id)
        if done is not None and newest is not None and done.end < newest[0].start:
            reason = f"{row.id} was stored before {newest[1]} was sent, yet it stands after it."
            for invariant in ("no-lost-write", "stable-order"):
                judgement.report(invariant, reason, [read.source, done.source, newest[0].source])
            return
        writes = chat.inserters.get(row.id)
        if writes and (newest is None or writes[0].start > newest[0].start):
            newest = (writes[0], row.id)


def check_nothing_moves(chat: Chat, judgement: Judgement) -> None:
    """If rows move while only stored ids are written, those writes are at fault."""
    slowest = max((write.end - write.start for write in chat.writes), default=0)
    for one, other in pairwise(chat.reads):
        if one.end >= other.start or _same_places(one, other):
            continue
        first = bisect_left(chat.writes, one.start - slowest, key=lambda write: write.start)
        last = bisect_right(chat.writes, other.end, key=lambda write: write.start)
        between = [write for write in chat.writes[first:last] if write.end >= one.start]
        known = {row.id for row in one.rows}
        if all(w.source.op == "finalize" or known >= {r.id for r in w.rows} for w in between):
            for write in between:
                invariant = "finalize-scope" if write.finalizes else "idempotent"
                reason = (
                    f"{write.source.actor}'s {write.source.op} had nothing new to store, yet the "
                    f"rows of {chat.name} or their positions changed."
                )
                judgement.report(invariant, reason, [one.source, write.source, other.source])


def _same_places(one: ChatCall, other: ChatCall) -> bool:
    if [row.id for row in one.rows] != [row.id for row in other.rows]:
        return False
    pairs = zip(one.positions(), other.positions(), strict=True)
    return all(old == new or None in (old, new) for old, new in pairs)
