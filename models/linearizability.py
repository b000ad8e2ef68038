"""Linearizability: is there one order of the calls that fits both the clock and the specification?

This knows nothing of claims or transcripts. A specification is an initial state and a `step` that
gives the next state, a list of the states that may come next, or what is `Broken`. Equal
timestamps count as concurrent.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from .history import NEVER


class Broken(msgspec.Struct, frozen=True, gc=False):
    invariant: str
    #: A template, filled in only if shown: most refusals are just orders that the search tried.
    reason: str


class Call(msgspec.Struct, gc=False, eq=False):
    start: int
    #: NEVER for a call that may or may not have happened; the search may leave those out.
    end: int
    #: Where it fits and changes nothing, it could not change anything later either. Such a call is
    #: placed at once, without branching, which is what keeps a herd of losers linear.
    eager: bool

    def overlaps(self, other: Call) -> bool:
        return self.start <= other.end and other.start <= self.end


C = TypeVar("C", bound=Call)
S = TypeVar("S", bound=Hashable)

#: The calls that were placed by choice, last first: (call, the state before it, the rest).
Trail = tuple[Any, Any, "Trail"] | None


@dataclass
class Block(Generic[C, S]):
    """A call that did not fit, at the furthest point where an order got."""

    call: C
    state: S
    broken: Broken
    trail: Trail
    rank: tuple[int, bool, int]

    def last_placed(self, count: int) -> list[C]:
        return [call for call, _ in islice(unwind(self.trail), count)]


@dataclass
class OrderSearch(Generic[C, S]):
    #: None if the search ran out of steps.
    fits: bool | None
    trail: Trail = None
    blocks: dict[str, Block[C, S]] = field(default_factory=dict)

    @property
    def furthest(self) -> Block[C, S]:
        return max(self.blocks.values(), key=attrgetter("rank"))


def unwind(trail: Trail) -> Iterable[tuple[Any, Any]]:
    while trail is not None:
        call, state, trail = trail
        yield call, state


_by_start = attrgetter("start")


def search(
    calls: Iterable[C],
    initial: S,
    step: Callable[[S, C], S | list[S] | Broken],
    *,
    effort: int = 3_000_000,
    explain: bool = False,
) -> OrderSearch[C, S]:
    """Depth-first, earliest deadline first, for about `effort` steps beyond a linear allowance.

    With `explain`, keep for each invariant the furthest point at which it stood in the way.
    """
    ordered: list[C] = []
    uncertain: list[C] = []
    for call in sorted(calls, key=_by_start):
        (uncertain if call.end == NEVER else ordered).append(call)
    total, starts = len(ordered), [call.start for call in uncertain]
    effort += 1000 * (total + len(uncertain))
    blocks: dict[str, Block[C, S]] = {}
    seen: dict[Hashable, list[frozenset[int]]] = {}
    # An entry is a point in an order, with the uncertain calls that were used to get there. Its
    # last number is 0, or says that only the first so many uncertain calls are left to try there.
    # Those stay possible for ever, so trying them all at each point would be quadratic.
    stack: list[tuple[int, Sequence[C], C | None, S, Trail, int, frozenset[int], int]] = [
        (0, (), None, initial, None, 0, frozenset(), 0)
    ]
    while stack:
        index, waiting, placed, state, trail, depth, used, untried = stack.pop()
        if untried:
            number, effort = untried - 1, effort - 1
            if number:
                stack.append((index, waiting, None, state, trail, depth, used, number))
            if number not in used:
                after = step(state, call := uncertain[number])
                for each in reversed(after) if isinstance(after, list) else [after]:
                    if each is not state and not isinstance(each, Broken):
                        more = (call, state, trail), depth + 1, used | {number}
                        stack.append((index, waiting, None, each, *more, 0))
            continue
        # Pending calls have started before any unplaced call ended, so each of them may go next.
        pending: list[tuple[C, S | list[S] | Broken]] = []
        horizon = NEVER
        for call in waiting:
            if call is not placed and ((after := step(state, call)) is not state or not call.eager):
                pending.append((call, after))
                if call.end < horizon:
                    horizon = call.end
        while index < total and (call := ordered[index]).start <= horizon:
            index += 1
            if (after := step(state, call)) is not state or not call.eager:
                pending.append((call, after))
                if call.end < horizon:
                    horizon = call.end
        if horizon == NEVER:
            return OrderSearch(True, trail)
        effort -= len(pending) + 10
        if effort < 0:
            return OrderSearch(None, blocks=blocks)
        waiting = [call for call, _ in pending]
        if stack or seen:
            # Having used fewer of the uncertain calls is never worse.
            earlier = seen.setdefault((index, *map(id, waiting), state), [])
            effort -= len(earlier)
            if any(other <= used for other in earlier):
                continue
            earlier.append(used)
        if started := bisect_right(starts, horizon):
            stack.append((index, waiting, None, state, trail, depth, used, started))
        choices: list[tuple[C, S]] = []
        for call, after in pending:
            if isinstance(after, list):
                # The stack is last in, first out, and the likeliest state is listed first.
                choices += [(call, each) for each in reversed(after)]
                effort -= len(after)
            elif not isinstance(after, Broken):
                choices.append((call, after))
            elif explain:
                rank = (horizon, call.end == horizon, depth)
                if (best := blocks.get(after.invariant)) is None or rank > best.rank:
                    blocks[after.invariant] = Block(call, state, after, trail, rank)
        choices.sort(key=lambda choice: choice[0].end, reverse=True)
        for call, after in choices:
            stack.append((index, waiting, call, after, (call, state, trail), depth + 1, used, 0))
    return OrderSearch(False, blocks=blocks)
