"""Which schedule to try next. It knows nothing of sockets or SQL.

A schedule is the list of actors that took each step. The search is stateless: it asks for a prefix,
is told what happened when that prefix was played and continued without preemption, and notes each
other choice that was open on the way. Choices are taken up by fewest preemptions first.

Two prefixes that differ only in the order of steps that commute lead to one state. If the search
has left that state by the same actor before, at no higher cost, it does not do so again. Unlike
sleep sets, this stays complete under a bound on preemptions.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...targets.stepping.footprint import UNKNOWN, Footprint, must_follow

#: How often a choice is asked for, if timing keeps taking its prefix another way.
_TRIES = 3


class Turn(NamedTuple):
    actor: int
    #: The actors that could have taken this step.
    options: tuple[int, ...]
    #: What was seen to happen; the same whenever the same schedule is played.
    seen: Hashable
    footprint: Footprint = UNKNOWN
    #: Whether the database or the machine's timing, and not only the schedule, decided this step.
    by_chance: bool = False
    #: The actors that could take the next step.
    following: tuple[int, ...] = ()
    starts_a_call: bool = False
    #: The actors whose calls returned in it.
    returned: tuple[int, ...] = ()

    @property
    def toggles(self) -> frozenset[int]:
        """The actors that could go on after it and not before, or before and not after."""
        return frozenset(self.options).symmetric_difference(self.following)

    @property
    def outcome(self) -> tuple[Hashable, tuple[int, ...]]:
        return self.seen, self.following


class Diverged(Exception):
    """The same schedule went differently, though no step of it was decided by chance."""

    def __init__(self, step: int, expected: Turn, got: Turn) -> None:
        super().__init__(step, expected, got)
        self.step, self.expected, self.got = step, expected, got


@dataclass(eq=False, slots=True)
class _Node:
    parent: _Node | None = None
    turn: Turn | None = None
    preemptions: int = 0
    #: Equal for prefixes that differ only in the order of commuting steps.
    state: int = 0
    #: How many steps each actor has taken.
    taken: dict[int, int] = field(default_factory=dict)
    options: tuple[int, ...] | None = None
    children: dict[tuple[int, Hashable], _Node] = field(default_factory=dict)
    #: An equivalent node is being searched in its place.
    redundant: bool = False

    def cost(self, actor: int, options: tuple[int, ...]) -> int:
        last = None if self.turn is None else self.turn.actor
        return self.preemptions + (last in options and actor != last)

    def path(self) -> list[Turn]:
        turns, node = [], self
        while node.parent is not None and node.turn is not None:
            turns.append(node.turn)
            node = node.parent
        return turns[::-1]

    def after(self, turn: Turn) -> _Node:
        count = self.taken.get(turn.actor, 0)
        step = turn.actor, count, turn.seen, turn.toggles, self._last_conflicts(turn)
        cost, taken = self.cost(turn.actor, turn.options), {**self.taken, turn.actor: count + 1}
        return _Node(self, turn, cost, self.state ^ hash(step), taken)

    def _last_conflicts(self, turn: Turn) -> frozenset[tuple[int, int]]:
        """For each other actor, the last of its steps so far that this turn must stay behind."""
        found, others, node = [], self.taken.keys() - {turn.actor}, self
        while others and node.parent is not None and node.turn is not None:
            if (actor := node.turn.actor) in others and _conflict(node.turn, turn):
                found.append((actor, node.taken[actor]))
                others.remove(actor)
            node = node.parent
        return frozenset(found)


class ScheduleTree:
    def __init__(
        self, bound: int, finish_within: int = 0, skips_from: float = 0, alike: int = 0
    ) -> None:
        """Past `bound` preemptions, go on only while it seems that all schedules can be played
        within a total of `finish_within`. Of the schedules with `skips_from` preemptions or more,
        skip those that differ from another only in the order of commuting steps.

        The first `alike` actors are interchangeable, so they need start in one order only.
        """
        self._alike = alike
        self.schedules = 0
        #: Choices that were given up after `_TRIES`.
        self.missed = 0
        #: Schedules that went another way before they came to the choice that was asked for.
        self.astray = 0
        self._bound, self._finish_within, self.skips_from = bound, finish_within, skips_from
        self._root = _Node()
        #: A heap of choices to play: preemptions, a tie-breaker, the node, the actor, and tries.
        self._open: list[tuple[int, int, _Node, int, int]] = []
        self._order = itertools.count()
        #: The fewest preemptions with which each state has been left by each actor.
        self._left: dict[Hashable, int] = {}
        self._asked_for: tuple[int, _Node, int, int] | None = None

    @property
    def exhausted(self) -> bool:
        self._drop_settled()
        return bool(self.schedules) and not self._open and not self.missed

    @property
    def fewest_left(self) -> float:
        """The fewest preemptions of any schedule that is still to be played."""
        self._drop_settled()
        return self._open[0][0] if self._open else math.inf

    def next_prefix(self) -> list[int] | None:
        if not self.schedules:
            return []
        self._drop_settled()
        if not self._open:
            return None
        total = self.schedules + len(self._open)
        if self._open[0][0] > self._bound and total > self._finish_within:
            return None
        cost, _, node, actor, tries = heapq.heappop(self._open)
        self._asked_for = (cost, node, actor, tries)
        return [*(turn.actor for turn in node.path()), actor]

    def learn(self, turns: Sequence[Turn]) -> None:
        """Take in what happened. Raises Diverged if it contradicts an earlier schedule."""
        self.schedules += 1
        node, excused = self._root, False
        for step, turn in enumerate(turns, 1):
            if node.options is None:
                node.options = turn.options
                for other in turn.options:
                    early = 0 < other < self._alike and other - 1 not in node.taken
                    if other != turn.actor and not node.redundant and not early:
                        self._push(node.cost(other, turn.options), node, other, 0)
            child = node.children.get((turn.actor, turn.outcome))
            excused |= turn.by_chance or (child is not None and _by_chance(child))
            if child is None:
                earlier = [
                    each for (actor, _), each in node.children.items() if actor == turn.actor
                ]
                if earlier and not (excused or any(map(_by_chance, earlier))):
                    assert earlier[0].turn is not None
                    raise Diverged(step, earlier[0].turn, turn)
                child = node.children[turn.actor, turn.outcome] = node.after(turn)
                child.redundant = node.redundant or (
                    not earlier and self._was_left(node, turn.actor)
                )
                key = (node.state, turn.options, turn.actor)
                if not child.redundant:
                    self._left[key] = min(self._left.get(key, child.preemptions), child.preemptions)
            node = child
        if self._asked_for is not None:
            cost, node, actor, tries = self._asked_for
            if not _was_taken(node, actor):
                self.astray += 1
                if tries + 1 < _TRIES:
                    self._push(cost, node, actor, tries + 1)
                else:
                    self.missed += 1

    def _push(self, cost: int, node: _Node, actor: int, tries: int) -> None:
        heapq.heappush(self._open, (cost, next(self._order), node, actor, tries))

    def _drop_settled(self) -> None:
        while self._open:
            _, _, node, actor, _ = self._open[0]
            if not _was_taken(node, actor) and not self._was_left(node, actor):
                return
            heapq.heappop(self._open)

    def _was_left(self, node: _Node, actor: int) -> bool:
        assert node.options is not None
        cost = node.cost(actor, node.options)
        earlier = self._left.get((node.state, node.options, actor), math.inf)
        return cost >= self.skips_from and earlier <= cost


def _conflict(one: Turn, other: Turn) -> bool:
    """In either order. Whether a call starts before another starts or returns is kept apart too."""
    return any(
        must_follow(later.footprint, earlier.footprint)
        or (later.starts_a_call and (earlier.starts_a_call or earlier.returned))
        for earlier, later in ((one, other), (other, one))
    )


def _by_chance(node: _Node) -> bool:
    return node.turn is not None and node.turn.by_chance


def _was_taken(node: _Node, actor: int) -> bool:
    return any(taken == actor for taken, _ in node.children)


def preemptions(turns: Sequence[Turn]) -> int:
    return sum(a.actor != b.actor and a.actor in b.options for a, b in itertools.pairwise(turns))
