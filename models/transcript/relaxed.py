"""The specification of a chat whose store waives what may become of a message.

A write may then go several ways, and a chat may hold an id twice. The search tries each way, which
costs more than `spec.py` does, so this is used only for a chat that the strict one turns down.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from msgspec.structs import replace

from ..history import NEVER
from ..linearizability import Broken
from ..profile import Profile
from .chat import Chat
from .log import Row
from .rejections import has_odd_text
from .spec import ChatCall, flaw, row_of, sent

Rows = tuple[Row, ...]

_RELAXING = {
    *("idempotent", "insert-only", "finalize-scope", "role-consistent", "no-lost-write"),
    *("rejects-malformed", "any-text"),
}
#: With more ways for one batch to go than this, only those that treat its messages alike are tried.
_MOST_WAYS = 64
#: What may become of a message. They are bits, since a message may both overwrite and move.
_IGNORED, _OVERWRITES, _ADDED, _MOVES = 0, 1, 2, 4


def is_touched_by_a_waiver(chat: Chat, profile: Profile) -> bool:
    """Whether anything was sent to the chat that the store may treat differently for a waiver."""
    resent = any(len(senders) > 1 for senders in chat.senders.values())
    finalised = any(write.finalizes for write in chat.writes)
    touched = {
        "idempotent": resent or any(write.answer is not None for write in chat.writes),
        "insert-only": resent,
        "finalize-scope": finalised,
        "role-consistent": finalised or bool(chat.counts),
        "no-lost-write": True,
        "rejects-malformed": any(map(flaw, chat.void)),
    }
    if any(applies and not profile.holds(name) for name, applies in touched.items()):
        return True
    return not profile.holds("any-text") and any(has_odd_text(w.source) for w in chat.writes)


def without_relaxing_waivers(profile: Profile) -> Profile:
    return replace(
        profile, waive=profile.waive - _RELAXING, promises=profile.promises | {"any-text"}
    )


class RelaxedSpec:
    def __init__(self, chat: Chat, profile: Profile) -> None:
        self._holds = holds = profile.holds
        #: Whether to compare reads in order, and whether a re-sent message may move to the end.
        self.ordered = self.moves = True
        #: Set once a batch had too many ways to go, so that a failed search proves nothing.
        self.cut_short = False
        self._malformed = [] if holds("rejects-malformed") else list(_malformed_parts(chat))
        self._lenient = {id(part.source) for part in self._malformed}
        self.writes = [*map(self._as_promised, _without_attempts(chat.writes)), *self._malformed]
        self.writes.sort(key=lambda write: write.start)
        self._sent = {row for write in self.writes for row in write.rows}
        self._shown = {row for read in chat.reads for row in read.rows}
        #: The ids that may come back with a body that nobody sent.
        self._alterable = {
            row.id
            for write in chat.writes
            if not holds("no-lost-write") or (not holds("any-text") and has_odd_text(write.source))
            for row in write.rows
        }
        resent = [key for key, senders in chat.senders.items() if len(senders) > 1]
        #: The ids that may be stored more than once, or move.
        self.movable = frozenset(
            [*(part.rows[0].id for part in self._malformed), *resent * (not holds("idempotent"))]
        )

    def _as_promised(self, write: ChatCall) -> ChatCall:
        """A write that may be lost, or land late, is like one whose outcome is unknown."""
        inserts = write.source.op != "finalize" and write.answer is not False
        if inserts and not self._holds("no-lost-write"):
            return replace(write, end=NEVER, eager=False)
        return replace(write, eager=False)

    def step(self, rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        op, holds = call.source.op, self._holds
        if op == "read":
            return self._read(rows, call)
        if op == "count_user_messages":
            if holds("role-consistent") and call.answer != sum(r.role == "user" for r in rows):
                return Broken("role-consistent", "{who} counted {answer} user messages in {chat}.")
            return rows
        stored = {row.id: row for row in reversed(rows)}
        if op == "finalize" and id(call.source) not in self._lenient:
            return self._finalize(rows, call, stored.get(call.rows[0].id))
        if (
            op == "append_once"
            and call.answer == (call.rows[0].id in stored)
            and holds("idempotent")
        ):
            return Broken("idempotent", "{who}'s append_once of {id} gave the wrong answer.")
        ways = [self._ways(stored.get(row.id), row, call) for row in call.rows]
        combinations: Iterator[Sequence[int]] = product(*ways)
        if math.prod(map(len, ways)) > _MOST_WAYS:
            self.cut_short = True
            alike = dict.fromkeys(way for each in ways for way in each)
            combinations = ([way if way in each else each[0] for each in ways] for way in alike)
        after = [_written(rows, call.rows, each) for each in combinations]
        if call.answer is False and not holds("idempotent"):
            after.append(rows)
        return list(dict.fromkeys(after))

    def _ways(self, stored: Row | None, row: Row, call: ChatCall) -> list[int]:
        """The likeliest first."""
        holds, malformed = self._holds, id(call.source) in self._lenient
        if stored is None:
            return [_ADDED]
        allowed = self._finalisation_ways(stored, row) if row.id in call.finalizes else {_IGNORED}
        if malformed or not holds("insert-only"):
            allowed.add(_OVERWRITES)
        bodies = sorted(allowed, reverse=row in self._shown) if row != stored else [_IGNORED]
        places = [_IGNORED]
        if malformed or not holds("idempotent"):
            places += [_ADDED, *[_MOVES] * self.moves]
        return [body | place for place in places for body in bodies]

    def _finalisation_ways(self, stored: Row, row: Row) -> set[int]:
        if stored.role == row.role:
            return {_OVERWRITES} if self._holds("finalize-scope") else {_IGNORED, _OVERWRITES}
        return {_IGNORED} if self._holds("role-consistent") else {_IGNORED, _OVERWRITES}

    def _finalize(self, rows: Rows, call: ChatCall, stored: Row | None) -> list[Rows] | Broken:
        ways = self._finalisation_ways(stored, call.rows[0]) if stored else {_IGNORED}
        if call.answer is not None and self._holds("finalize-scope"):
            ways &= {_OVERWRITES if call.answer else _IGNORED}
        if not ways:
            other_role = stored is not None and stored.role != call.rows[0].role
            invariant = "role-consistent" if other_role else "finalize-scope"
            return Broken(invariant, "{who}'s finalize of {id} gave the wrong answer.")
        return [_written(rows, call.rows, [way]) for way in sorted(ways, reverse=True)]

    def _read(self, rows: Rows, call: ChatCall) -> Rows | Broken:
        seen = call.rows
        if seen == rows:
            return rows
        stored, shown = (Counter(row.id for row in each) for each in (rows, seen))
        if stored - shown:
            return Broken("no-lost-write", "{id} was stored in {chat}, but a later read lacks it.")
        if shown - stored and rows:
            return Broken("no-lost-write", "A read of {chat} shows {id} more often than was sent.")
        if shown - stored:
            return Broken("no-lost-write", "A read of {chat} shows {id}, which nobody had stored.")
        for due, row in zip(
            *(sorted(each, key=lambda r: r.id) for each in (rows, seen)), strict=True
        ):
            altered = row.id in self._alterable and row not in self._sent and row.role == due.role
            if row != due and not altered:
                return self._wrong_body(due, row)
        if self.ordered and [row.id for row in rows] != [row.id for row in seen]:
            return Broken("contiguous-batch", "No order of whole batches gives what {who} saw.")
        return rows

    def _wrong_body(self, due: Row, seen: Row) -> Broken:
        finalised = {row for w in self.writes for row in w.rows if row.id in w.finalizes}
        if seen.role != due.role and self._holds("role-consistent"):
            return Broken("role-consistent", "A read shows {id} with another role than it had.")
        if finalised & {due, seen} and self._holds("finalize-scope"):
            return Broken("finalize-scope", "A read shows {id} with another body than is due.")
        if seen in self._sent and self._holds("insert-only"):
            return Broken("insert-only", "{id} was sent again, and its stored body changed.")
        return Broken("no-lost-write", "{id} came back with another body than is due.")


def _written(rows: Rows, batch: Rows, ways: Sequence[int]) -> Rows:
    after = list(rows)
    for row, way in zip(batch, ways, strict=True):
        if way & (_OVERWRITES | _MOVES):
            place = next(at for at, each in enumerate(after) if each.id == row.id)
            if way & _OVERWRITES:
                after[place] = row
            if way & _MOVES:
                after.append(after.pop(place))
        if way & _ADDED:
            after.append(row)
    return tuple(after)


def _without_attempts(writes: list[ChatCall]) -> list[ChatCall]:
    """An attempt that a fault ended is recorded beside its call, which was sent only once."""
    answered = {(w.source.actor, w.start, w.rows) for w in writes if w.source.error is None}
    return [
        w
        for w in writes
        if w.source.error is None or (w.source.actor, w.start, w.rows) not in answered
    ]


def _malformed_parts(chat: Chat) -> Iterator[ChatCall]:
    """Each message of a malformed write, as a write of its own that may have happened."""
    for operation in filter(flaw, chat.void):
        for message in sent(operation):
            if isinstance(message, dict):
                yield ChatCall(operation.start, NEVER, False, operation, (row_of(message),))
