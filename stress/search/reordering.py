"""Schedules that need not be played, as they only reorder independent steps of one that was.

The search finds out that two prefixes are equivalent by playing both. Most can be told beforehand:
take the steps of a schedule that was played, and try to put them in the order that is asked for
without swapping two that conflict. If that works, every step would do just what it did before.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from ...targets.stepping.footprint import Footprint, must_follow
from .tree import Turn

#: Trying more than this many earlier schedules would cost about as much as playing one.
_MOST_KEPT = 300

T = TypeVar("T")


class _PlayedStep(NamedTuple):
    turn: Turn
    #: For each other actor that it must stay behind, how many steps that one must have taken.
    behind: tuple[tuple[int, int], ...]
    toggles: frozenset[int]


#: A schedule's first options, and each actor's steps.
_Played = tuple[tuple[int, ...], dict[int, list[_PlayedStep]]]


class PlayedSchedules(Generic[T]):
    def __init__(self) -> None:
        self._kept: deque[tuple[T, _Played]] = deque(maxlen=_MOST_KEPT)

    def add(self, turns: Sequence[Turn], result: T) -> None:
        if not turns:
            return
        steps: dict[int, list[_PlayedStep]] = {}
        earlier: dict[int, list[Footprint]] = {}
        for turn in turns:
            behind = tuple(
                (actor, count)
                for actor, theirs in earlier.items()
                if actor != turn.actor and (count := _last_conflict(theirs, turn.footprint))
            )
            steps.setdefault(turn.actor, []).append(_PlayedStep(turn, behind, turn.toggles))
            earlier.setdefault(turn.actor, []).append(turn.footprint)
        self._kept.append((result, (turns[0].options, steps)))

    def predict(self, prefix: Sequence[int]) -> Iterator[tuple[T, list[Turn]]]:
        """Each result whose steps this prefix only reorders, and the turns that it would give."""
        for result, played in reversed(self._kept):
            if turns := _reordered(*played, prefix):
                yield result, turns


def _reordered(
    options: tuple[int, ...], steps: dict[int, list[_PlayedStep]], prefix: Sequence[int]
) -> list[Turn] | None:
    """After the prefix it chooses as `play` does: each actor runs for as long as it can."""
    taken = dict.fromkeys(steps, 0)
    order: list[tuple[Turn, tuple[int, ...], tuple[int, ...]]] = []
    actor = -1
    while options:
        if len(order) < len(prefix):
            actor = prefix[len(order)]
        elif actor not in options:
            actor = options[0]
        if actor not in options or taken.get(actor, 0) == len(steps.get(actor, ())):
            return None
        turn, behind, toggles = steps[actor][taken[actor]]
        for other, count in behind:
            if taken[other] < count:
                return None
        taken[actor] += 1
        following = tuple(sorted(toggles.symmetric_difference(options))) if toggles else options
        order.append((turn, options, following))
        options = following
    if len(order) < sum(map(len, steps.values())):
        return None
    return [turn._replace(options=before, following=after) for turn, before, after in order]


def _last_conflict(earlier: list[Footprint], later: Footprint) -> int:
    return next((n for n in range(len(earlier), 0, -1) if must_follow(later, earlier[n - 1])), 0)
