"""The loop that plays each schedule that the search asks for, and tells it what happened."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from .reordering import PlayedSchedules
from .sampling import random_prefix
from .schedule import Prefix
from .tree import Diverged, ScheduleTree, Turn, preemptions
from .trial import T, Trial

NOT_INTERLEAVED = (
    "With no preemptions the actors only ran one after another, so no two were interleaved. Allow "
    "1 or more."
)
#: A store may act differently once, as when it fills a cache. The search then starts again.
_ATTEMPTS = 3
#: A search is given up for sampling once this many schedules, and a third of all, went astray.
_MOST_ASTRAY = 20
#: No schedule with fewer preemptions than this is skipped, in case the calls affect each other in a
#: way that no footprint shows. That is far likelier for calls in one process, through its memory.
_SKIPS_FROM, _SKIPS_IN_ONE_PROCESS = 1, 2
#: How long to listen for a poller after the first attempt has failed.
_BACKGROUND_SECONDS = 1.2


def _starts_in_the_same_order(trial: Trial, turns: Sequence[Turn]) -> bool:
    """A call may note the time as it starts."""
    played, asked = (
        [t.actor for t in each if t.starts_a_call] for each in (trial.schedule.turns, turns)
    )
    return played == asked


@dataclass
class Exploration(Generic[T]):
    """Iterate to get each schedule's result, and then read how far the search got."""

    #: Plays a prefix from the starting state. Its second argument is true until the search has had
    #: to start again, and allows shortcuts in making that state.
    play: Callable[[Prefix, bool], T]
    #: These three are the arguments of `ScheduleTree`.
    bound: int
    finish_within: int = 0
    alike: int = 0
    #: Whether to skip schedules that only reorder commuting steps of another.
    reduce: bool = True
    #: Whether the calls share a process. If a schedule of theirs then goes otherwise than the
    #: footprints say that it must, nothing is skipped.
    shares_memory: bool = True
    #: Whether a trial also stands for this other order of its steps, in which the calls start and
    #: return at other moments.
    holds_in_order: Callable[[T, Sequence[Turn]], bool] = _starts_in_the_same_order
    #: Whether an actor has yet to send its first statement. Libraries send more then, to learn
    #: about the server, so the search's first restart is not held against the program.
    starts_cold: bool = False
    #: The search stops after this many schedules, whatever the bound.
    most: float = math.inf
    #: If the program does not repeat itself, play this many random schedules, drawn from `seed`.
    #: With none, it is `erratic` instead.
    samples: int = 0
    seed: int = 0
    #: `Scheduler.await_background`.
    await_background: Callable[[float], None] = lambda seconds: None
    played: int = 0
    exhausted: bool = False
    #: Whether the search stopped at `most`.
    cut: bool = False
    #: Whether every schedule with one preemption was tried. Without those, nothing has raced.
    interleaved: bool = False
    #: Choices that could not be played, because the database or the machine decided otherwise.
    missed: int = 0
    #: Why the search says nothing about the schedules that were not played.
    erratic: str | None = None
    #: A sentence for the result, if random schedules were played.
    sampled: str | None = None
    _actors: int = 0
    _steps: int = 0

    def __iter__(self) -> Iterator[T]:
        yield from self._search_until_it_repeats()
        if self.samples and self.bound and (self.erratic or self.missed):
            self.erratic, self.exhausted, self.missed = None, False, 0
            self.sampled = (
                f"It does not act the same each time on one schedule, so {self.samples:,} "
                f"schedules were sampled at random, with seed {self.seed}. Others may fail."
            )
            chance = random.Random(self.seed)
            for _ in range(self.samples):
                prefix = random_prefix(chance, self._actors, self._steps, self.bound)
                yield self._played(prefix, False)
            self.interleaved = True

    def _played(self, prefix: Prefix, first_attempt: bool) -> T:
        result = self.play(prefix, first_attempt)
        result.number = self.played = self.played + 1
        self._actors = max(self._actors, 1 + max(result.order, default=0))
        self._steps = max(self._steps, len(result.order))
        return result

    def _search_until_it_repeats(self) -> Iterator[T]:
        attempt = 0
        while attempt < _ATTEMPTS:
            # Cleared now, since the caller may stop iterating before this attempt ends.
            self.erratic = None
            try:
                if (yield from self._search(attempt == 0)):
                    return
            except Diverged as difference:
                if self.starts_cold:
                    self.starts_cold = False
                    continue
                attempt += 1
                self.erratic = (
                    f"It acts differently on one schedule, so the search cannot be trusted: step "
                    f"{difference.step} was once {_step_text(difference.expected)}, and then "
                    f"{_step_text(difference.got)}. Look for randomness, timers or caches."
                )
                if attempt == 1:
                    self.await_background(_BACKGROUND_SECONDS)

    def _search(self, first_attempt: bool) -> Generator[T, None, bool]:
        """False if the search must start again."""
        fewest = _SKIPS_IN_ONE_PROCESS if self.shares_memory else _SKIPS_FROM
        skips_from = fewest if self.reduce else math.inf
        search = ScheduleTree(self.bound, self.finish_within, skips_from, self.alike * self.reduce)
        known, partial = PlayedSchedules[T](), False
        while not self.cut and (prefix := search.next_prefix()) is not None:
            # A program that has once acted differently on one schedule cannot be predicted.
            alike = known.predict(prefix) if self.reduce and first_attempt else ()
            predicted = next((each[1] for each in alike if self.holds_in_order(*each)), None)
            if predicted and preemptions(predicted) >= skips_from:
                search.learn(predicted)
                continue
            for _ in range(_ATTEMPTS):
                yield (result := self._played(prefix, first_attempt))
                if result.schedule.outdated:
                    return False
                if not result.schedule.disturbed:
                    break
            surprised = predicted and _outcomes(predicted) != _outcomes(result.schedule.turns)
            if self.reduce and self.shares_memory and (surprised or result.schedule.met_in_memory):
                self.reduce, search.skips_from = False, math.inf
                if result.preemptions >= skips_from:
                    return False
            search.learn(result.schedule.turns)
            if self.samples and search.astray > max(_MOST_ASTRAY, search.schedules / 3):
                search.missed += 1
                break
            partial |= result.schedule.partial
            if not (predicted or result.schedule.partial or result.schedule.disturbed):
                known.add(result.schedule.turns, result)
            self.cut = search.schedules >= self.most and search.fewest_left <= self.bound
        self.exhausted = search.exhausted and not partial
        self.interleaved, self.missed = self.bound > 0 or search.fewest_left > 1, search.missed
        return True


def _outcomes(turns: list[Turn]) -> list[Hashable]:
    return [(turn.actor, turn.outcome) for turn in turns]


def _step_text(turn: Turn) -> str:
    """For a turn as `play` makes it."""
    signatures: Any = turn.seen
    ran = " and ".join(
        f"`{shape[:80]}`" + " (waiting)" * waits for _, shape, waits, _ in signatures
    )
    return f"{ran or 'no statement'} with {len(turn.following)} able to go on"
