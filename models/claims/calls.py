"""The claims that are worth racing, and where the specification says that each leads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from ..calls import Calls, Transition
from ..history import Operation
from ..linearizability import Broken
from ..profile import Profile
from ..scenario import Request, Scenario
from .requests import AUTHOR, OTHER_ROOM, ROOM, Claims, claim, dm, leave, release, renew
from .specification import ClaimCall, Rules, Specification, State

#: The first to claim the message, a member who comes later, and one who has yet to join.
FIRST, SECOND, NEWCOMER = "first", "second", "newcomer"
#: A handle that claims last, to show whether the message was left free.
PROBE = "probe"


class ClaimCalls(Calls):
    contract = "claims"

    def __init__(self, profile: Profile, key: int = 1) -> None:
        self._can = can = Claims(profile)
        self._message = f"m{key}"
        self._room, self._other_room = (ROOM, OTHER_ROOM)[:: 1 if key == 1 else -1]
        rules = Rules(round(can.ttl * 1000), can.rooms)
        self._specification = Specification(rules, AUTHOR, keeps_receipts=True)
        #: The specification's state, and the handles that are not in the room.
        self.initial = State(), frozenset({NEWCOMER})

    def state_name(self, state: tuple[State, frozenset[str]]) -> str:
        hold, receipts = state[0].hold, state[0].receipts
        if hold is None:
            return "released" if receipts else "free"
        if state[0].skew > hold.latest[0]:
            return "expired"
        return "taken over" if receipts[-1].kind == "taken_over" else "live"

    def moves(self, state: object) -> list[Request]:
        can, message = self._can, self._message
        moves = [claim(FIRST, message), claim(SECOND, message)]
        return moves + [release(FIRST, message)] * can.releases + [can.expire()] * can.expires

    def choices(self, state: object, actor: str) -> list[Request]:
        can, message, room = self._can, self._message, self._room
        found = [claim(handle, message) for handle in (actor, FIRST, SECOND, NEWCOMER)]
        found += [release(handle, message) for handle in (FIRST, SECOND, AUTHOR)] * can.releases
        found += [renew(handle, message) for handle in (FIRST, SECOND)] * can.renews
        found += [leave(handle, room) for handle in (SECOND, FIRST)] * can.leaves
        found += can.join([NEWCOMER, SECOND], room)
        found += can.post(f"{message}-{actor}", room) + [dm(f"d-{actor}", PROBE)] * can.dms
        return found + can.inbox(AUTHOR, FIRST)

    def step(self, state: tuple[State, frozenset[str]], request: Request) -> Transition | None:
        (before, outsiders), op, handle = state, request.op, request.args.get("handle", "")
        if request.gives is not None or op == "inbox":
            return Transition(state, op != "inbox", op)
        if op in ("join", "leave"):
            now = outsiders - {handle} if op == "join" else outsiders | {handle}
            changed = now != outsiders
            return Transition((before, now), changed, changed) if changed or op == "join" else None
        name, relation = self.state_name(state), _relation(before, handle)
        member = handle not in outsiders
        if not self._covers(op, name, relation, member):
            return None
        clock = round(request.args.get("seconds", 0) * 1000)
        # With no outcome given, the specification lets a claim win where it can. A renewal with
        # none would fit in every state, so it is tried as one that succeeded.
        outcome = "true" if op == "renew" else None
        call = ClaimCall(0, 0, False, Operation("", op, {}, 0, 0), handle, outcome, clock, member)
        after = self._specification.step(before, call)
        assert not isinstance(after, list)
        if isinstance(after, Broken):
            return Transition(state, False, (after.invariant, op == "release" and relation))
        # A store may free a claim without deleting its row, and then win it by another statement.
        case = (relation, name == "expired", op == "claim" and name == "released")
        return Transition((after, outsiders), True, case)

    def _covers(self, op: str, state: str, relation: str, member: bool) -> bool:
        can, holds = self._can, relation == "holder" and state != "expired"
        if op == "claim":
            return (member or can.refusals) and (can.repeats or not holds)
        if op == "release":
            return holds or (can.rights and (can.rooms or relation != "author"))
        return True

    def look(self) -> list[Request]:
        return self._can.inbox(AUTHOR)

    def opening(self, requests: Sequence[Request]) -> list[Request]:
        can = self._can
        handles = [each.args["handle"] for each in requests if "handle" in each.args]
        members = [handle for handle in (AUTHOR, *handles) if handle != NEWCOMER]
        # A handle that leaves stays in another room, to catch a store that ignores which room.
        leavers = [each.args["handle"] for each in requests if each.op == "leave"]
        joins = can.join(members, self._room) + can.join(leavers, self._other_room)
        return joins + can.post(self._message, self._room)

    def closing(self, requests: Sequence[Request]) -> list[Request]:
        can, message = self._can, self._message
        claimers = [*dict.fromkeys(each.args["handle"] for each in requests if each.op == "claim")]
        posted = [each.gives for each in requests if each.gives and each.op == "post"]
        expired = any(each.op == "advance" for each in requests)
        # Only a claim shows whether a join or a leave has taken effect.
        movers = [each.args["handle"] for each in requests if each.op in ("join", "leave")]
        askers = [
            h for h in dict.fromkeys(movers) if can.refusals and (can.repeats or h not in claimers)
        ]
        after = [claim(handle, message) for handle in askers]
        after += [claim(PROBE, each) for each in (message, *posted)]
        after += can.inbox(AUTHOR, *(claimers if expired else ()))
        # If the store does not name the holder, only a release shows whose claim it stored.
        return after + [release(h, message) for h in claimers if can.rights and not can.inboxes]

    def witnesses(self, request: Request, actor: str) -> list[list[Request]]:
        rival = [claim("witness", self._message)]
        if request.op == "leave" and self.look():
            return [rival, self.look()]
        return [self.look() if request.op == "claim" else rival]

    def after_a_fault(self, write: Request) -> list[list[Request]]:
        can, message = self._can, self._message
        look = can.inbox(AUTHOR, *[FIRST] * (can.expires and write.op == "claim"))
        probe = [claim(PROBE, message), *look]
        if write.op in ("join", "leave") and can.refusals:
            probe = [claim(write.args["handle"], message), *probe]
        probe += [release(PROBE, message), claim(PROBE, message)] * can.rights
        if can.expires:
            # A claim that the interrupted call left must expire like any other. Twice, because that
            # call may count as landing late, which would excuse one failed takeover.
            probe += [can.expire(), claim("late", message)]
            probe += [can.expire(), claim(PROBE, message), *look]
        # The probe's claim settles who holds the message, so the retry needs a scenario of its own.
        plain = [[*look, *probe]] * (write.op not in ("join", "leave"))
        return plain + [[*look, write, *look, *probe]] * ("handle" in write.args)

    def shared(self, one: Request, other: Request) -> Hashable:
        return "handle" in one.args and one.args["handle"] == other.args.get("handle")

    def title(self, request: Request) -> str:
        return request.op + (f" by {request.args['handle']}" if "handle" in request.args else "")

    def extra_races(self) -> Iterator[Scenario]:
        can = self._can
        expired = [("expired", [claim(FIRST), can.expire()])] * can.expires
        for state, path in [("free", []), *expired]:
            if can.releases:
                scripts = [[claim("a"), release("a")], [claim("b"), *self.look()]]
                name = f"a claim and its release against a claim, {state}"
                yield self.scenario(name, path, scripts)
            if state == "expired":
                scripts = [[claim(handle)] for handle in "abc"]
                yield replace(self.scenario("three takeovers", path, scripts), alike=3)
        if can.tokens and can.releases:
            path = [claim(FIRST), release(FIRST)]
            scripts = [[claim("a"), release("a")], [claim("b"), release("b")]]
            yield self.scenario("two claims and their releases, released", path, scripts)
        if can.rights and can.rooms:
            scripts = [[release(FIRST)], [release(AUTHOR)], [claim("c")]]
            yield self.scenario("two releases against a claim, live", [claim(FIRST)], scripts)
        yield from self._in_one_room("aa")
        yield from self._in_one_room("ab")

    def extra_crowds(self, actors: Sequence[str]) -> Iterator[Scenario]:
        if self._can.rights:
            scripts = [[claim(name), release(name)] * 2 for name in actors[:4]]
            scripts += [self.look()] * self._can.inboxes
            yield self.scenario("claims and releases in turn", [], scripts)
        yield from self._in_one_room(actors[:4])

    def _in_one_room(self, handles: Sequence[str]) -> Iterator[Scenario]:
        """Calls on different handles or messages that may still share a room's row, or an inbox."""
        can, distinct = self._can, list(dict.fromkeys(handles))
        if can.rooms:
            after = [*can.start([]), *map(claim, distinct)]
            if can.leaves:
                after += [leave(handles[0]), *can.post("m2"), claim(handles[0], "m2")]
            actors = [can.join([handle]) for handle in handles]
            name = f"first joins of a room, by {', '.join(distinct)}"
            yield Scenario(self.contract, name, [], actors, after)
        messages = [f"m{number}" for number in range(1, len(handles) + 1)]
        before = can.join([AUTHOR, *handles, PROBE])
        before += [post for message in messages for post in can.post(message)]
        after = [*(claim(PROBE, message) for message in messages), *self.look()]
        name = f"claims by {', '.join(distinct)} on a message each"
        if can.expires and len(distinct) > 1:
            # Each takes over from the next, so each writes to an inbox of another actor.
            before += [*map(claim, [*handles[1:], handles[0]], messages), can.expire()]
            name, after = f"{name}, expired", after + can.inbox(*handles)
        actors = [[each] for each in map(claim, handles, messages)]
        yield Scenario(self.contract, name, before, actors, after)


def _relation(state: State, handle: str) -> str:
    """What the handle is to the message."""
    if state.hold is not None and handle == state.hold.holder:
        return "holder"
    if handle == AUTHOR:
        return "author"
    taken_over = any(each.to == handle for each in state.receipts)
    return "former holder" if taken_over else "member"
