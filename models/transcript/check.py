"""Judging a transcript history, one chat at a time."""

from __future__ import annotations

from collections.abc import Sequence

from ..history import NEVER, Operation
from ..judgement import Judgement
from . import explain
from .chat import WRITES, Chat, call_of, has_odd_text
from .errors import check_error
from .fast_judge import search_fast
from .order import check_nothing_moves, check_order
from .partial_history import with_earlier_messages
from .positions import check_positions
from .specification import Specification, flaw
from .waivers import movable_ids, waivers_apply, with_waived_writes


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
        _count_tested(chat, own)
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
        problem = flaw(operation) if op in WRITES else None
        check_error(operation, problem, exists, judgement)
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
    chat.movable = movable_ids(chat, profile)
    spec = Specification(profile, chat, finalised)
    defined = _check_calls_alone(spec, judgement)
    check_positions(chat, all_writes, judgement, only_reads=not defined)
    if not defined:
        judgement.exercised.clear()
        return
    # Most chats fit without any waiver, and the specification is needed only to name a fault.
    fits = search_fast(chat, spec.ordered, explain.QUICK_EFFORT).fits
    if fits and spec.ordered and not judgement.violations:
        return
    if waivers_apply(chat, profile):
        spec = Specification(profile, with_waived_writes(chat, profile), finalised)
    named = Judgement(profile)
    if not fits:
        explain.check_each_message(spec, named)
        if not named.violations and not spec.chat.waived:
            explain.check_count_bounds(chat, named)
    check_order(spec.chat, named)
    if not chat.movable and profile.holds("no-lost-write"):
        check_nothing_moves(chat, named)
    if not (fits or named.violations or named.undecided):
        atomic = profile.holds("atomic-batch")
        (explain.check_whole_chat if atomic else explain.check_without_batches)(spec, named)
    judgement.violations = named.violations | judgement.violations
    judgement.undecided = judgement.undecided or named.undecided


def _check_calls_alone(spec: Specification, judgement: Judgement) -> bool:
    """Report what is wrong in any state. Return whether the contract says what the chat holds,
    which it does not after a malformed write was accepted or an id was stored twice.
    """
    for write in spec.chat.void:
        if write.error is None:
            reason = f"{write.actor}'s {write.op} accepted {flaw(write)}."
            judgement.report("rejects-malformed", reason, [write])
    defined = not judgement.violations
    for read in spec.chat.reads:
        for fault, key in spec.faults_in_any_state(read):
            if defined or fault.invariant == "role-consistent":
                senders = [write.source for write in spec.chat.senders.get(key, [])]
                proof = [read.source, *senders[:2], *senders[-3:]]
                judgement.report_first((fault.invariant, "no-lost-write"), fault.reason, proof)
        defined = judgement.violations.keys() <= {"role-consistent"}
    return defined


def _count_tested(chat: Chat, judgement: Judgement) -> None:
    """A write puts an invariant to the test only if a read came after it."""
    exercised = judgement.exercised
    last_read = chat.reads[-1].start if chat.reads else -NEVER
    exercised["stable-order"] += max(sum(bool(read.rows) for read in chat.reads) - 1, 0)
    exercised["role-consistent"] += len(chat.counts) + sum(bool(read.rows) for read in chat.reads)
    any_text = judgement.profile.holds("any-text")
    for write in chat.writes:
        source = write.source
        if source.op == "append_once" and source.ok is False:
            exercised["idempotent"] += 1
        if source.end is None or source.end >= last_read:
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
