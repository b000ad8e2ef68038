"""One caller's claims, chosen by a Hypothesis machine."""

from __future__ import annotations

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ..machine import Caller, Machine
from ..profile import Profile
from ..scenario import NAMES, request
from .requests import (
    AUTHOR,
    NO_SUCH_MESSAGE,
    OTHER_ROOM,
    ROOM,
    Claims,
    claim,
    dm,
    leave,
    release,
    renew,
)

_HANDLES = st.sampled_from(["a", "b", "c"]) | st.sampled_from(NAMES)
_PICK = st.integers(0, 5)


class ClaimsMachine(Machine):
    def __init__(self, profile: Profile, caller: Caller) -> None:
        super().__init__(caller)
        self.can = Claims(profile)
        self.members: set[tuple[str, str]] = set()
        #: Each message with its room and author.
        self.messages: list[tuple[str, str, str]] = []
        self.tried: dict[str, list[str]] = {}

    @initialize()
    def first_message(self) -> None:
        self.post(ROOM, AUTHOR)

    @precondition(lambda self: len(self.messages) < 3)
    @rule(room=st.sampled_from([ROOM, OTHER_ROOM]), author=st.sampled_from([AUTHOR, "a"]))
    def post(self, room: str, author: str) -> None:
        name = f"m{len(self.messages) + 1}"
        self.messages.append((name, room, author))
        self._join(room, author)
        self.send(*self.can.post(name, room, author))

    @rule(pick=_PICK, handles=st.lists(_HANDLES, min_size=1, max_size=3), joins=st.integers(0, 3))
    def claim(self, pick: int, handles: list[str], joins: int) -> None:
        message, room, author = self.messages[pick % len(self.messages)]
        tried = self.tried.setdefault(message, [])
        for handle in handles:
            if (handle in tried and not self.can.repeats) or (
                handle == author and self.can.posts and not self.can.refusals
            ):
                continue
            if joins < 3 or not self.can.refusals:
                self._join(room, handle)
            tried.append(handle)
            self.send(claim(handle, message))

    @precondition(lambda self: self.can.rights)
    @rule(pick=_PICK, who=_PICK)
    def release(self, pick: int, who: int) -> None:
        message, _, author = self.messages[pick % len(self.messages)]
        handles = [*dict.fromkeys([*self.tried.get(message, []), "b", author])]
        handle = handles[who % len(handles)]
        if handle != author or self.can.rooms or not self.can.posts:
            self.send(release(handle, message))

    @precondition(lambda self: self.can.renews)
    @rule(pick=_PICK, who=_PICK)
    def renew(self, pick: int, who: int) -> None:
        message, _, author = self.messages[pick % len(self.messages)]
        handles = [*dict.fromkeys([*self.tried.get(message, []), author])]
        self.send(renew(handles[who % len(handles)], message))

    @precondition(lambda self: self.can.expires)
    @rule(ticks=st.integers(0, 6), nudge=st.sampled_from([None, 0, -0.001, 0.001]))
    def advance(self, ticks: int, nudge: float | None) -> None:
        if self.can.exact and nudge is not None:
            seconds = round(self.can.ttl + nudge, 3) if ticks else 0.001
            self.send(request("advance", seconds=seconds))
        else:
            self.send(self.can.ticks(ticks) if ticks else self.can.expire())

    @precondition(lambda self: self.can.leaves and self.members)
    @rule(pick=_PICK)
    def leave(self, pick: int) -> None:
        room, handle = sorted(self.members)[pick % len(self.members)]
        self.members.remove((room, handle))
        self.send(leave(handle, room))

    @precondition(lambda self: self.can.rooms and self.members)
    @rule(pick=_PICK)
    def join_again(self, pick: int) -> None:
        room, handle = sorted(self.members)[pick % len(self.members)]
        self.send(*self.can.join([handle], room))

    @precondition(lambda self: self.can.refusals)
    @rule(handle=_HANDLES | st.just(AUTHOR), direct=st.booleans())
    def claim_a_dm_or_an_unknown_message(self, handle: str, direct: bool) -> None:
        if direct and self.can.dms:
            name = f"d{self.number()}"
            self._join(ROOM, "a")
            self.send(dm(name, "a"), claim(handle, name))
        else:
            self.send(claim(handle, NO_SUCH_MESSAGE))

    @precondition(lambda self: self.can.inboxes)
    @rule(handle=_HANDLES | st.just(AUTHOR))
    def inbox(self, handle: str) -> None:
        self.send(*self.can.inbox(handle))

    def teardown(self) -> None:
        for message, room, _ in self.messages:
            self._join(room, "probe")
            self.send(claim("probe", message))
        handles = [handle for tried in self.tried.values() for handle in tried]
        self.send(*self.can.inbox(*dict.fromkeys([AUTHOR, "a", *handles])))
        super().teardown()

    def _join(self, room: str, handle: str) -> None:
        if (room, handle) not in self.members:
            self.members.add((room, handle))
            self.send(*self.can.join([handle], room))
