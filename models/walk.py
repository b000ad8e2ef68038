"""Walking a specification to its distinct states, by the fewest calls."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec

from .calls import Calls
from .scenario import Request

_MOST_STATES, _FEWEST_STATES, _MOST_DEPTH = 500, 20, 120
#: Every two calls are tried in every state, so a model with many calls gets fewer states.
_MOST_PAIRS = 10_000
#: Trying this many pairs takes some seconds, so this limit overrides `_FEWEST_STATES`.
_MOST_PAIRS_EVER = 60_000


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
