"""The specification applied to each message alone, which names what happened to that message."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ..history import NEVER, Operation
from ..judgement import Judgement
from ..linearizability import Block, search, unwind
from .chat import Chat
from .log import Log, Row
from .rejections import has_odd_text
from .spec import ChatCall, flaw, one_message_of, row_of, sent, step


def check_messages(chat: Chat, finalised: set[bytes], judgement: Judgement) -> None:
    """`finalised` holds the bodies that any finalisation, in any chat, has sent."""
    shown = [{row.id: row for row in read.rows} for read in chat.reads]
    for key in dict.fromkeys([*chat.senders, *(key for rows in shown for key in rows)]):
        writes = [one_message_of(write, key) for write in chat.senders.get(key, [])]
        calls = [*writes, *_telling_reads(chat, shown, key, writes)]
        found = search(calls, Log(), step, explain=True)
        if found.fits is None:
            judgement.give_up(f"message {key} of {chat.name}")
        elif not found.fits:
            alone = search(writes, Log(), step, explain=True)
            block = (alone if alone.fits is False else found).furthest
            placed = [call.source for call, _ in islice(unwind(block.trail), 3)]
            recent = [write.source for write in writes if write.start <= block.call.end][-3:]
            causes = list(_causes(chat, key, block, writes, finalised))
            promised = [cause for cause in causes if judgement.profile.holds(cause[0])]
            for invariant, reason, more in promised or causes[:1]:
                # What no waiver explains has at least lost or altered a message.
                proof = [block.call.source, *more, *placed, *recent]
                judgement.report_first((invariant, "no-lost-write"), reason, proof)


def _telling_reads(
    chat: Chat, shown: list[dict[str, Row]], key: str, writes: list[ChatCall]
) -> Iterator[ChatCall]:
    """Before the first write, and after the last, one read of each kind says as much as all."""
    first = min((write.start for write in writes), default=NEVER)
    last = max((write.end for write in writes), default=-NEVER)
    told = set()
    for read, rows in zip(chat.reads, shown, strict=True):
        row = rows.get(key)
        if read.end < first or read.start > last:
            if (kind := (read.end < first, row)) in told:
                continue
            told.add(kind)
        yield ChatCall(read.start, read.end, True, read.source, (row,) if row else ())


def _causes(
    chat: Chat,
    key: str,
    block: Block[ChatCall, Log],
    writes: list[ChatCall],
    finalised: set[bytes],
) -> Iterator[tuple[str, str, list[Operation]]]:
    call, due = block.call, block.state.rows.get(key)
    if call.source.op != "read":
        yield block.broken.invariant, block.broken.reason.format(who=call.source.actor, id=key), []
        return
    if not call.rows:
        yield "no-lost-write", f"{key} was stored in {chat.name}, but a later read lacks it.", []
        return
    seen = call.rows[0]
    earlier = [write for write in writes if write.start <= call.end]
    carriers = [write for write in earlier if write.rows[0] == seen]
    void = [op for op in chat.void if seen in [row_of(m) for m in sent(op) if isinstance(m, dict)]]
    if void and (due is None or not carriers):
        invariant = "rejects-malformed" if flaw(void[-1]) else "atomic-batch"
        yield invariant, f"A {void[-1].op} was turned down, yet it wrote {key}.", void[-1:]
        return
    if due is None:
        invariant = "finalize-scope" if seen.body in finalised else "no-lost-write"
        yield invariant, f"A read of {chat.name} shows {key}, which nobody had stored there.", []
        return
    if seen.role != due.role:
        yield "role-consistent", f"The role of {key} went from {due.role} to {seen.role}.", []
    author = next(placed for placed, _ in unwind(block.trail) if placed.rows[0] == due)
    rewritten = any(
        key in before.rows for placed, before in unwind(block.trail) if placed is author
    )
    for invariant, reason in _changed_body(
        author, rewritten, carriers, earlier, seen.body in finalised
    ):
        yield invariant, reason.format(id=key), [write.source for write in carriers[-1:]]


def _changed_body(
    author: ChatCall,
    rewritten: bool,
    carriers: list[ChatCall],
    earlier: list[ChatCall],
    from_finalisation: bool,
) -> Iterator[tuple[str, str]]:
    """`author` wrote the body that is due, and `carriers` sent the one that was read."""
    if carriers:
        carrier = carriers[-1]
        op = carrier.source.op
        if rewritten and carrier.end < author.start:
            yield "finalize-scope", "{id} was finalised, but a later read has its old body."
        elif carrier.finalizes:
            yield "finalize-scope", f"A {op} rewrote {{id}} where it had to leave it."
        else:
            if op == "persist_turn":
                yield "finalize-scope", "A turn rewrote {id}, which it did not name."
            yield "insert-only", f"{op} replaced the stored body of {{id}}."
    elif has_odd_text(author.source):
        yield "any-text", "{id} was sent with NUL or a lone surrogate, and came back changed."
    elif rewritten or from_finalisation:
        yield "finalize-scope", "After a finalisation, {id} has a body that was not sent for it."
    elif len({write.rows[0] for write in earlier}) > 1:
        yield "insert-only", "{id} was sent again with another body, and its stored body changed."
    else:
        yield "no-lost-write", "{id} came back with a body that differs from the one sent."
