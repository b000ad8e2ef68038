"""What may be asked of a transcript store, given what it offers and what it waives."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any

from ..profile import Profile
from ..scenario import Request, request

CHAT = "chat"
Message = dict[str, Any]


def message(key: str, role: str = "user", draft: object = 1, **more: Any) -> Message:
    """Content comes first and starts with a token, so that even a short quote of it shows."""
    token = zlib.crc32(f"{key} {draft}".encode()) % 0xFFFFF
    return {"content": f"z{token % 10}{token:05x} draft {draft}", "id": key, "role": role, **more}


#: What a filled chat holds.
OLD = [message("o1", "user"), message("o2", "assistant")]


class Transcripts:
    def __init__(self, profile: Profile) -> None:
        ops, holds = profile.ops, profile.holds
        self.profile = profile
        self.appends = "append_once" in ops
        self.turns = "persist_turn" in ops
        self.resends = holds("idempotent")
        self.rewrites = self.resends and holds("insert-only")
        self.finalizes = "finalize" in ops and holds("finalize-scope")
        self.turn_finalizes = self.turns and self.resends and holds("finalize-scope")
        self.roles = holds("role-consistent")
        self.malformed = holds("rejects-malformed")
        self.any_text = holds("any-text")
        self.counts = "count_user_messages" in ops and self.roles
        self.marks = "next_position" in ops

    def look(self, chat: str = CHAT) -> list[Request]:
        offered = {"next_position": self.marks, "count_user_messages": self.counts, "read": True}
        return [request(op, chat=chat) for op in offered if offered[op]]


def many() -> list[Message]:
    """More than a store may care to write, or to read, in one piece."""
    return [message(f"m{n}", ("user", "assistant", "system")[n % 3]) for n in range(130, 0, -1)]


def long_chat() -> list[list[Message]]:
    """The batches of a chat that is longer than the usual page or limit."""
    log = [message(f"l{n}", ("user", "assistant")[n % 2]) for n in range(3000)]
    return [log[at : at + 300] for at in range(0, len(log), 300)]


def megabyte() -> str:
    """Like a pasted file, it does not repeat, so no compression makes it small."""
    return hashlib.shake_128().hexdigest(2**19 + 50)


def create(chat: str = CHAT) -> Request:
    return request("create_chat", chat=chat)


def read(chat: str = CHAT) -> Request:
    return request("read", chat=chat)


def persist(messages: Sequence[Message], chat: str = CHAT) -> Request:
    return request("persist", chat=chat, messages=list(messages))


def append(body: Message, chat: str = CHAT) -> Request:
    return request("append_once", chat=chat, message=body)


def turn(messages: Sequence[Message], named: Sequence[str] = (), chat: str = CHAT) -> Request:
    return request("persist_turn", chat=chat, messages=list(messages), finalize_ids=list(named))


def finalize(body: Message, chat: str = CHAT, **instead: str) -> Request:
    args = {"chat": chat, "message_id": body.get("id"), "expected_role": body.get("role")}
    return Request("finalize", {**args, "message": body, **instead})
