"""Playing one schedule fairly: an actor that spins in a loop must let the others take steps."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from ...targets.stepping.footprint import UNKNOWN, Footprint
from ...targets.stepping.scheduler import Scheduler
from ...targets.stepping.statements import Statement
from ...targets.stepping.stepped_actor import Entry
from .tree import Turn

#: For each step, the actor that is to take it, or several in order of preference.
Prefix = Sequence[int | tuple[int, ...]]

_LONGEST_LOOP = 16
#: A loop is a spin after this many rounds that were alike in every value and changed nothing,
_IDLE_ROUNDS = 3
#: or this many that were alike but for their values, or this many steps of any kind.
_SIMILAR_ROUNDS = 8
_MOST_STEPS = 150


@dataclass
class _LoopDetector:
    """Tells from the statements of an actor's operation so far whether it is spinning."""

    statements: list[Statement] = field(default_factory=list)
    #: The length of the loop that it is in, or 0.
    loop: int = 0
    #: Its steps since another actor took one outside a loop.
    alone: int = 0

    @property
    def must_yield(self) -> bool:
        """Whether it has been round its whole loop since another actor did anything new."""
        return 0 < self.loop <= self.alone

    def add(self, statement: Statement) -> None:
        run = self.statements
        run.append(statement)
        self.loop = _LONGEST_LOOP * (len(run) > _MOST_STEPS)
        for size in range(1, min(len(run) // _IDLE_ROUNDS, _LONGEST_LOOP) + 1):
            if run[-1 - size].parsed == statement.parsed and (
                _repeats([s.parsed for s in run[-size * _SIMILAR_ROUNDS :]], size, _SIMILAR_ROUNDS)
                or _is_idle(run[-size * _IDLE_ROUNDS :], size)
            ):
                self.loop = size
                return


def _repeats(items: Sequence[Hashable], size: int, rounds: int) -> bool:
    return len(items) == size * rounds and items[size:] == items[:-size]


def _is_idle(tail: list[Statement], size: int) -> bool:
    """Whether the rounds of `size` statements were exactly alike, and left no write behind."""
    exact = [(s.sql, s.values, s.rows, s.digest, s.error) for s in tail]
    wrote = any(s.rows > 0 and not s.parsed.shape.startswith("select") for s in tail)
    undone = any(s.error or s.parsed.shape.startswith("rollback") for s in tail)
    return _repeats(exact, size, _IDLE_ROUNDS) and (undone or not wrote)


@dataclass
class Schedule:
    turns: list[Turn]
    #: Whether some schedules near it cannot be played, as when a spinning actor is made to wait.
    partial: bool = False
    #: Whether the scheduler has just found more steps, so that the search must start again.
    outdated: bool = False
    #: Whether a step may have been background, so that the search should not learn from it.
    disturbed: bool = False
    #: Whether the calls met outside the database, as in the queue for a pool's connection.
    met_in_memory: bool = False


def play(
    scheduler: Scheduler, prefix: Prefix, strict: bool = False, priority: Sequence[int] = ()
) -> Schedule:
    """Follow `prefix` where it can be followed, then let each actor run for as long as it can.

    With `strict`, what a turn is seen to do includes its row counts. When an actor cannot go on,
    the first in `priority` that can is next.
    """
    actors, schedule = scheduler.actors, Schedule([])
    detectors = [_LoopDetector() for _ in actors]
    turns, logs, last = schedule.turns, list[list[Entry]](), -1
    options = _await_options(scheduler, detectors)
    while options:
        choice = prefix[len(turns)] if len(turns) < len(prefix) else ()
        wanted = (choice,) if isinstance(choice, int) else choice
        last = next(each for each in (*wanted, last, *priority, *options) if each in options)
        before, starts = len(scheduler.log), not actors[last].acting
        replies = [len(actor.replies) for actor in actors]
        _step(scheduler, detectors, last)
        chance, entries = scheduler.chance, scheduler.log[before:]
        following = _options(scheduler, detectors)
        schedule.partial |= any(detector.must_yield for detector in detectors)
        if not following and not all(actor.done for actor in actors):
            following, chance = _await_options(scheduler, detectors), True
        returned = tuple(n for n, actor in enumerate(actors) if len(actor.replies) > replies[n])
        # A step that wakes or ends another actor's call cannot trade places with that actor's own.
        moved = {actors[each].name for each in (last, *returned, *set(options) ^ set(following))}
        moved.update(entry.actor for entry in entries)
        footprint = Footprint.of(writes=map("actor {}".format, moved))
        footprint = UNKNOWN if chance else footprint.plus(scheduler.outside_statements)
        seen = _signatures(entries, strict)
        turns.append(Turn(last, options, seen, footprint, chance, following, starts, returned))
        logs.append(entries)
        options = following
    # What a statement touched is known only once it has ended, which may be many steps later.
    for index, entries in enumerate(logs):
        whole = reduce(Footprint.plus, (each.footprint for each in entries), turns[index].footprint)
        turns[index] = turns[index]._replace(footprint=whole)
    schedule.partial |= scheduler.unseen.in_this_schedule
    waited = scheduler.shares_connections and scheduler.unseen.in_this_schedule
    schedule.met_in_memory = waited or scheduler.calls_share_sessions
    schedule.outdated, schedule.disturbed = scheduler.steps_have_changed(), scheduler.disturbed
    return schedule


def _options(scheduler: Scheduler, detectors: list[_LoopDetector]) -> tuple[int, ...]:
    return tuple(
        n
        for n, actor in enumerate(scheduler.actors)
        if not detectors[n].must_yield and scheduler.enabled(actor)
    )


def _step(scheduler: Scheduler, detectors: list[_LoopDetector], index: int) -> None:
    actor, detector, before = scheduler.actors[index], detectors[index], len(scheduler.log)
    scheduler.step(actor)
    if scheduler.tracing and actor.acting:
        # Asking now makes it note the threads that it has put to work, before another actor moves.
        actor.process.where()
    detector.alone += 1
    for entry in scheduler.log[before:]:
        if entry.actor == actor.name and entry.statement is not None and not entry.resumed:
            detector.add(entry.statement)
    for number, each in enumerate(scheduler.actors):
        if not each.acting:
            detectors[number] = _LoopDetector()
        elif number != index and not detector.loop:
            detectors[number].alone = 0


def _await_options(scheduler: Scheduler, detectors: list[_LoopDetector]) -> tuple[int, ...]:
    """The actors that may take the next step. While all are spinning or waiting, step the spinning
    ones in rotation, until one gets out of its loop or the timeout is over."""
    deadline, rounds = time.monotonic() + scheduler.timeout, 0
    while not (options := _options(scheduler, detectors)):
        if all(actor.done for actor in scheduler.actors):
            break
        spinners = [n for n, actor in enumerate(scheduler.actors) if scheduler.enabled(actor)]
        if not spinners:
            scheduler.wait_out()
            for number, actor in enumerate(scheduler.actors):
                detectors[number] = detectors[number] if actor.acting else _LoopDetector()
        elif time.monotonic() > deadline:
            suspects = [scheduler.actors[number] for number in spinners]
            scheduler.give_up(f"It repeated its statements for {scheduler.timeout:g} s", suspects)
        else:
            # Turns of changing length, so that two spinners cannot stay in step for ever.
            rounds += 1
            index = spinners[rounds % len(spinners)]
            for _ in range(detectors[index].loop + rounds % 7):
                if detectors[index].must_yield and scheduler.enabled(scheduler.actors[index]):
                    _step(scheduler, detectors, index)
    return options


def _signatures(entries: list[Entry], strict: bool) -> frozenset[tuple[str, str, bool, int]]:
    """A set, since a woken waiter and its waker may answer in either order."""
    return frozenset(
        (entry.actor, ran.parsed.shape, bool(entry.waits_for), ran.rows if strict else 0)
        for entry in entries
        if (ran := entry.statement) is not None
    )
