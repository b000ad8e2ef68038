"""What may be asked of a claims store, given what it offers and what it waives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ..contracts import Profile
from ..scenario import Request, Scenario, request

ROOM, OTHER_ROOM, AUTHOR, MESSAGE = "room", "other-room", "author", "m1"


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

    def scenario(self, name: str, state: str, actors: list[list[Request]]) -> Scenario:
        """These actors on a free, live or expired message (a's), with a last look at it."""
        made = [each for script in actors for each in script]
        late = {each.args["handle"] for each in made if each.op == "join"}
        holder = [] if state == "free" else ["a"]
        handles = [each.args["handle"] for each in made if "handle" in each.args]
        before = self.start(h for h in (*holder, *handles, "probe") if h not in late)
        # One who leaves is still in another room, which must not count.
        before += self.join((e.args["handle"] for e in made if e.op == "leave"), OTHER_ROOM)
        before += [claim(handle) for handle in holder]
        before += [self.expire()] if state == "expired" else []
        claimers = [each.args["handle"] for each in made if each.op == "claim"]
        claimers = list(dict.fromkeys([*holder, *claimers]))
        posted = [each.gives for each in made if each.gives is not None and each.op == "post"]
        after = [claim("probe", message) for message in (MESSAGE, *posted)]
        after += self.inbox(AUTHOR, *(claimers if state == "expired" else ()))
        # Where a loss names nobody, only a release shows whose claim was stored.
        after += [release(handle) for handle in claimers if self.rights and not self.inboxes]
        return Scenario("claims", f"{name}, {state}", before, actors, after)

    def joining(self, handles: Sequence[str]) -> Scenario:
        """Joins at once, to an empty room. Each makes one member, whom one leave removes."""
        actors = [self.join([handle]) for handle in handles]
        after = [*self.start([]), *map(claim, dict.fromkeys(handles))]
        if self.leaves:
            after += [leave(handles[0]), *self.post("m2"), claim(handles[0], "m2")]
        name = "joins of one handle" if len(set(handles)) == 1 else "first joins of a room"
        return Scenario("claims", name, [], actors, after)

    def apart(self, state: str, handles: Sequence[str]) -> Scenario:
        """A message each, which if expired was the next one's. They may still share an inbox."""
        messages = [f"m{number}" for number in range(1, len(handles) + 1)]
        before = self.join([AUTHOR, *handles, "probe"])
        before += [post for message in messages for post in self.post(message)]
        after = [*(claim("probe", message) for message in messages), *self.inbox(AUTHOR)]
        if state == "expired":
            before += [*map(claim, [*handles[1:], handles[0]], messages), self.expire()]
            after += self.inbox(*handles)
        actors = [[each] for each in map(claim, handles, messages)]
        return Scenario("claims", f"claims on different messages, {state}", before, actors, after)


def claim(handle: str, message: str = MESSAGE) -> Request:
    return request("claim", message=message, handle=handle)


def release(handle: str, message: str = MESSAGE) -> Request:
    return request("release", message=message, handle=handle)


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
