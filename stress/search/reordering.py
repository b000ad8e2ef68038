"""Schedules that need not be played, as they only reorder independent steps of one that was.

The search finds out that two prefixes are equivalent by playing both. Most can be told beforehand:
take the steps of a schedule that was played, and try to put them in the order that is asked for
without swapping two that conflict. If that works, every step would do just what it did before.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from .tree import ENDS, READS_CLOCK, STARTS, UNCOMMITTED, WRITES, Turn

#: Trying more than this many earlier schedules would cost about as much as playing one.
_MOST_KEPT = 300


class _Step(NamedTuple):
    turn: Turn
    #: For each other actor that it must stay behind, how many steps that one must have taken.
    behind: tuple[tuple[int, int], ...]
    #: The actors that could go on after it and not before, or before and not after.
    toggles: frozenset[int]


class PlayedSchedules:
    def __init__(self) -> None:
        #: Each one's first options, and each actor's steps.
        self._kept: deque[tuple[tuple[int, ...], dict[int, list[_Step]]]] = deque(maxlen=_MOST_KEPT)

    def add(self, turns: Sequence[Turn]) -> None:
        if not turns or any(turn.by_chance for turn in turns):
            return
        steps: dict[int, list[_Step]] = {}
        for turn in turns:
            step = _Step(turn, (), frozenset(turn.options).symmetric_difference(turn.following))
            behind = tuple(
                (actor, count)
                for actor, theirs in steps.items()
                if actor != turn.actor and (count := _last_conflict(theirs, step))
            )
            steps.setdefault(turn.actor, []).append(step._replace(behind=behind))
        self._kept.append((turns[0].options, steps))

    def predict(self, prefix: Sequence[int]) -> list[Turn] | None:
        """The turns that playing this prefix would give, if they are known."""
        found = (_reordered(*played, prefix) for played in reversed(self._kept))
        return next(filter(None, found), None)


def _reordered(
    options: tuple[int, ...], steps: dict[int, list[_Step]], prefix: Sequence[int]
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


def _last_conflict(earlier: list[_Step], step: _Step) -> int:
    return next((n for n in range(len(earlier), 0, -1) if _conflict(earlier[n - 1], step)), 0)


def _conflict(first: _Step, second: _Step) -> bool:
    """Whether `second` might have gone differently before `first`, or `first` after it."""
    if any(step.toggles - {step.turn.actor} for step in (first, second)):
        return True
    # A statement that waits for a lock would wait just the same a little later, for as long as the
    # holder does not commit. It cannot be moved earlier, to before the lock was taken.
    one = first.turn.traits if first.turn.if_waiting is None else first.turn.if_waiting
    other = second.turn.traits
    if (one | other) & WRITES and not (first.turn.is_private or second.turn.is_private):
        return True
    if one & other & READS_CLOCK:
        return True
    # Two starts conflict too, because a call may read the clock of its own process as it starts.
    # A start may pass an end that came before it: calls that overlap are allowed more, not less.
    if one & STARTS and other & (STARTS | ENDS):
        return True
    # Neither of two uncommitted writes sees the other. In one table, though, their order decides
    # which row gets which serial number, and where each row is stored.
    ours, theirs = first.turn.tables, second.turn.tables
    return bool(one & other & UNCOMMITTED) and (
        ours is None or theirs is None or not ours.isdisjoint(theirs)
    )
