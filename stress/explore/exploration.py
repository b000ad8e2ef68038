"""The search and the stage together: every schedule of one set of scripts."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...models.result import Step
from ...targets.postgres import wire
from ...targets.stepping.scheduler import Entry
from .schedule import Schedule
from .search import Diverged, Search, preemptions

T = TypeVar("T")

NOT_INTERLEAVED = (
    "With no preemptions the actors only ran one after another, so no two were interleaved. Allow "
    "1 or more."
)
#: A store may act differently once, as when it fills a cache. The search then starts again.
_ATTEMPTS = 3


@dataclass
class Exploration(Generic[T]):
    """Iterate to play the schedules, and then read how far that got."""

    #: Plays a prefix from the starting state. Its second argument is true on the first attempt,
    #: which may take shortcuts in reaching that state and must then be `strict`.
    perform: Callable[[Sequence[int], bool], tuple[Schedule, T]]
    bound: int
    small: int = 0
    reduce: bool = True
    alike: int = 0
    #: It stops after this many schedules, whatever the bound.
    most: float = math.inf
    #: The preemptions of the schedule that was played last.
    depth: int = 0
    exhausted: bool = False
    #: Whether it stopped at `most`.
    cut: bool = False
    #: Whether every schedule with one preemption was tried. Without those, nothing has raced.
    interleaved: bool = False
    #: Choices that chance kept it from.
    missed: int = 0
    #: Why the search says nothing about the schedules that were not played.
    erratic: str | None = None

    def __iter__(self) -> Iterator[tuple[Schedule, T]]:
        attempt = 0
        while attempt < _ATTEMPTS:
            # Or a caller that stops early would be told of an attempt that this one replaces.
            self.erratic = None
            try:
                if (yield from self._search(attempt == 0)):
                    return
            except Diverged as difference:
                attempt += 1
                self.erratic = (
                    f"It acts differently on one schedule, so the search cannot be trusted: step "
                    f"{difference.step} was once {_told(difference.expected)}, and then "
                    f"{_told(difference.got)}. Look for randomness, timers or caches."
                )

    def _search(self, first_attempt: bool) -> Generator[tuple[Schedule, T], None, bool]:
        """False if it must start again."""
        search, partial = Search(self.bound, self.small, self.reduce, self.alike), False
        while not self.cut and (prefix := search.next_prefix()) is not None:
            performance, outcome = self.perform(prefix, first_attempt)
            self.depth = preemptions(performance.turns)
            yield performance, outcome
            if performance.outdated:
                return False
            search.learn(performance.turns)
            partial |= performance.partial
            self.cut = search.schedules >= self.most and search.fewest_left <= self.bound
        self.exhausted = search.exhausted and not partial
        self.interleaved, self.missed = self.bound > 0 or search.fewest_left > 1, search.missed
        return True


def _told(seen: Any) -> str:
    signatures, following = seen
    ran = " and ".join(
        f"`{shape[:80]}`" + " (waiting)" * waits for _, shape, waits, _ in signatures
    )
    return f"{ran or 'no statement'} with {len(following)} able to go on"


def steps_of(
    log: Sequence[Entry],
    operation: Callable[[Entry], str],
    returned: Callable[[Entry], str],
    plain: Callable[[str], str] = str,
) -> list[Step]:
    """A stage's log as a finding's lanes. `plain` rewrites SQL and values for the reader."""
    steps = []
    for entry in log:
        step = Step(
            entry.actor, operation(entry), waits_for=list(entry.waits_for), source=entry.source
        )
        if (statement := entry.statement) is not None:
            values = statement.values
            if entry.resumed:
                step.sql = "(goes on)"
            else:
                step.sql = plain(statement.sql.strip()[:2000].encode(errors="replace").decode())
                shown = wire.parameters(values) if isinstance(values, bytes) else values
                step.parameters = [plain(value) for value in shown[:24]]
            rows = statement.rows if statement.fetched is None else statement.fetched
            if not entry.waits_for and statement.error is not None:
                step.result = plain(f"error {statement.error}")
            elif not entry.waits_for and rows >= 0:
                step.result = f"{rows} row{'s' * (rows != 1)}"
        step.result = entry.note or step.result
        step.returned = returned(entry) if entry.returned else ""
        steps.append(step)
    return steps
