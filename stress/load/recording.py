"""What a step leaves behind: each worker's records on disk, and how its clock related to ours."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from .protocol import Problem, Record


@dataclass
class Clock:
    """Bounds on what must be added to a worker's time to get the master's.

    The worker reads its clock between the master's question and the arrival of the answer, which
    bounds the offset at that moment. Between two such moments the offset is taken to lie within
    the bounds of both, which holds for any constant skew, any difference in speed, and a jump.
    """

    moments: list[int] = field(default_factory=list)
    bounds: list[tuple[int, int]] = field(default_factory=list)
    tightest: tuple[int, int] | None = None

    def note(self, asked: int, theirs: int, answered: int) -> None:
        self.moments.append(theirs)
        self.bounds.append((asked - theirs, answered - theirs))
        if self.tightest is None or answered - asked < self.tightest[1] - self.tightest[0]:
            self.tightest = self.bounds[-1]

    def offset(self, moment: int) -> tuple[int, int, int]:
        """The least, the likeliest and the most that it was then."""
        assert self.tightest is not None
        after = bisect_right(self.moments, moment)
        near = self.bounds[max(after - 1, 0) : after + 1]
        least, most = min(near[0][0], near[-1][0]), max(near[0][1], near[-1][1])
        return least, min(max(sum(self.tightest) // 2, least), most), most


@dataclass
class WorkerLog:
    """One worker's records."""

    path: Path
    #: None if the worker was forked from the master, and so reads the very same clock.
    clock: Clock | None
    #: How many records the worker says it made; None if it never closed the step.
    made: int | None = None
    #: The share of the measured time in which it ran or wanted to.
    busy: float = 0.0

    def batches(self) -> Iterator[list[Record]]:
        """A damaged batch is left out, which shows when the records are counted."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, msgspec.ValidationError):
                    # msgspec's own parser refuses lone surrogates, which an error's text may hold.
                    yield msgspec.convert(json.loads(line), list[Record])


@dataclass
class Recording:
    logs: list[WorkerLog]
    #: The measured time, on the master's clock.
    window: tuple[int, int] = (0, 0)
    #: As last reported; it sizes the shards.
    records: int = 0
    #: The most users that there were at once.
    users: int = 0
    problem: Problem | None = None
    #: An operation never ended, so the workers are unfit for another step.
    stuck: bool = False
