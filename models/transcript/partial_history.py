"""What a chat held when a `partial` recording began."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ..history import Operation
from .chat import Chat, Row, call_of, row_of, sent


def with_earlier_messages(chat: Chat, began: int) -> Chat:
    """The chat, opened by one write of all the messages that can have been there already.

    A message in doubt counts as old: no write need then explain it, so there is no false alarm.
    """
    messages = list(_as_first_read(chat) if chat.reads else _as_answered(chat))
    args = {"chat": chat.name, "messages": messages}
    opening = call_of(Operation("(earlier)", "persist", args, began - 1, began - 1, None))
    # With no read, nothing says how many user messages there were to begin with.
    return replace(chat, writes=[opening, *chat.writes], counts=chat.counts if chat.reads else [])


def _as_first_read(chat: Chat) -> Iterator[Any]:
    """The start of the shortest read, up to the first message that surely came later."""
    users = min((count.source.ok for count in chat.counts), default=float("inf"))
    unused = min((call.ok for call in chat.next_positions), default=float("inf"))
    finalised = {row for write in chat.writes for row in write.rows if row.id in write.finalizes}
    originals = {
        row.id: entry["message"]
        for read in reversed(chat.reads)
        for row, entry in zip(read.rows, read.source.ok, strict=True)
        if row not in finalised
    }

    def may_be_old(entry: dict[str, Any]) -> bool:
        nonlocal users
        row, position = row_of(entry["message"]), entry.get("position")
        users -= row.role == "user"
        came_later = users < 0 or (position is not None and position >= unused)
        return row.id not in chat.senders or not (came_later or _was_absent(chat, row))

    shortest = min(chat.reads, key=lambda read: len(read.rows))
    old = {row_of(e["message"]).id: e["message"] for e in takewhile(may_be_old, shortest.source.ok)}
    return (originals.get(key, message) for key, message in old.items())


def _was_absent(chat: Chat, row: Row) -> bool:
    """Whether the store said at some time that it had no such message."""
    return any(
        write.answer is True
        if write.source.op == "append_once"
        else write.answer is False and write.rows[0].role == row.role
        for write in chat.senders[row.id]
    )


def _as_answered(chat: Chat) -> Iterator[Any]:
    """With no read, any message may be old, in whichever role its finalisations allow."""
    for key, senders in chat.senders.items():
        finalised = (sent(w.source)[0] for w in senders if w.source.op == "finalize" and w.answer)
        message = next(finalised, {"id": key, "role": "(unknown)"})
        if not _was_absent(chat, row_of(message)):
            yield message
