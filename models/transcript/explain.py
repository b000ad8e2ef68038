"""Finding the calls at fault in a chat that does not fit, so that the specification can name them.

A search of the whole chat stops at some call that is often innocent. So the specification is first
applied to each message alone, and to the whole chat only if every message fits.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ..history import NEVER
from ..judgement import Judgement
from ..linearizability import Block, Broken, OrderSearch, search
from .chat import Chat, ChatCall, Row
from .fast_judge import Log, search_fast
from .specification import EMPTY, Specification, by_id
from .waivers import WaivedSearch

QUICK_EFFORT, _FULL_EFFORT = 20_000, 3_000_000


def check_each_message(spec: Specification, judgement: Judgement) -> None:
    chat = spec.chat
    shown = [by_id(read.rows) for read in chat.reads]
    writes: dict[str, list[ChatCall]] = {key: [] for key in chain(chat.senders, *shown)}
    for write in chat.single_writes():
        writes[write.rows[0].id].append(write)
    for key, own in writes.items():
        reads = _reads_of(chat, [rows.get(key, []) for rows in shown], own)
        found = search([*own, *reads], EMPTY, spec.step, effort=10 * QUICK_EFFORT, explain=True)
        # With atomic batches, the search of the whole chat may yet decide.
        if found.fits is None and not spec.holds("atomic-batch"):
            judgement.give_up(f"message {key} of {chat.name}")
        elif found.fits is False:
            # If the answers to the writes contradict each other, no read is to blame.
            alone = search(own, EMPTY, spec.step, explain=True)
            block = (alone if alone.fits is False else found).furthest
            call, faults = block.call, [block.broken]
            if call.source.op == "read":
                faults = list(spec.read_faults(block.state, call))
            senders = [w for row in call.rows for w in chat.row_senders.get(row, [])]
            void = [chat.void_senders[row] for row in call.rows if row in chat.void_senders]
            earlier = [w for w in senders if w.start <= call.end][-1:]
            earlier += [w for w in own if w.start <= call.end][-3:]
            proof = [*void, *(each.source for each in (call, *block.last_placed(3), *earlier))]
            for fault in [each for each in faults if spec.holds(each.invariant)] or faults[:1]:
                # If that invariant is waived, a message was still lost or altered.
                judgement.report_first((fault.invariant, "no-lost-write"), fault.reason, proof)


def _reads_of(chat: Chat, copies: list[list[Row]], writes: list[ChatCall]) -> Iterator[ChatCall]:
    """The reads of one message. Before its first write and after its last, repeats are left out."""
    first = min((write.start for write in writes), default=NEVER)
    last = max((write.end for write in writes), default=-NEVER)
    seen = set()
    for read, rows in zip(chat.reads, copies, strict=True):
        if read.end < first or read.start > last:
            if (kind := (read.end < first, *rows)) in seen:
                continue
            seen.add(kind)
        yield ChatCall(read.start, read.end, True, read.source, tuple(rows))


def check_count_bounds(chat: Chat, judgement: Judgement) -> None:
    """A count lies between the user messages acknowledged before it and those sent by its end."""

    def roles(key: str) -> set[str]:
        return {row.role for w in chat.inserters.get(key, []) for row in w.rows if row.id == key}

    if not chat.counts:
        return
    surely = [write.end for key, write in chat.acknowledged.items() if roles(key) == {"user"}]
    maybe = sorted(
        writes[0].start for key, writes in chat.inserters.items() if "user" in roles(key)
    )
    for count in chat.counts:
        fewest, most = bisect_left(surely, count.start), bisect_right(maybe, count.end)
        if not fewest <= count.source.ok <= most:
            held = fewest if count.source.ok < fewest else most
            reason = f"The count of user messages in {chat.name} was {count.source.ok}, not {held}."
            before = [write.source for write in chat.writes if write.start <= count.end]
            judgement.report("role-consistent", reason, [count.source, *before[-4:]])


def check_whole_chat(spec: Specification, judgement: Judgement) -> None:
    """Each message fits alone, so a fault lies in how the messages were seen together."""
    found = _search(spec, spec.chat, spec.ordered, _FULL_EFFORT)
    if found.fits is None:
        judgement.give_up(f"chat {spec.chat.name}")
    elif not found.fits:
        _report_block(spec, found.furthest, judgement)


def check_without_batches(spec: Specification, judgement: Judgement) -> None:
    """With `atomic-batch` waived, the counts and the order of movable ids are still judged."""
    chat = replace(spec.chat, writes=list(spec.chat.single_writes()))
    uncounted = replace(chat, counts=[])
    tests = [("role-consistent", "counts of user messages", chat, False)] * bool(chat.counts)
    tests += [("contiguous-batch", "order of messages", uncounted, True)] * bool(chat.movable)
    for invariant, what, calls, ordered in tests:
        fits = _search(spec, calls, ordered and spec.ordered, QUICK_EFFORT).fits
        if fits is None and chat.waived:
            judgement.give_up(f"chat {chat.name}")
        elif fits is False and _search(spec, uncounted, False, 0).fits:
            reason = f"No order of the writes gives the {what} in {chat.name}."
            proof = (*calls.counts[-4:], *chat.reads[-4:], *chat.writes[-4:])
            judgement.report(invariant, reason, [call.source for call in proof])


def _search(
    spec: Specification, chat: Chat, ordered: bool, effort: int
) -> OrderSearch[ChatCall, Any]:
    if chat.waived:
        return WaivedSearch(spec.profile, spec.chat, spec.finalised).run(chat, ordered)
    return search_fast(chat, ordered, effort, explain=True)


def _report_block(spec: Specification, block: Block[ChatCall, Any], judgement: Judgement) -> None:
    chat, call, state = spec.chat, block.call, block.state
    racing = [w for w in chat.writes if w.overlaps(call)]
    fault = spec.step(tuple(state.rows.values()), call) if isinstance(state, Log) else block.broken
    if not isinstance(fault, Broken) or fault.invariant == "contiguous-batch":
        fault = Broken("contiguous-batch", f"No order of whole batches gives {chat.name} as read.")
    elif call.source.op == "read":
        fault = Broken("atomic-batch", f"{call.source.actor} saw part of a write to {chat.name}.")
    elif call in chat.counts and not chat.waived and any(len(write.rows) > 1 for write in racing):
        # The count is within its bounds, so it fell between two messages of a batch.
        reason = f"{call.source.actor} counted {call.answer} user messages: part of a batch."
        fault = Broken("atomic-batch", reason)
    if not spec.holds(fault.invariant):
        fault = Broken("atomic-batch", f"The reads of {chat.name} show parts of several writes.")
    later = [read for read in chat.reads if read.end >= call.start][-1:]
    proof = [each.source for each in (call, *later, *block.last_placed(2), *racing[:4])]
    judgement.report(fault.invariant, fault.reason, proof)
