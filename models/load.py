"""What one step of a load test measured: one number of claimers, on one database."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import Literal

import msgspec


class Latency(msgspec.Struct, frozen=True):
    """Order statistics of the exact samples."""

    count: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float


def latency(microseconds: Counter[int]) -> Latency:
    """By nearest rank, so that each figure is a sample that occurred. All 0 if there is none."""
    total, values = microseconds.total(), sorted(microseconds) or [0]
    up_to = list(accumulate(microseconds[value] for value in values))
    ranks = (math.ceil(total * percent / 100) for percent in (50, 95, 99, 100))
    return Latency(total, *(values[bisect_left(up_to, rank)] / 1000 for rank in ranks))


class Slice(msgspec.Struct, frozen=True):
    """An equal share of a step's time. Their spread is the noise within the step."""

    per_second: float
    p50_ms: float
    p99_ms: float


class LockWaits(msgspec.Struct, frozen=True):
    """The server's sessions that were waiting for a lock, sampled during the step."""

    samples: int
    mean: float
    most: int


class LoadStep(msgspec.Struct, kw_only=True):
    """Figures leave out the warm-up; the verdict does not."""

    claimers: int
    operations: int
    per_second: float
    p50_ms: float
    p99_ms: float
    p95_ms: float = 0.0
    max_ms: float = 0.0
    database: str = ""
    workload: str = "herd"
    #: Which run of this step it is, from 1.
    repeat: int = 1
    seconds: float = 0.0
    #: The arrivals a second that were asked for; latency then counts from the intended start.
    rate: float | None = None
    #: Calls that won: claims that got the message, or writes that stored something.
    won: int = 0
    won_per_second: float = 0.0
    winners: Latency | None = None
    losers: Latency | None = None
    #: The two parts of the latency, from a sample of the calls: the store's own time, and the time
    #: in which a reply lay unread while the worker ran other claimers.
    in_store: Latency | None = None
    in_generator: Latency | None = None
    #: How often each operation was called.
    mix: dict[str, int] = {}
    errors: dict[str, int] = {}
    #: The share, 0 to 1, of contending calls in flight with another on the same key.
    overlap: float = 0.0
    #: Jain's index of wins per claimer: 1 if even, 1/claimers if one took all. None with no wins.
    fairness: float | None = None
    lock_waits: LockWaits | None = None
    workers: int = 1
    #: How the users ran side by side: `greenlets` or `processes`.
    concurrency: str = ""
    #: The largest share of one core, 0 to 1, that a worker process used or waited for.
    generator_cpu: float = 0.0
    #: Whether the figures show the generator's limit, and not the store's.
    generator_limited: bool = False
    #: Such as `fsync=on, synchronous_commit=on`.
    durability: str = ""
    #: The workload's own figures, by name.
    figures: dict[str, float] = {}
    slices: list[Slice] = []
    warnings: list[str] = []
    #: The path of its history, if that was kept.
    history: str | None = None


class Change(msgspec.Struct, kw_only=True):
    """One figure of one step, in two load tests."""

    database: str
    workload: str
    claimers: int
    figure: str
    old: float
    new: float
    #: The factor by which it may differ: the tolerance or the noise, whichever is more.
    allowed: float
    #: `unclear` is a large loss that the noise is large enough to explain.
    status: Literal["same", "slower", "faster", "unclear"] = "same"
