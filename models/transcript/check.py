"""Judging a transcript history, one chat at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ..history import NEVER, Operation
from ..judgement import Judgement
from ..linearizability import Broken, Search, search, unwind
from .chat import Chat
from .log import Log
from .messages import check_messages
from .order import check_nothing_moves, check_order
from .past import with_earlier_messages
from .positions import check_positions
from .rejections import has_odd_text, judge_answer
from .relaxed import RelaxedSpec, is_touched_by_a_waiver, without_relaxing_waivers
from .relaxed_check import check_relaxed
from .spec import WRITES, ChatCall, call_of, flaw, one_message_of, step

_NOT_AS_READ = Broken("contiguous-batch", "No order of whole batches gives {chat} as it was read.")
_QUICK_EFFORT, _FULL_EFFORT = 20_000, 3_000_000


def check_transcripts(history: Sequence[Operation], judgement: Judgement) -> None:
    ordered = sorted(history, key=lambda op: op.start)
    chats = _sort_into_chats(ordered, judgement)
    all_writes = [operation for operation in ordered if operation.op in WRITES]
    finalised = {
        row.body
        for chat in chats
        for write in chat.writes
        for row in write.rows
        if row.id in write.finalizes
    }
    for chat in chats:
        # Each chat gets a judgement of its own, so that a fault in one cannot hide another's.
        own = Judgement(judgement.profile)
        _count(chat, own)
        if judgement.profile.partial:
            chat = with_earlier_messages(chat, ordered[0].start)
        _check_chat(chat, all_writes, finalised, own)
        judgement.violations = own.violations | judgement.violations
        judgement.exercised.update(own.exercised)
        if not own.violations:
            judgement.undecided = judgement.undecided or own.undecided


def _sort_into_chats(ordered: Sequence[Operation], judgement: Judgement) -> list[Chat]:
    chats: dict[str, Chat] = {}
    created: dict[str, int] = {}
    for operation in ordered:
        name, op = str(operation.args["chat"]), operation.op
        chat = chats.get(name) or chats.setdefault(name, Chat(name))
        if op == "create_chat":
            created[name] = min(created.get(name, NEVER), operation.latest)
        exists = op == "create_chat" or created.get(name, NEVER) < operation.start
        problem = judge_answer(operation, exists, judgement)
        if op in WRITES:
            if problem is None and (operation.error is None or operation.uncertain):
                chat.writes.append(call_of(operation))
            else:
                chat.void.append(operation)
        elif operation.error is None and op == "next_position":
            chat.next_positions.append(operation)
        elif operation.error is None and op != "create_chat":
            (chat.reads if op == "read" else chat.counts).append(call_of(operation))
    return list(chats.values())


def _check_chat(
    chat: Chat, all_writes: Sequence[Operation], finalised: set[bytes], judgement: Judgement
) -> None:
    profile = judgement.profile
    _check_role_column(chat, judgement)
    if is_touched_by_a_waiver(chat, profile):
        # The strict way is much the quicker, and most stores do not use what they have waived.
        strict = Judgement(without_relaxing_waivers(profile))
        _check_strictly(chat, all_writes, finalised, strict)
        if strict.violations:
            spec = RelaxedSpec(chat, profile)
            check_positions(replace(chat, movable=spec.movable), all_writes, judgement, False)
            check_relaxed(chat, spec, judgement)
        else:
            judgement.exercised.update(strict.exercised)
            judgement.undecided = strict.undecided
    else:
        _check_strictly(chat, all_writes, finalised, judgement)


def _check_strictly(
    chat: Chat, all_writes: Sequence[Operation], finalised: set[bytes], judgement: Judgement
) -> None:
    holds = judgement.profile.holds
    # The contract does not say what a chat holds after either of these faults.
    accepted = [op for op in chat.void if op.error is None]
    for operation in accepted:
        reason = f"{operation.actor}'s {operation.op} accepted {flaw(operation)}."
        judgement.report("rejects-malformed", reason, [operation])
    spoilt = bool(accepted) or not _check_copies(chat, finalised, judgement)
    check_positions(chat, all_writes, judgement, spoilt)
    if spoilt:
        judgement.exercised.clear()
        return
    ordered = holds("stable-order") and holds("contiguous-batch")
    found = _search(chat, ordered, _QUICK_EFFORT) if holds("atomic-batch") else None
    if not (found is not None and found.fits and ordered) or judgement.violations:
        _name_the_fault(chat, found, ordered, finalised, judgement)


def _name_the_fault(
    chat: Chat,
    found: Search[ChatCall, Log] | None,
    ordered: bool,
    finalised: set[bytes],
    judgement: Judgement,
) -> None:
    """`found` is a quick search of the whole chat, or None if batches need not be atomic."""
    named = Judgement(judgement.profile)
    if found is None or not found.fits:
        check_messages(chat, finalised, named)
        if not named.violations:
            _check_counts(chat, named)
    check_order(chat, named)
    check_nothing_moves(chat, named)
    judgement.violations = named.violations | judgement.violations
    judgement.undecided = named.undecided
    if named.violations or named.undecided or (found is not None and found.fits):
        return
    if found is None:
        _check_counts_against_reads(chat, judgement)
        return
    found = _search(chat, ordered, _FULL_EFFORT, explain=True)
    if found.fits is None:
        judgement.give_up(f"chat {chat.name}")
    elif not found.fits:
        _report_dead_end(chat, found, judgement)


def _check_copies(chat: Chat, finalised: set[bytes], judgement: Judgement) -> bool:
    """Whether each read shows each id once."""
    for read in chat.reads:
        if len({row.id for row in read.rows}) < len(read.rows):
            [(key, copies)] = Counter(row.id for row in read.rows).most_common(1)
            senders = chat.senders.get(key, [])
            proof = [read.source, *(write.source for write in senders[:4])]
            reason = f"A read of {chat.name} shows {key} {copies} times."
            if len(senders) == 1:
                reason += " It was sent once."
            spread = all(row.body in finalised for row in read.rows if row.id == key)
            names = ("finalize-scope" if spread else "idempotent", "no-lost-write")
            judgement.report_first(names, reason, proof)
            if senders and senders[-1].source.op == "finalize":
                judgement.report("finalize-scope", reason, proof)
            return False
    return True


def _check_role_column(chat: Chat, judgement: Judgement) -> None:
    for read in chat.reads:
        for row, entry in zip(read.rows, read.source.ok, strict=True):
            if entry.get("role") not in (None, entry["message"].get("role")):
                reason = f"{row.id} has the role {entry['role']}, but its body says {row.role}."
                senders = [write.source for write in chat.senders.get(row.id, [])]
                judgement.report("role-consistent", reason, [read.source, *senders[-3:]])


def _search(chat: Chat, ordered: bool, effort: int, explain: bool = False) -> Search[ChatCall, Log]:
    """The reads are a witness: they say which write comes next, so the search need not guess."""
    by_size = sorted(chat.reads, key=lambda read: len(read.rows))
    sizes = [len(read.rows) for read in by_size]
    witness = [row.id for row in by_size[-1].rows] if by_size else []
    first_shown = {row.id: len(read.rows) for read in reversed(by_size) for row in read.rows}

    def guided(log: Log, call: ChatCall) -> Log | Broken:
        rows = log.rows
        size = len(rows)
        if size < len(witness) and call.source.op in WRITES and call.source.op != "finalize":
            new = [row.id for row in call.rows if row.id not in rows]
            if ordered:
                as_read = new == witness[size : size + len(new)]
            else:
                next_size = sizes[bisect_right(sizes, size)]
                as_read = all(first_shown.get(key) == next_size for key in new)
            if not as_read:
                return _NOT_AS_READ
        return step(log, call, ordered)

    calls = [*chat.writes, *chat.reads, *chat.counts]
    return search(calls, Log(), guided, effort=effort, explain=explain)


def _report_dead_end(chat: Chat, found: Search[ChatCall, Log], judgement: Judgement) -> None:
    """Each message makes sense alone, so the fault is in how they were seen together."""
    block = found.furthest
    call, invariant = block.call, block.broken.invariant
    racing = [w for w in chat.writes if w.start <= call.end and call.start <= w.end]
    reason = block.broken.reason
    if call.source.op == "count_user_messages" and any(len(write.rows) > 1 for write in racing):
        invariant, reason = "atomic-batch", "{who} counted {answer} user messages: part of a batch."
    elif not judgement.profile.holds(invariant):
        invariant, reason = "atomic-batch", "The reads of {chat} show parts of several writes."
    later = [read for read in chat.reads if read.end >= call.start][-1:]
    placed = [each for each, _ in islice(unwind(block.trail), 2)]
    reason = reason.format(
        who=call.source.actor,
        chat=chat.name,
        answer=call.source.ok,
        id=call.rows[0].id if call.rows else "",
    )
    judgement.report(invariant, reason, [c.source for c in (call, *later, *placed, *racing[:4])])


def _check_counts_against_reads(chat: Chat, judgement: Judgement) -> None:
    """Where batches are not atomic, counts and reads must still tell of the same messages."""
    if not chat.counts:
        return
    singles = [one_message_of(write, row.id) for write in chat.writes for row in write.rows]
    found = _search(replace(chat, writes=singles), False, _QUICK_EFFORT)
    if found.fits is False and _search(replace(chat, writes=singles, counts=[]), False, 0).fits:
        reason = f"The counts of user messages in {chat.name} do not agree with its other calls."
        proof = [call.source for call in (*chat.counts[-4:], *chat.reads[-4:], *chat.writes[-4:])]
        judgement.report("role-consistent", reason, proof)


def _check_counts(chat: Chat, judgement: Judgement) -> None:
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


def _count(chat: Chat, judgement: Judgement) -> None:
    """A write puts an invariant to the test only if somebody looked afterwards."""
    exercised = judgement.exercised
    last_look = chat.reads[-1].start if chat.reads else -NEVER
    exercised["stable-order"] += max(sum(bool(read.rows) for read in chat.reads) - 1, 0)
    exercised["role-consistent"] += len(chat.counts) + sum(bool(read.rows) for read in chat.reads)
    any_text = judgement.profile.holds("any-text")
    for write in chat.writes:
        source = write.source
        if source.op == "append_once" and source.ok is False:
            exercised["idempotent"] += 1
        if source.end is None or source.end >= last_look:
            continue
        again = [row for row in write.rows if chat.senders[row.id][0] is not write]
        new = len(write.rows) - len(again) if source.op != "finalize" else 0
        plain = [row for row in again if row.id not in write.finalizes]
        exercised["no-lost-write"] += new > 0 and source.error is None
        exercised["contiguous-batch"] += new > 1 and source.error is None
        exercised["atomic-batch"] += new > 1
        exercised["idempotent"] += bool(plain)
        exercised["insert-only"] += any(row not in chat.senders[row.id][0].rows for row in plain)
        exercised["finalize-scope"] += len(again) > len(plain)
        exercised["any-text"] += any_text and has_odd_text(source)
