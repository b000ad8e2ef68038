"""What may be asked of a claims store, given what it offers and what it waives."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ..profile import Profile
from ..scenario import Request, request

ROOM, OTHER_ROOM, AUTHOR, MESSAGE = "room", "other-room", "author", "m1"
#: A message id that is never posted, for the `unknown` refusal.
NO_SUCH_MESSAGE = "no-such-message"


class Claims:
    def __init__(self, profile: Profile) -> None:
        ops, holds = profile.ops, profile.holds
        self.profile = profile
        self.posts = "post" in ops
        self.rooms = self.posts and "join" in ops
        self.refusals = self.rooms and holds("eligibility")
        self.leaves = self.refusals and "leave" in ops
        self.dms = self.refusals and "dm" in ops
        self.releases = "release" in ops
        self.rights = self.releases and holds("release-rights")
        self.renews = "renew" in ops and holds("renewal")
        self.tokens = holds("fencing-token")
        self.repeats = holds("repeat-claim")
        self.inboxes = "inbox" in ops and holds("receipts")
        self.expires = "advance" in ops and holds("expiry")
        self.exact = self.expires and holds("exact-clock")
        self.ttl = profile.lifetime
        self.tick = _tick(self.ttl)
        #: The most ticks after which a claim is still live.
        self.live_ticks = math.ceil(self.ttl / self.tick) - 1

    def join(self, handles: Iterable[str], room: str = ROOM) -> list[Request]:
        if not self.rooms:
            return []
        return [request("join", room=room, handle=handle) for handle in dict.fromkeys(handles)]

    def post(self, message: str = MESSAGE, room: str = ROOM, author: str = AUTHOR) -> list[Request]:
        args = {"room": room, "author": author, "text": "Who takes this?"}
        return [Request("post", args, message)] if self.posts else []

    def start(self, handles: Iterable[str]) -> list[Request]:
        """A free message, and these handles eligible to claim it."""
        return [*self.join([AUTHOR, *handles]), *self.post()]

    def ticks(self, count: int) -> Request:
        return request("advance", seconds=round(count * self.tick, 3))

    def expire(self) -> Request:
        return self.ticks(self.live_ticks + 1)

    def inbox(self, *handles: str) -> list[Request]:
        asked = [handle for handle in handles if handle != AUTHOR or self.posts]
        return [request("inbox", handle=handle) for handle in asked] if self.inboxes else []


def claim(handle: str, message: str = MESSAGE) -> Request:
    return request("claim", message=message, handle=handle)


def release(handle: str, message: str = MESSAGE) -> Request:
    return request("release", message=message, handle=handle)


def renew(handle: str, message: str = MESSAGE) -> Request:
    return request("renew", message=message, handle=handle)


def leave(handle: str, room: str = ROOM) -> Request:
    return request("leave", room=room, handle=handle)


def dm(message: str, to: str) -> Request:
    return Request("dm", {"author": AUTHOR, "to": to, "text": "For you alone."}, message)


def _tick(ttl: float) -> float:
    """A step for `advance` of which no multiple comes near the ttl; whole seconds if possible."""
    for share in (2 / 9, 2 / 7, 2 / 5, 2 / 3):
        tick = round(ttl * share)
        if tick and min(ttl % tick, -ttl % tick) >= max(0.09 * ttl, 1):
            return tick
    return round(ttl * 0.4, 3)
