"""One chat's operations, indexed for the rules that judge them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from ..history import NEVER, Operation
from .spec import ChatCall


@dataclass
class Chat:
    name: str
    #: Well-formed writes that were, or may have been, carried out. All lists are in start order.
    writes: list[ChatCall] = field(default_factory=list)
    reads: list[ChatCall] = field(default_factory=list)
    counts: list[ChatCall] = field(default_factory=list)
    next_positions: list[Operation] = field(default_factory=list)
    #: Writes that must have left no trace: the rejected ones, and the malformed.
    void: list[Operation] = field(default_factory=list)
    #: Ids whose place in the chat, and number of copies, a waiver leaves open.
    movable: frozenset[str] = frozenset()

    @cached_property
    def senders(self) -> dict[str, list[ChatCall]]:
        """For each id, the writes that sent a body under it."""
        senders = defaultdict(list)
        for write in self.writes:
            for row in write.rows:
                senders[row.id].append(write)
        return dict(senders)

    @cached_property
    def inserters(self) -> dict[str, list[ChatCall]]:
        """For each id, the writes that can have been the one to store it."""
        inserters = {}
        for key, senders in self.senders.items():
            inserts = [write for write in senders if write.source.op != "finalize"]
            by = min((write.end for write in inserts), default=NEVER)
            if early := [w for w in inserts if w.start <= by and w.answer is not False]:
                inserters[key] = early
        return inserters

    @cached_property
    def acknowledged(self) -> dict[str, ChatCall]:
        """For each id, the first write to end that left it stored."""
        first: dict[str, ChatCall] = {}
        for write in sorted(self.writes, key=lambda call: call.end):
            if write.end != NEVER and write.source.op != "finalize":
                for row in write.rows:
                    first.setdefault(row.id, write)
        return first

    def writers_of(self, *ids: str) -> list[Operation]:
        return [write.source for key in ids for write in self.inserters.get(key, [])[:2]]
