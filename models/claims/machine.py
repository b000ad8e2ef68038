"""One caller's claims: fixed tours that reach every rule, and a Hypothesis machine for the rest."""

from __future__ import annotations

from collections.abc import Iterator

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ..contracts import Profile
from ..machine import NAMES, Caller, Machine
from ..scenario import NO_SUCH_MESSAGE, Request, request
from .requests import AUTHOR, ROOM, Claims, claim, dm, leave, release

_HANDLES = st.sampled_from(["a", "b", "c"]) | st.sampled_from(NAMES)
_PICK = st.integers(0, 5)


def tours(profile: Profile) -> Iterator[list[Request]]:
    """So that no rule is left to the luck of a seed."""
    can = Claims(profile)
    start, look = can.start("abc"), can.inbox(AUTHOR, "a", "b", "c")
    again = [claim("a")] if can.repeats else []
    yield [*start, claim("a"), *look, claim("b"), *look, *again, *look, claim("c")]
    if can.releases:
        second = [*can.post("m2"), claim("a", "m2")]
        yield [*start, *second, claim("a"), release("a"), claim("b"), claim("c", "m2"), *look]
        yield [*start, claim("a"), release("a"), claim("a"), claim("b"), *look]
    if can.rights:
        yield [
            *start,
            release("a"),
            claim("a"),
            release("b"),
            claim("c"),
            release("a"),
            release("a"),
        ]
    if can.rights and can.rooms:
        yield [*start, claim("a"), release(AUTHOR), claim("b"), release("a"), claim("c"), *look]
        yield [*start, release(AUTHOR), release("a", NO_SUCH_MESSAGE)]
    if can.expires:
        yield from _expiry_tours(can, start, look)
    if can.refusals:
        yield from _refusal_tours(can, start, look)
    # Names that differ only slightly are still different messages and different handles.
    script = can.join([AUTHOR, *NAMES])
    for name, other in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True):
        script += [*can.post(name), claim(name, name), claim(other, name)]
        script += [release(other, name), claim(other, name)] if can.rights else []
    yield [*script, *can.inbox(AUTHOR, *NAMES)]


def _expiry_tours(
    can: Claims, start: list[Request], look: list[Request]
) -> Iterator[list[Request]]:
    nearly, over = can.ticks(can.live_ticks), can.ticks(1)
    held = [*start, claim("a")]
    takeover = [nearly, claim("b"), over, claim("b"), claim("a"), *look]
    yield [*held, *takeover, nearly, claim("c"), over, claim("c"), *look]
    yield [*held, can.expire(), claim("a"), *look, nearly, claim("b"), over, claim("b"), *look]
    # A claim's life starts when it is made, not when the message was posted.
    yield [*start, can.expire(), claim("a"), nearly, claim("b")]
    if can.repeats:
        yield [*held, nearly, claim("a"), over, claim("b"), *look]
    if can.rights:
        yield [*held, can.expire(), claim("b"), release("a"), claim("c"), release("b"), claim("c")]
        yield [*held, can.expire(), release("b"), release("a"), claim("b"), *look]
        yield [*held, nearly, release("a"), claim("b"), nearly, claim("c"), *look]
    if can.leaves:
        yield [
            *held,
            leave("a"),
            leave("c"),
            can.expire(),
            claim("c"),
            claim("a"),
            claim("b"),
            *look,
        ]
    if can.refusals:
        yield [*held, can.expire(), claim(AUTHOR), claim("stranger"), claim("b"), *look]
    if can.exact:
        last, edge = (request("advance", seconds=s) for s in (round(can.ttl - 0.001, 3), 0.001))
        yield [
            *held,
            last,
            claim("b"),
            edge,
            claim("b"),
            request("advance", seconds=can.ttl),
            claim("c"),
        ]


def _refusal_tours(
    can: Claims, start: list[Request], look: list[Request]
) -> Iterator[list[Request]]:
    refused = [claim(AUTHOR), claim("stranger"), claim("elsewhere"), claim("a", NO_SUCH_MESSAGE)]
    start = [*start, *can.join(["elsewhere", "a"], "other-room")]
    yield [*start, *refused, *look, claim("a"), *refused, claim("stranger", NO_SUCH_MESSAGE), *look]
    if can.dms:
        claims = [claim(handle, "d1") for handle in ("a", "b", AUTHOR, "stranger")]
        yield [*start, dm("d1", "a"), *claims, claim("a"), *look]
    if can.leaves:
        yield [
            *start,
            leave("a"),
            claim("a"),
            *can.join("a"),
            claim("a"),
            leave(AUTHOR),
            claim(AUTHOR),
        ]
        yield [*start, leave("a", "other-room"), claim("a"), leave("a"), claim("b"), *look]
    if can.leaves and can.rights:
        yield [*start, claim("a"), leave("a"), release("a"), claim("b"), claim("a")]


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
    @rule(room=st.sampled_from([ROOM, "other-room"]), author=st.sampled_from([AUTHOR, "a"]))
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

    @precondition(lambda self: self.can.expires)
    @rule(ticks=st.integers(0, 6), nudge=st.sampled_from([None, 0, -0.001, 0.001]))
    def advance(self, ticks: int, nudge: float | None) -> None:
        if self.can.exact and nudge is not None:
            self.send(
                request("advance", seconds=round(self.can.ttl + nudge, 3) if ticks else 0.001)
            )
        else:
            self.send(self.can.ticks(ticks) if ticks else self.can.expire())

    @precondition(lambda self: self.can.leaves and self.members)
    @rule(pick=_PICK)
    def leave(self, pick: int) -> None:
        room, handle = sorted(self.members)[pick % len(self.members)]
        self.members.remove((room, handle))
        self.send(leave(handle, room))

    @precondition(lambda self: self.can.refusals)
    @rule(handle=_HANDLES | st.just(AUTHOR), direct=st.booleans())
    def claim_what_cannot_be(self, handle: str, direct: bool) -> None:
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
