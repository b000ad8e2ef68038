"""What may be asked of a transcript store, given what it offers and what it waives."""

from __future__ import annotations

from collections.abc import Sequence

from ..profile import Profile
from ..scenario import Request, request
from .messages import Message

CHAT, OTHER = "chat", "Chat"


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
        self.next_position = "next_position" in ops

    def look(self, chat: str = CHAT) -> list[Request]:
        ops = ["next_position"] * self.next_position + ["count_user_messages"] * self.counts
        return [request(op, chat=chat) for op in (*ops, "read")]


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
