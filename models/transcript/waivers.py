"""What waivers change outside a step: which calls may have happened, and how to search them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..history import NEVER
from ..linearizability import Broken, OrderSearch, search
from ..profile import Profile
from .chat import Chat, ChatCall, Row, rows_sent
from .specification import EMPTY, Effect, Rows, Specification, flaw

_EFFORT = 200_000
#: Past this many combinations for one batch, only those that treat its messages alike are tried.
_MOST_COMBINATIONS = 64


def waivers_apply(chat: Chat, profile: Profile) -> bool:
    """Whether a waiver gives some call of this chat more than one legal outcome."""
    resent = any(len(senders) > 1 for senders in chat.senders.values())
    finalised = any(write.finalizes for write in chat.writes)
    concerned = {
        "idempotent": resent or any(write.answer is not None for write in chat.writes),
        "insert-only": resent,
        "finalize-scope": finalised,
        "role-consistent": finalised or bool(chat.counts),
        "no-lost-write": True,
        "rejects-malformed": any(map(flaw, chat.void)),
        "any-text": bool(chat.ids_with_odd_text),
    }
    return any(applies and not profile.holds(name) for name, applies in concerned.items())


def movable_ids(chat: Chat, profile: Profile) -> frozenset[str]:
    """The ids that a waiver allows to move, or to be stored more than once."""
    ids = [part.rows[0].id for part in _malformed_parts(chat, profile)]
    if not profile.holds("idempotent"):
        ids += [key for key, senders in chat.senders.items() if len(senders) > 1]
    return frozenset(ids)


def with_waived_writes(chat: Chat, profile: Profile) -> Chat:
    """The chat with each write that may have taken effect, at the times when it may have."""
    answered = {(w.source.actor, w.start, w.rows) for w in chat.writes if w.source.error is None}
    writes = _malformed_parts(chat, profile)
    for write in chat.writes:
        # The fault engine records an interrupted attempt as well as the call that retried it. The
        # caller sent the messages once, so the attempt must not excuse a second copy.
        if write.source.error and (write.source.actor, write.start, write.rows) in answered:
            continue
        # A write that may be lost, or land late, is like one whose outcome is unknown.
        inserts = write.source.op != "finalize" and write.answer is not False
        end = NEVER if inserts and not profile.holds("no-lost-write") else write.end
        writes.append(replace(write, end=end, eager=False))
    writes.sort(key=lambda write: write.start)
    return dataclasses.replace(chat, writes=writes, waived=True)


def _malformed_parts(chat: Chat, profile: Profile) -> list[ChatCall]:
    """Each message of a malformed write, as a write of its own that may have happened."""
    malformed = () if profile.holds("rejects-malformed") else filter(flaw, chat.void)
    return [
        ChatCall(write.start, NEVER, False, write, (row,), malformed=True)
        for write in malformed
        for row in rows_sent(write)
    ]


class WaivedSearch(Specification):
    """A search by the specification itself, which tries the likeliest outcomes first."""

    def run(self, chat: Chat, ordered: bool) -> OrderSearch[ChatCall, Rows]:
        self.ordered = ordered
        self._shown = {row for read in chat.reads for row in read.rows}
        self._longest = chat.longest_read()
        self._moves, self._tried_all = False, True
        found = search(chat.calls(), EMPTY, self._step_without_moves, effort=_EFFORT, explain=True)
        if not found.fits and chat.movable:
            self._moves = True
            found = search(chat.calls(), EMPTY, self.step, effort=_EFFORT, explain=True)
        return found if found.fits or self._tried_all else OrderSearch(None)

    def _step_without_moves(self, rows: Rows, call: ChatCall) -> Rows | list[Rows] | Broken:
        """While no row moves, new rows must be the next ones of the longest read."""
        after, size, longest = self.step(rows, call), len(rows), self._longest
        if after is rows or isinstance(after, Broken) or not self.ordered:
            return after
        return [
            each
            for each in (after if isinstance(after, list) else [after])
            if [row.id for row in each[size : len(longest)]] == longest[size : len(each)]
        ] or Broken("contiguous-batch", "The write does not come next.")

    def _effects(self, stored: Row | None, row: Row, call: ChatCall) -> list[Effect]:
        was_read = row in self._shown
        return sorted(
            (e for e in super()._effects(stored, row, call) if self._moves or e.place != "moved"),
            key=lambda e: (e.place != "stays", e.place, e.replaces != was_read),
        )

    def _combinations(self, effects: list[list[Effect]]) -> Iterable[Sequence[Effect]]:
        if math.prod(map(len, effects)) <= _MOST_COMBINATIONS:
            return super()._combinations(effects)
        self._tried_all = False
        kinds = dict.fromkeys(effect for each in effects for effect in each)
        return ([kind if kind in each else each[0] for each in effects] for kind in kinds)
