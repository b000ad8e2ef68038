"""The specification of one chat: what each call does, and which invariant a wrong result breaks.

The state is the chat's rows, in order. A write is one step that appends its new rows together,
which is `atomic-batch` and `contiguous-batch`, and no step reorders rows, which is `stable-order`.
Each waiver is an `if` here that allows more. Positions and error messages are no part of the state,
so positions.py and errors.py judge those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

from ..history import Operation
from ..jsontext import describe
from ..linearizability import Broken
from ..profile import Profile
from .chat import Chat, ChatCall, Row, has_odd_text, sent

Rows = tuple[Row, ...]
EMPTY: Rows = ()


class Effect(NamedTuple):
    """What a write does with one of its messages."""

    #: Whether it replaces the body that is stored under its id.
    replaces: bool
    place: Literal["stays", "appended", "moved"] = "stays"


def flaw(write: Operation) -> str | None:
    """Why a write must be rejected, if it must."""
    messages = sent(write)
    for message in messages:
        if not isinstance(message, dict):
            return f"a message that is {describe(message)}, not an object"
        for key in ("id", "role"):
            if (value := message.get(key)) is None or value == "":
                return f"a message with no {key}"
            if not isinstance(value, str):
                return f"a message whose {key} is {describe(value)}, not a string"
    if len({message["id"] for message in messages}) < len(messages):
        return "one id twice in a batch"
    if write.op == "finalize":
        if messages[0]["role"] != write.args["expected_role"]:
            return "a body with another role than expected_role"
        if messages[0]["id"] != write.args["message_id"]:
            return "a body with another id than message_id"
    return None


@dataclass
class Specification:
    profile: Profile
    #: It says who sent each body, and so which invariant a wrong body breaks.
    chat: Chat
    #: The bodies that finalisations sent to any chat, since one may land in the wrong chat.
    finalised: Container[bytes] = ()

    def __post_init__(self) -> None:
        self.holds = self.profile.holds
        #: Whether reads are compared in order. If not, order.py checks what is still promised.
        self.ordered = self.holds("stable-order") and self.holds("contiguous-batch")

    def step(self, rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        """The rows after the call; a list of such if a waiver allows several outcomes."""
        if call.source.op == "read":
            return next(self.read_faults(rows, call), rows)
        if call.source.op == "count_user_messages":
            users = sum(row.role == "user" for row in rows)
            if call.answer != users and self.holds("role-consistent"):
                reason = f"{call.source.actor} counted {call.answer} user messages, not {users}."
                return Broken("role-consistent", reason)
            return rows
        if call.source.op == "finalize" and not call.malformed:
            return self._finalize(rows, call)
        return self._insert(rows, call)

    def _insert(self, rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        """persist, persist_turn and append_once."""
        stored = {row.id: row for row in reversed(rows)}
        if call.answer is not None and self.holds("idempotent"):
            who, key = call.source.actor, call.rows[0].id
            if call.answer and key in stored:
                return Broken("idempotent", f"{who} was told it had stored {key}, which was there.")
            if not call.answer and key not in stored:
                return Broken("idempotent", f"{who} was told that {key} was there, but it was not.")
        effects = [self._effects(stored.get(row.id), row, call) for row in call.rows]
        after = [_apply(rows, call.rows, each) for each in self._combinations(effects)]
        if call.answer is False and not self.holds("idempotent"):
            after.append(rows)
        return after[0] if len(after) == 1 else list(dict.fromkeys(after))

    def _combinations(self, effects: list[list[Effect]]) -> Iterable[Sequence[Effect]]:
        return product(*effects)

    def _effects(self, stored: Row | None, row: Row, call: ChatCall) -> list[Effect]:
        """A new id is appended. A stored one is left alone, unless the call finalises it."""
        if stored is None:
            return [Effect(False, "appended")]
        replaces = self._finalisation_replaces(stored, row) if row.id in call.finalizes else {False}
        if call.malformed or not self.holds("insert-only"):
            replaces.add(True)
        effects = [Effect(each) for each in sorted(replaces)] if row != stored else [Effect(False)]
        if call.malformed or not self.holds("idempotent"):
            effects += [Effect(e.replaces, to) for to in ("appended", "moved") for e in effects]
        return effects

    def _finalisation_replaces(self, stored: Row, row: Row) -> set[bool]:
        """Whether finalising `row` replaces the stored body. Both, if a waiver leaves it open."""
        if stored.role == row.role:
            return {True} if self.holds("finalize-scope") else {True, False}
        return {False} if self.holds("role-consistent") else {True, False}

    def _finalize(self, rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        who, [row] = call.source.actor, call.rows
        stored = next((each for each in rows if each.id == row.id), None)
        replaces = self._finalisation_replaces(stored, row) if stored else {False}
        if call.answer is not None and self.holds("finalize-scope"):
            replaces &= {call.answer}
        if replaces:
            after = [_apply(rows, [row], [Effect(each)]) for each in sorted(replaces, reverse=True)]
            return after[0] if len(after) == 1 else after
        if stored is None:
            return Broken("finalize-scope", f"{who} finalised {row.id}, which is absent.")
        if stored.role != row.role:
            return Broken("role-consistent", f"{who} finalised {row.id}, which has another role.")
        return Broken("finalize-scope", f"{who} was told there is no {row.id} to finalise.")

    def read_faults(self, rows: Rows, read: ChatCall) -> Iterator[Broken]:
        """Each invariant that the read breaks if the chat holds `rows`."""
        if rows == read.rows:
            return
        stored, shown, name = by_id(rows), by_id(read.rows), self.chat.name
        for key in {**stored, **shown}:
            if len(shown[key]) < len(stored[key]):
                reason = f"{key} was stored in {name}, but a later read lacks it."
                yield Broken("no-lost-write", reason)
            elif len(shown[key]) > len(stored[key]):
                yield self._extra_row(shown[key][-1])
            else:
                for due, seen in zip(stored[key], shown[key], strict=True):
                    if due != seen:
                        yield from self._wrong_body(due, seen, read)
        due_ids, seen_ids = [row.id for row in rows], [row.id for row in read.rows]
        if self.ordered and due_ids != seen_ids and sorted(due_ids) == sorted(seen_ids):
            yield Broken("contiguous-batch", f"No order of whole batches gives {name} as read.")

    def _extra_row(self, seen: Row) -> Broken:
        if (void := self.chat.void_senders.get(seen)) is not None:
            invariant = "rejects-malformed" if flaw(void) else "atomic-batch"
            return Broken(invariant, f"A {void.op} had to store nothing, yet it wrote {seen.id}.")
        reason = f"A read of {self.chat.name} shows a row of {seen.id} that nobody had stored."
        return Broken("finalize-scope" if seen.body in self.finalised else "no-lost-write", reason)

    def _wrong_body(self, due: Row, seen: Row, read: ChatCall) -> Iterator[Broken]:
        """Which invariant is broken depends on which kind of write sent each of the two bodies."""
        chat, key = self.chat, seen.id
        odd = key in chat.ids_with_odd_text
        alterable = not self.holds("no-lost-write") or (odd and not self.holds("any-text"))
        if alterable and seen not in chat.row_senders and seen.role == due.role:
            return
        senders, authors, all_senders = (
            [write for write in writes if write.start <= read.end]
            for writes in (chat.row_senders.get(seen, []), chat.row_senders[due], chat.senders[key])
        )
        finalisers = [w for w in authors if key in w.finalizes and chat.inserters.get(key) != [w]]
        if not senders and seen in chat.void_senders:
            yield self._extra_row(seen)
            return
        if seen.role != due.role:
            yield Broken("role-consistent", f"{key} went from role {due.role} to {seen.role}.")
        if senders:
            op = senders[-1].source.op
            if finalisers and senders[-1].end < finalisers[-1].start:
                yield Broken("finalize-scope", f"{key} was finalised, but a read has its old body.")
            elif key in senders[-1].finalizes:
                yield Broken("finalize-scope", f"A {op} rewrote {key} where it had to leave it.")
            else:
                if op == "persist_turn":
                    yield Broken("finalize-scope", f"A turn rewrote {key}, which it did not name.")
                yield Broken("insert-only", f"{op} replaced the stored body of {key}.")
        elif odd and has_odd_text((finalisers or authors)[0].source):
            yield Broken("any-text", f"{key} had NUL or a lone surrogate, and came back changed.")
        elif finalisers or seen.body in self.finalised:
            yield Broken("finalize-scope", f"A finalisation left {key} a body not sent for it.")
        elif len(all_senders) > len(authors):
            yield Broken("insert-only", f"{key} was sent with another body, and changed.")
        else:
            yield Broken("no-lost-write", f"{key} came back with another body than was sent.")

    def faults_in_any_state(self, read: ChatCall) -> Iterator[tuple[Broken, str]]:
        """What is wrong with a read whatever the chat holds, each with the id concerned."""
        for row, entry in zip(read.rows, read.source.ok, strict=True):
            if entry.get("role") not in (None, entry["message"].get("role")):
                reason = f"{row.id} has the role {entry['role']}, but its body says {row.role}."
                if self.holds("role-consistent"):
                    yield Broken("role-consistent", reason), row.id
        if len({row.id for row in read.rows}) == len(read.rows):
            return
        for key, copies in by_id(read.rows).items():
            if len(copies) > 1 and key not in self.chat.movable:
                senders = self.chat.senders.get(key, [])
                reason = f"A read of {self.chat.name} shows {key} {len(copies)} times."
                reason += " It was sent once." * (len(senders) == 1)
                # A finalisation that hits too many rows leaves copies too, in place of others.
                finalised = all(row.body in self.finalised for row in copies)
                spread = finalised and (key not in self.chat.inserters or self._lacks_rows(read))
                yield Broken("finalize-scope" if spread else "idempotent", reason), key
                if senders and senders[-1].source.op == "finalize":
                    yield Broken("finalize-scope", reason), key
                return

    def _lacks_rows(self, read: ChatCall) -> bool:
        due = {key for key, write in self.chat.acknowledged.items() if write.end < read.start}
        return not due <= {row.id for row in read.rows}


def by_id(rows: Rows) -> defaultdict[str, list[Row]]:
    copies = defaultdict(list)
    for row in rows:
        copies[row.id].append(row)
    return copies


def _apply(rows: Rows, batch: Sequence[Row], effects: Sequence[Effect]) -> Rows:
    """`rows` itself if nothing changes: the search then knows that it need not branch."""
    after = list(rows)
    for row, (replaces, place) in zip(batch, effects, strict=True):
        if replaces or place == "moved":
            index = next(at for at, each in enumerate(after) if each.id == row.id)
            if replaces:
                after[index] = row
            if place == "moved":
                after.append(after.pop(index))
        if place == "appended":
            after.append(row)
    return rows if tuple(after) == rows else tuple(after)
