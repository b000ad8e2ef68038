"""The load tests of a claims store."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from ..history import Operation
from ..judgement import Judgement, Violation
from ..scenario import Scenario
from ..workload import Play, Round, SharedKeys, User, Workload
from .requests import AUTHOR, ROOM, Claims, claim, release

#: One in this many `spread` claims goes for a neighbour's message.
_SPREAD_TURN = 16


class _Claiming(Workload):
    contending, also_measured = frozenset({"claim"}), frozenset({"release"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.can, self.calls = Claims(self.profile), self.contract.calls(self.profile)

    def prepare(self, user: User) -> None:
        # The first user also loses a claim once, so that even a lone claimer's store is tested.
        names = [user.name, *[f"{user.name}-rival"] * (user.number == 0)]
        for request in self.can.join(map(user.id, [_author(user), *names]), user.id(ROOM)):
            user.call(request.op, request.args)
        if user.number == 0 and (message := self.make_key(user)) is not None:
            for name in names:
                user.call("claim", {"message": message, "handle": user.id(name)})

    def make_key(self, user: User) -> Any:
        for post in self.can.post(room=user.id(ROOM), author=user.id(_author(user))):
            return user.call(post.op, post.args)[0]
        return user.id(user.new_name())

    def claim(self, user: User, message: Any, due: int) -> Any:
        return user.call("claim", {"message": message, "handle": user.id(user.name)}, due)[0]

    def won(self, operation: Operation) -> bool | None:
        return _won(operation.ok)

    def scenarios(self, violation: Violation) -> list[Scenario]:
        handles = "ab" if violation.invariant == "one-winner" else "abc"
        return [self.calls.scenario("racing claimers", [], [[claim(who)] for who in handles])]

    def judge_incomplete(self, operations: Sequence[Operation]) -> Judgement:
        """Nothing is released and nothing expires, so no missing record explains two winners."""
        wins = [each for each in operations if each.op == "claim" and _won(each.ok)]
        return self.contract.judge(replace(self.profile, ops=frozenset({"claim"})), wins)


class Herd(_Claiming, SharedKeys):
    """All claimers go for each new message."""

    def take_turn(self, user: User) -> None:
        for message in user.together(user.round.keys):
            self.claim(user, message, user.await_arrival())


class Churn(Herd):
    """A herd that comes back to its messages as they are released and as they expire."""

    judge_incomplete = Workload.judge_incomplete

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._wins: Counter[User] = Counter()
        self._held: dict[User, set[Any]] = defaultdict(set)

    def lacks(self) -> str | None:
        if self.can.releases or self.can.expires:
            return None
        return "release(message, handle) or advance(seconds), and the store offers neither"

    def before_round(self, keys: list[Any], play: Play, going: Callable[[], bool]) -> None:
        # The first move of the clock leaves a claim live, and the second expires it.
        for ticks in (self.can.live_ticks, 1) if keys and self.can.expires else ():
            play(Round(keys))
            if going():
                play(Round(calls=[self.can.ticks(ticks)]))

    def take_turn(self, user: User) -> None:
        held = self._held[user]
        held.intersection_update(user.round.keys or held)
        for message in user.together(user.round.keys):
            due = user.await_arrival()
            if (self.can.repeats or message not in held) and _won(self.claim(user, message, due)):
                held.add(message)
                self._wins[user] += 1
                if self.can.releases and (self._wins[user] + user.number) % 2:
                    user.call("release", {"message": message, "handle": user.id(user.name)})

    def scenarios(self, violation: Violation) -> list[Scenario]:
        can, scenario = self.can, self.calls.scenario
        scripts = [[claim(who), *[release(who)] * can.releases] for who in "ab"]
        scripts[0] += [claim("a")] * can.repeats
        releases = scenario("claims and releases", [], [*scripts, [claim("c")]])
        if not can.expires:
            return [releases]
        rivals = [[claim("b")], [claim("c")]]
        takeovers = scenario("racing takeovers", [claim("a"), can.expire()], rivals)
        if all(each.op != "advance" for each in violation.operations):
            return [releases, takeovers]
        early = [claim("a"), can.ticks(can.live_ticks)]
        return [takeovers, scenario("claims before expiry", early, rivals)]


class Spread(_Claiming):
    """Each claimer has messages of its own, and now and then goes for a neighbour's."""

    #: The worker's newest message, and who made it.
    _newest: tuple[Any, User] | None = None

    def take_turn(self, user: User) -> None:
        for left in reversed(range(_SPREAD_TURN)):
            if not left and self._newest is not None and self._newest[1] is not user:
                message, self._newest = self._newest[0], None
            elif (message := self.make_key(user)) is not None:
                self._newest = message, user
            due = user.await_arrival()
            if message is not None:
                self.claim(user, message, due)


def _author(user: User) -> str:
    return f"{user.name}-{AUTHOR}"


def _won(result: Any) -> bool | None:
    """None for a claim that was refused, or that its holder repeated."""
    if type(result) is dict:
        return {"claimed": True, "lost": False}.get(result["outcome"])
    return result if type(result) is bool else None
