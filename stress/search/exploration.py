"""The loop that plays each schedule that the search asks for, and tells it what happened."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic

from .reordering import PlayedSchedules
from .runner import R
from .sampling import random_prefix
from .schedule import Prefix
from .tree import Diverged, ScheduleTree, Turn

NOT_INTERLEAVED = (
    "With no preemptions the actors only ran one after another, so no two were interleaved. Allow "
    "1 or more."
)
#: A store may act differently once, as when it fills a cache. The search then starts again.
_ATTEMPTS = 3
#: A search is given up for sampling once this many schedules, and a third of all, went astray.
_MOST_ASTRAY = 20
#: How long to listen for a poller after the first attempt has failed.
_BACKGROUND_SECONDS = 1.2


@dataclass
class Exploration(Generic[R]):
    """Iterate to get each schedule's result, and then read how far the search got."""

    #: Plays a prefix from the starting state. Its second argument is true until the search has had
    #: to start again, and allows shortcuts in making that state.
    play: Callable[[Prefix, bool], R]
    #: These four are the arguments of `ScheduleTree`.
    bound: int
    finish_within: int = 0
    reduce: bool = True
    alike: int = 0
    #: Whether to skip schedules that only reorder independent steps of one that was played. That
    #: needs actors that share nothing but the database.
    predict: bool = False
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

    def __iter__(self) -> Iterator[R]:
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

    def _played(self, prefix: Prefix, first_attempt: bool) -> R:
        result = self.play(prefix, first_attempt)
        result.number = self.played = self.played + 1
        self._actors = max(self._actors, 1 + max(result.order, default=0))
        self._steps = max(self._steps, len(result.order))
        return result

    def _search_until_it_repeats(self) -> Iterator[R]:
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

    def _search(self, first_attempt: bool) -> Generator[R, None, bool]:
        """False if the search must start again."""
        search, partial = (
            ScheduleTree(self.bound, self.finish_within, self.reduce, self.alike),
            False,
        )
        known = PlayedSchedules()
        while not self.cut and (prefix := search.next_prefix()) is not None:
            # A program that has once acted differently on one schedule cannot be predicted.
            if self.predict and first_attempt and (turns := known.predict(prefix)):
                search.learn(turns)
                continue
            for _ in range(_ATTEMPTS):
                yield (result := self._played(prefix, first_attempt))
                if result.schedule.outdated:
                    return False
                if not result.schedule.disturbed:
                    break
            search.learn(result.schedule.turns)
            if self.samples and search.astray > max(_MOST_ASTRAY, search.schedules / 3):
                search.missed += 1
                break
            partial |= result.schedule.partial
            if self.predict and not (result.schedule.partial or result.schedule.disturbed):
                known.add(result.schedule.turns)
            self.cut = search.schedules >= self.most and search.fewest_left <= self.bound
        self.exhausted = search.exhausted and not partial
        self.interleaved, self.missed = self.bound > 0 or search.fewest_left > 1, search.missed
        return True


def _step_text(turn: Turn) -> str:
    """For a turn as `play` makes it."""
    signatures: Any = turn.seen
    ran = " and ".join(
        f"`{shape[:80]}`" + " (waiting)" * waits for _, shape, waits, _ in signatures
    )
    return f"{ran or 'no statement'} with {len(turn.following)} able to go on"
