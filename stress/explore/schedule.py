"""Playing one schedule on a stage, fairly: an actor that only goes round a loop lets others in."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ...targets.stepping.scheduler import Entry, Scheduler, SteppedActor
from ...targets.stepping.statements import Statement
from .search import ENDS, READS_CLOCK, STARTS, UNCOMMITTED, WRITES, Turn

_LONGEST_LOOP = 16
#: A loop is a spin after this many rounds that were alike in every value and changed nothing,
_IDLE_ROUNDS = 3
#: or this many that were alike but for their values, or this many steps of any kind.
_SIMILAR_ROUNDS = 8
_MOST_STEPS = 150


@dataclass
class _Track:
    """The statements of a player's operation so far."""

    statements: list[Statement] = field(default_factory=list)
    #: The length of the loop that it is in, or 0.
    loop: int = 0
    #: Its steps since another player did anything new.
    alone: int = 0

    @property
    def yields(self) -> bool:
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
    exact = [(s.sql, s.values, s.rows, s.digest, s.error) for s in tail]
    wrote = any(s.rows > 0 and not s.parsed.shape.startswith("select") for s in tail)
    undone = any(s.error or s.parsed.shape.startswith("rollback") for s in tail)
    return _repeats(exact, size, _IDLE_ROUNDS) and (undone or not wrote)


@dataclass
class Schedule:
    turns: list[Turn]
    #: Whether some schedules near it cannot be played, as when a spinning actor is made to wait.
    partial: bool = False
    #: Whether the stage has just learnt of more steps, so that the search must start again.
    outdated: bool = False


def play(scheduler: Scheduler, prefix: Sequence[int], strict: bool = False) -> Schedule:
    """Follow `prefix` where it can be followed, then let each actor run for as long as it can.

    With `strict`, what a turn is seen to do includes its row counts.
    """
    players, performance = scheduler.actors, Schedule([])
    tracks = [_Track() for _ in players]
    turns, last = performance.turns, -1
    options = _press_on(scheduler, tracks)
    while options:
        wish = prefix[len(turns)] if len(turns) < len(prefix) else last
        last = wish if wish in options else last if last in options else options[0]
        before, starts = len(scheduler.log), not players[last].acting
        _step(scheduler, tracks, last)
        chance, entries = scheduler.chance, scheduler.log[before:]
        traits = STARTS * starts | _traits(entries, players[last])
        following = _options(scheduler, tracks)
        performance.partial |= any(track.yields for track in tracks)
        if not following and not all(player.done for player in players):
            following, chance, traits = _press_on(scheduler, tracks), True, WRITES
        seen = (_signatures(entries, strict), following)
        turns.append(Turn(last, options, seen, traits, chance))
        options = following
    performance.partial |= scheduler.unseen.in_this_schedule
    performance.outdated = scheduler.steps_have_changed()
    return performance


def _options(scheduler: Scheduler, tracks: list[_Track]) -> tuple[int, ...]:
    return tuple(
        n for n, p in enumerate(scheduler.actors) if not tracks[n].yields and scheduler.enabled(p)
    )


def _step(scheduler: Scheduler, tracks: list[_Track], index: int) -> None:
    player, track, before = scheduler.actors[index], tracks[index], len(scheduler.log)
    scheduler.step(player)
    track.alone += 1
    for entry in scheduler.log[before:]:
        if entry.actor == player.name and entry.statement is not None and not entry.resumed:
            track.add(entry.statement)
    for number, each in enumerate(scheduler.actors):
        if not each.acting:
            tracks[number] = _Track()
        elif number != index and not tracks[index].loop:
            tracks[number].alone = 0


def _press_on(scheduler: Scheduler, tracks: list[_Track]) -> tuple[int, ...]:
    """Only spinners and waiters are left. Give them the floor in rotation, until there is a real
    choice again or the timeout is over."""
    deadline, rounds = time.monotonic() + scheduler.timeout, 0
    while not (options := _options(scheduler, tracks)) and not all(
        p.done for p in scheduler.actors
    ):
        spinners = [n for n, player in enumerate(scheduler.actors) if scheduler.enabled(player)]
        if not spinners:
            scheduler.wait_out()
            for number, player in enumerate(scheduler.actors):
                tracks[number] = tracks[number] if player.acting else _Track()
        elif time.monotonic() > deadline:
            suspects = [scheduler.actors[number] for number in spinners]
            scheduler.give_up(f"It repeated its statements for {scheduler.timeout:g} s", suspects)
        else:
            # Turns of changing length, so that two spinners cannot stay in step for ever.
            rounds += 1
            index = spinners[rounds % len(spinners)]
            for _ in range(tracks[index].loop + rounds % 7):
                if tracks[index].yields and scheduler.enabled(scheduler.actors[index]):
                    _step(scheduler, tracks, index)
    return options


def _traits(entries: list[Entry], player: SteppedActor) -> int:
    traits = ENDS * (not player.acting)
    for entry in entries:
        if entry.actor != player.name or entry.waits_for or entry.resumed:
            return WRITES
        if (statement := entry.statement) is not None:
            traits |= _effect(statement) | READS_CLOCK * statement.parsed.reads_clock
    return traits


def _effect(statement: Statement) -> int:
    shape, kind = statement.parsed.shape, statement.parsed.kind
    if statement.error:
        return WRITES
    if kind == "read" or (
        kind == "begin" and "immediate" not in shape and "exclusive" not in shape
    ):
        return 0
    return UNCOMMITTED if statement.left_open and kind in ("begin", "data") else WRITES


def _signatures(entries: list[Entry], strict: bool) -> frozenset[tuple[str, str, bool, int]]:
    """A set, since a woken waiter and its waker may be heard in either order."""
    return frozenset(
        (entry.actor, ran.parsed.shape, bool(entry.waits_for), ran.rows if strict else 0)
        for entry in entries
        if (ran := entry.statement) is not None
    )
