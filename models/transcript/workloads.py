"""The load tests of a transcript store."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..judgement import Violation
from ..scenario import Scenario
from ..workload import SharedKeys, Stopped, User, Workload
from .messages import OLD, Message, message
from .requests import Transcripts, append, create, persist, read

#: A chat is read whole to be judged, so each is left for a new one after about this many writes.
_HOT_CHAT_WRITES = 256
_OWN_CHAT_WRITES = 16


class _Writing(Workload):
    contending = frozenset({"persist", "append_once"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.can = Transcripts(self.profile)

    def make_key(self, user: User) -> Any:
        chat = user.id(user.new_name())
        return None if user.call("create_chat", {"chat": chat})[1] else chat

    def write(self, user: User, chat: str, number: int, sent: list[Message]) -> None:
        """In turn a batch, behind what was `sent` before, and a single event."""
        due = user.await_arrival()
        new = [message(user.id(user.new_name()), role) for role in ("user", "assistant")]
        again = sent if self.can.resends else []
        if number % 2 and self.can.appends:
            user.call("append_once", {"chat": chat, "message": new[0]}, due)
        elif user.call("persist", {"chat": chat, "messages": [*again, *new]}, due)[1] is None:
            sent += new

    def look(self, user: User, key: Any) -> None:
        user.call("read", {"chat": key})
        if self.can.counts:
            user.call("count_user_messages", {"chat": key})

    def scenarios(self, violation: Violation) -> list[Scenario]:
        known = OLD if self.can.resends else []
        batches = [[*known, message(f"{who}1"), message(f"{who}2", "assistant")] for who in "ab"]
        actors = [[persist(batch), read()] for batch in batches]
        actors += [[append(message(f"{who}1")), read()] for who in "cd" if self.can.appends]
        calls = self.contract.calls(self.profile)
        return [calls.scenario("racing writers", [create(), persist(OLD)], actors)]


class HotChat(_Writing, SharedKeys):
    """All writers are on one chat at a time."""

    most_keys = 1

    def prepare(self, user: User) -> None:
        self.users = max(self.users, user.number + 1)

    def take_turn(self, user: User) -> None:
        writes = max(_HOT_CHAT_WRITES // self.users, 2)
        for chat in user.round.keys:
            sent: list[Message] = []
            for number in range(writes):
                del sent[:-2]
                self.write(user, chat, number, sent)
                if number == writes // 2 and user.number == 0:
                    self.look(user, chat)


class ManyChats(_Writing):
    """Each writer sends a growing snapshot to a chat of its own."""

    def take_turn(self, user: User) -> None:
        if (chat := self.make_key(user)) is not None:
            sent: list[Message] = []
            with suppress(Stopped):
                for number in range(_OWN_CHAT_WRITES):
                    self.write(user, chat, number, sent)
            self.look(user, chat)
