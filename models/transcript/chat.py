"""One chat's operations, as the calls that the specification takes, with indexes over them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..history import NEVER, Operation
from ..jsontext import fingerprint
from ..linearizability import Call
from ..scenario import Request

WRITES = ("persist", "persist_turn", "append_once", "finalize")
_ANSWERING = ("append_once", "finalize", "count_user_messages")
_ODD_TEXT = re.compile("[\x00\ud800-\udfff]")


class Row(NamedTuple):
    id: str
    role: str
    #: The body's fingerprint.
    body: bytes


class ChatCall(Call, gc=False, eq=False):
    source: Operation
    #: The rows sent, or the rows read.
    rows: tuple[Row, ...] = ()
    #: The ids whose stored body this call is asked to replace.
    finalizes: frozenset[str] = frozenset()
    #: The bool or the count that came back. None if there is none.
    answer: int | None = None
    #: Whether it is one message of a malformed write, which a waiver lets the store keep.
    malformed: bool = False

    def positions(self) -> list[float | None]:
        """For a read: the position of each row, where the store gave one."""
        return [entry.get("position") for entry in self.source.ok]


def call_of(operation: Operation) -> ChatCall:
    """For a read that answered, or a well-formed write."""
    op, args = operation.op, operation.args
    start, end = operation.start, operation.latest
    if op == "read":
        rows = tuple([row_of(row["message"]) for row in operation.ok])
        return ChatCall(start, end, True, operation, rows)
    answer = operation.ok if operation.error is None and op in _ANSWERING else None
    if op not in WRITES:
        return ChatCall(start, end, True, operation, answer=answer)
    rows = tuple(map(row_of, sent(operation)))
    finalizes = frozenset(row.id for row in rows)
    if op != "finalize":
        finalizes &= frozenset(args["finalize_ids"] if op == "persist_turn" else ())
    # Ids are never removed, so an insert that changes nothing now would change nothing later. A
    # finalisation that changes nothing now could still undo another one, so it is not eager.
    eager = not finalizes or answer is False
    return ChatCall(start, end, eager, operation, rows, finalizes, answer)


def row_of(message: dict[str, Any]) -> Row:
    return Row(str(message.get("id")), str(message.get("role")), fingerprint(message))


def sent(write: Operation | Request) -> list[Any]:
    return list(write.args["messages"]) if "persist" in write.op else [write.args["message"]]


def rows_sent(write: Operation) -> list[Row]:
    """For any write, even one whose messages are not all objects."""
    return [row_of(message) for message in sent(write) if isinstance(message, dict)]


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def has_odd_text(operation: Operation) -> bool:
    """Whether it sends NUL or a lone surrogate, which only `any-text` covers."""
    return operation.op in WRITES and any(map(_ODD_TEXT.search, strings_in(sent(operation))))


@dataclass
class Chat:
    name: str
    #: Well-formed writes that were, or may have been, carried out. All lists are in start order.
    writes: list[ChatCall] = field(default_factory=list)
    reads: list[ChatCall] = field(default_factory=list)
    counts: list[ChatCall] = field(default_factory=list)
    next_positions: list[Operation] = field(default_factory=list)
    #: Writes that must have stored nothing: the rejected ones, and the malformed.
    void: list[Operation] = field(default_factory=list)
    #: Ids that a waiver allows to move, or to be stored more than once.
    movable: frozenset[str] = frozenset()
    #: Whether a waiver gives some of its calls more than one legal outcome.
    waived: bool = False

    @cached_property
    def senders(self) -> dict[str, list[ChatCall]]:
        """For each id, the writes that sent a body under it."""
        senders = defaultdict(list)
        for write in self.writes:
            for row in write.rows:
                senders[row.id].append(write)
        return dict(senders)

    @cached_property
    def row_senders(self) -> dict[Row, list[ChatCall]]:
        """For each row, the writes that sent exactly that body."""
        senders = defaultdict(list)
        for write in self.writes:
            for row in write.rows:
                senders[row].append(write)
        return dict(senders)

    @cached_property
    def void_senders(self) -> dict[Row, Operation]:
        return {row: write for write in self.void for row in rows_sent(write)}

    @cached_property
    def ids_with_odd_text(self) -> set[str]:
        odd = [write for write in self.writes if not write.malformed and has_odd_text(write.source)]
        return {row.id for write in odd for row in write.rows}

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

    def calls(self) -> list[ChatCall]:
        return [*self.writes, *self.reads, *self.counts]

    def longest_read(self) -> list[str]:
        return [row.id for row in max((read.rows for read in self.reads), key=len, default=())]

    def single_writes(self) -> Iterator[ChatCall]:
        """Each message of each write, as a write of its own."""
        for write in self.writes:
            for row in write.rows:
                named = write.finalizes & {row.id}
                eager = (write.eager or not named) and not self.waived
                yield replace(write, rows=(row,), finalizes=named, eager=eager)

    def writers_of(self, *ids: str) -> list[Operation]:
        """As evidence for a violation: the writes that most likely stored these ids."""
        return [write.source for key in ids for write in self.inserters.get(key, [])[:2]]
