"""What is worth sending to one key, and where the specification says that it leads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from .scenario import Request, Scenario

_MOST_STATES, _FEWEST_STATES, _MOST_DEPTH = 500, 20, 120
#: Every two calls are tried in every state, so a model with many calls gets fewer states.
_MOST_PAIRS = 10_000
#: Trying this many pairs takes some seconds, so this limit overrides `_FEWEST_STATES`.
_MOST_PAIRS_EVER = 60_000


class Transition(NamedTuple):
    state: Hashable
    #: Whether the store has something to write for it.
    wrote: bool
    #: Which of the specification's cases applied. Calls of one case stand in for one another.
    case: Hashable
    #: The result, where it can differ within one case.
    result: Hashable = None


class Calls(ABC):
    """`derivation.py` derives what the engines send from this alone."""

    #: The contract's name.
    contract: str
    initial: Hashable

    @abstractmethod
    def choices(self, state: Any, actor: str) -> list[Request]:
        """The calls that this actor may make. Every actor gets the same list in the same order,
        apart from the ids and names that are its own."""

    @abstractmethod
    def step(self, state: Any, request: Request) -> Transition | None:
        """None if the contract does not cover the call here, or it would test a waived rule."""

    @abstractmethod
    def look(self) -> list[Request]:
        """Calls that show the key's state, and leave it as it is."""

    def state_name(self, state: Any) -> str | None:
        """States of one name count as one. With None, every state counts."""
        return None

    def moves(self, state: Any) -> list[Request]:
        """The calls by which to walk on to other states."""
        return self.choices(state, "setup")

    def opening(self, requests: Sequence[Request]) -> list[Request]:
        """What brings the key to its initial state, ready for these requests."""
        return []

    def closing(self, requests: Sequence[Request]) -> list[Request]:
        """What shows, once these requests are over, whether they left the key right."""
        return self.look()

    def witnesses(self, request: Request, actor: str) -> list[list[Request]]:
        """What an actor does after this write; each list gets a scenario.

        Some faults are legal while two calls overlap, and show only to one that follows either.
        """
        return [self.look()]

    def after_a_fault(self, write: Request) -> list[list[Request]]:
        """What others do after a fault struck this write; each list gets a scenario.

        They look before they retry, since a retry would mend a torn write and hide it.
        """
        return [[*self.look(), write, *self.closing([write])]]

    def shared(self, one: Request, other: Request) -> Hashable:
        """What the arguments of two calls have in common; false if nothing but the key."""
        return ()

    def title(self, request: Request) -> str:
        return request.op

    def scenario(self, name: str, path: Sequence[Request], actors: list[list[Request]]) -> Scenario:
        """These actors on a key that `path` has led to some state, with a last look at it."""
        made = [*path, *(each for script in actors for each in script)]
        after = self.closing(made)
        return Scenario(self.contract, name, [*self.opening([*made, *after]), *path], actors, after)

    def extra_races(self) -> Iterable[Scenario]:
        """This and the next two add scenarios to the derived ones: for the explorer, for `contend`
        and for the fault engine."""
        return ()

    def extra_crowds(self, actors: Sequence[str]) -> Iterable[Scenario]:
        return ()

    def extra_faults(self) -> Iterable[Scenario]:
        return ()


class Reached(msgspec.Struct, frozen=True, eq=False):
    state: Any
    name: str
    #: The calls that lead there from the initial state.
    path: tuple[Request, ...]


class Walk(NamedTuple):
    states: list[Reached]
    #: None if those are all the states. Otherwise, all within this many calls are among them.
    depth: int | None


def walk(calls: Calls) -> Walk:
    """Walk a specification to its distinct states, by the fewest calls."""

    def reached(state: Hashable, path: tuple[Request, ...]) -> Reached:
        recent = ", ".join(["…"] * (len(path) > 3) + [calls.title(each) for each in path[-3:]])
        name = calls.state_name(state) or (f"after {recent}" if path else "at the start")
        return Reached(state, name, path)

    width = max(len(calls.moves(calls.initial)), 1)
    most = min(max(_MOST_PAIRS // width**2, _FEWEST_STATES), _MOST_STATES)
    most = min(most, max(_MOST_PAIRS_EVER // width**2, 3))
    states = [reached(calls.initial, ())]
    seen = {calls.state_name(calls.initial) or calls.initial}
    for at in states:
        for move in calls.moves(at.state):
            if (step := calls.step(at.state, move)) is None:
                continue
            if (identity := calls.state_name(step.state) or step.state) not in seen:
                if len(states) == most or len(at.path) == _MOST_DEPTH:
                    return Walk(states, len(at.path))
                seen.add(identity)
                states.append(reached(step.state, (*at.path, move)))
    return Walk(states, None)
