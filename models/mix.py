"""The workload that every contract has: a random mix of the calls that it lists."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from .calls import Reached, walk
from .contract import Contract
from .history import Operation
from .judgement import Violation
from .profile import Profile
from .scenario import Request, Scenario, actor_name
from .workload import SharedKeys, User

#: The orders in which a key's calls can have happened multiply with their number, and most keys
#: soon reach a state that nothing changes. So a key gets only a few users, and a few calls of each.
_TEAM_SIZE, _CALLS = 4, 2
#: A replay explores every pair of up to this many.
_MOST_REPLAY_ACTORS = 5


class Mix(SharedKeys):
    def __init__(
        self, contract: Contract, profile: Profile, users: int, rate: float | None
    ) -> None:
        super().__init__(contract, profile, users, rate)
        self.teams = max(math.ceil(users / _TEAM_SIZE), 1)
        self._calls = calls = contract.calls(profile)
        states = (at for at in walk(calls).states if not any(map(contract.moves_clock, at.path)))
        #: The state in which each key starts, and the places of the choices that are sent there.
        self._start, self._places = max(
            ((at, self._safe_choices(at)) for at in states), key=lambda each: len(each[1])
        )
        self.contending = frozenset(each.op for each in self._choices("a"))
        self._lasting: dict[User, list[Any]] = {}
        self._keys = 0

    def lacks(self) -> str | None:
        if any(map(self.contract.writes, self._choices("a"))):
            return None
        return "a write that may be sent twice, and the store's waivers leave none"

    def prepare(self, user: User) -> None:
        """Opening calls that belong to no key, such as joining a room, are made only once."""
        keyless = [each for each in self._opening(user) if not self._has_key(each)]
        self._lasting[user] = [value for each in keyless for value in each.args.values()]
        self._send(user, {"given": {}}, keyless)

    def make_key(self, user: User) -> Any:
        key = {"name": user.new_name(), "given": {}}
        requests = [*filter(self._has_key, self._opening(user)), *self._start.path]
        return key if self._send(user, key, requests) else None

    def take_turn(self, user: User) -> None:
        keys, choices = user.round.keys, self._choices(user.name)
        own = keys[user.index % self.teams :: self.teams][: len(keys) // self.teams]
        for key in user.together(own):
            for request in random.choices(choices, k=_CALLS):
                self._send(user, key, [request], user.await_arrival())

    def look(self, user: User, key: Any) -> None:
        self._send(user, key, filter(self._has_key, self._calls.look()))

    def count(self, operations: Sequence[Operation], measured: range) -> None:
        self._keys += len({self.contract.key(each.op, each.args, each.ok) for each in operations})

    def figures(self) -> dict[str, float]:
        return {"keys": self._keys}

    def scenarios(self, violation: Violation) -> list[Scenario]:
        """The calls that prove the violation. Those before the first overlap are made in sequence,
        and each later one gets an actor of its own."""
        made = [each for each in violation.operations if each.op in self.contending]
        actors = list(dict.fromkeys(each.actor for each in made))
        requests = [self._closest(each, actor_name(actors.index(each.actor))) for each in made]
        overlaps = (n for n, (one, other) in enumerate(pairwise(made)) if other.start <= one.latest)
        alone = next(overlaps, len(made))
        scripts = [[each] for each in requests[alone:][:_MOST_REPLAY_ACTORS]]
        return [
            self._calls.scenario("racing calls", [*self._start.path, *requests[:alone]], scripts)
        ]

    def _closest(self, made: Operation, actor: str) -> Request:
        """The choice that shares the most arguments with a recorded call. None shares them all,
        since the recorded call has real ids."""
        return max(
            (each for each in self._choices(actor) if each.op == made.op),
            key=lambda each: sum(argument in made.args.items() for argument in each.args.items()),
        )

    def _safe_choices(self, at: Reached) -> list[int]:
        """The calls on the key that the contract covers here, and also after any other of them."""
        calls, contract = self._calls, self.contract
        steps = {
            place: (request, step.state)
            for place, request in enumerate(calls.choices(at.state, "a"))
            if self._has_key(request) and request.gives is None
            if not self.profile.sticky or contract.caller(request) in (None, "a")
            if (step := calls.step(at.state, request)) is not None
        }
        return [
            place
            for place, (request, _) in steps.items()
            if all(calls.step(state, request) for _, state in steps.values())
        ]

    def _choices(self, actor: str) -> list[Request]:
        choices = self._calls.choices(self._start.state, actor)
        return [choices[place] for place in self._places]

    def _opening(self, user: User) -> list[Request]:
        return self._calls.opening([*self._start.path, *self._choices(user.name)])

    def _has_key(self, request: Request) -> bool:
        return self.contract.key(request.op, request.args, request.gives) is not None

    def _send(self, user: User, key: Any, requests: Iterable[Request], due: int = 0) -> bool:
        """Make the requests in sequence, and return False at the first error."""
        ids = _KeyIds(self.profile, user, key, self._lasting[user])
        for request in requests:
            if (args := self.contract.with_ids(request, ids)) is None:
                return False
            result, error = user.call(request.op, args, due)
            if error is not None:
                return False
            if request.gives is not None:
                ids.given[request.gives] = result
        return True


class _KeyIds:
    """Each key has ids of its own, but for the `lasting` names, which were set up for all keys."""

    def __init__(self, profile: Profile, user: User, key: Any, lasting: list[Any]) -> None:
        self.profile, self.given = profile, key["given"]
        self._user, self._key, self._lasting = user, key, lasting

    def fresh(self, name: str) -> str:
        return self._user.id(name if name in self._lasting else f"{self._key['name']}-{name}")

    def plain(self, text: str) -> str:
        return text
