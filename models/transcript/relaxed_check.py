"""Judging a chat by the relaxed specification."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace as with_fields
from itertools import islice

from msgspec.structs import replace

from ..judgement import Judgement
from ..linearizability import Block, Broken, Search, search, unwind
from .chat import Chat
from .log import Row
from .order import check_order
from .relaxed import RelaxedSpec, Rows
from .spec import ChatCall, one_message_of

_EFFORT = 200_000
_EMPTY: Rows = ()
_NOT_AS_READ = Broken("contiguous-batch", "No order of whole batches gives {chat} as it was read.")


def check_relaxed(chat: Chat, spec: RelaxedSpec, judgement: Judgement) -> None:
    """Each message alone and the rules about order come first, since they name a fault best."""
    holds, named = judgement.profile.holds, Judgement(judgement.profile)
    _check_messages(chat, spec, named)
    check_order(with_fields(chat, writes=spec.writes, movable=spec.movable), named)
    judgement.violations = named.violations | judgement.violations
    judgement.undecided = judgement.undecided or named.undecided
    if named.violations or named.undecided:
        return
    writes, spec.cut_short = spec.writes, False
    if not holds("atomic-batch"):
        writes = [one_message_of(write, row.id) for write in writes for row in write.rows]
    spec.ordered = holds("stable-order") and holds("contiguous-batch")
    found = _search_whole(chat, spec, writes)
    if found.fits is None or (not found.fits and spec.cut_short):
        judgement.give_up(f"chat {chat.name}")
    elif not found.fits:
        block = found.furthest
        if block.call.source.op == "read" and block.broken.invariant != "contiguous-batch":
            block.broken = Broken("atomic-batch", "The reads of {chat} show parts of writes.")
        _report(chat, block, block.call.rows[0].id if block.call.rows else "", judgement)


def _check_messages(chat: Chat, spec: RelaxedSpec, judgement: Judgement) -> None:
    writes: dict[str, list[ChatCall]] = defaultdict(list)
    for write in spec.writes:
        for row in write.rows:
            writes[row.id].append(one_message_of(write, row.id))
    copies = [_by_id(read.rows) for read in chat.reads]
    for key in dict.fromkeys([*writes, *(key for each in copies for key in each)]):
        calls = [replace(write, eager=False) for write in writes[key]]
        calls += [
            replace(read, rows=tuple(rows.get(key, ())))
            for read, rows in zip(chat.reads, copies, strict=True)
        ]
        found = search(calls, _EMPTY, spec.step, effort=_EFFORT, explain=True)
        if found.fits is False:
            _report(chat, found.furthest, key, judgement)


def _by_id(rows: Rows) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.id].append(row)
    return found


def _search_whole(chat: Chat, spec: RelaxedSpec, writes: list[ChatCall]) -> Search[ChatCall, Rows]:
    """First without moves: a chat that only grows must grow toward its longest read."""
    calls = [*writes, *chat.reads, *chat.counts]
    longest = [row.id for row in max((read.rows for read in chat.reads), key=len, default=())]

    def toward_the_longest(rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        after = spec.step(rows, call)
        if not isinstance(after, list) or not spec.ordered:
            return after
        fitting = [
            each
            for each in after
            if all(
                row.id == key
                for row, key in zip(each[len(rows) :], longest[len(rows) :], strict=False)
            )
        ]
        return fitting or _NOT_AS_READ

    spec.moves = False
    found = search(calls, _EMPTY, toward_the_longest, effort=_EFFORT, explain=True)
    if found.fits or not spec.movable:
        return found
    spec.moves = True
    return search(calls, _EMPTY, spec.step, effort=_EFFORT, explain=True)


def _report(chat: Chat, block: Block[ChatCall, Rows], key: str, judgement: Judgement) -> None:
    call = block.call
    reason = block.broken.reason.format(
        who=call.source.actor, chat=chat.name, id=key, answer=call.answer
    )
    placed = [each.source for each, _ in islice(unwind(block.trail), 3)]
    proof = [call.source, *placed, *chat.writers_of(key)]
    judgement.report_first((block.broken.invariant, "no-lost-write"), reason, proof)
