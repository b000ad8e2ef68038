"""A step's figures, from its operations."""

from __future__ import annotations

import math
import re
from collections import Counter

from ...models.history import Operation
from ...models.load import Latency, LoadStep, Slice
from .protocol import Plan

#: What the workload is about. Posting, joining, moving the clock and reading only serve these.
CONTENDING = frozenset({"claim", "persist", "append_once"})
MEASURED = CONTENDING | {"release"}
_SLICES = 5
_MOST_ERROR_KINDS = 20
_EXCEPTION = re.compile(r"(HTTP \d+|[A-Za-z_][\w.]{0,60}):")


class Figures:
    """Latencies are counted per microsecond, which is exact and does not grow with the run."""

    def __init__(self, window: tuple[int, int]) -> None:
        self.start, self.end = window
        self.contending = self.overlapped = 0
        self._slices: list[Counter[int]] = [Counter() for _ in range(_SLICES)]
        self._winners: Counter[int] = Counter()
        self._losers: Counter[int] = Counter()
        self._wins: Counter[str] = Counter()
        self._mix: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()

    def add(self, operation: Operation, start: int, nanoseconds: int) -> bool:
        """An operation belongs to the time in which it started. True if it counts for overlap."""
        if not self.start <= start < self.end:
            return False
        op, ok, error = operation.op, operation.ok, operation.error
        self._mix[op] += 1
        if error is not None:
            named = len(self._errors) < _MOST_ERROR_KINDS and _EXCEPTION.match(error.message)
            self._errors[named[1] if named else error.kind] += 1
        if op not in MEASURED:
            return False
        took = (nanoseconds + 500) // 1000
        self._slices[(start - self.start) * _SLICES // (self.end - self.start)][took] += 1
        if op not in CONTENDING:
            return False
        self.contending += 1
        if error is None:
            outcome = ok["outcome"] if type(ok) is dict else "lost" if ok is False else "claimed"
            if outcome == "claimed":
                self._winners[took] += 1
                self._wins[operation.actor] += 1
            elif outcome == "lost":
                self._losers[took] += 1
        return True

    def step(self, plan: Plan, claimers: int) -> LoadStep:
        seconds = max(self.end - self.start, 1) / 1e9
        overall = latency(sum(self._slices, Counter())) or Latency(0, 0.0, 0.0, 0.0, 0.0)
        won, squares = self._wins.total(), sum(wins**2 for wins in self._wins.values())
        slices = [latency(each) or Latency(0, 0.0, 0.0, 0.0, 0.0) for each in self._slices]
        return LoadStep(
            claimers=claimers,
            operations=overall.count,
            per_second=round(overall.count / seconds, 1),
            p50_ms=overall.p50_ms,
            p95_ms=overall.p95_ms,
            p99_ms=overall.p99_ms,
            max_ms=overall.max_ms,
            database=plan.database,
            workload=plan.workload,
            seconds=round(seconds, 3),
            rate=plan.rate,
            won=won,
            won_per_second=round(won / seconds, 1),
            winners=latency(self._winners),
            losers=latency(self._losers),
            mix=dict(self._mix),
            errors=dict(self._errors),
            overlap=round(self.overlapped / max(self.contending, 1), 4),
            fairness=round(won**2 / (max(claimers, len(self._wins)) * squares), 3) if won else None,
            concurrency="processes" if plan.isolated else "greenlets",
            slices=[
                Slice(round(each.count * _SLICES / seconds, 1), each.p50_ms, each.p99_ms)
                for each in slices
            ],
        )


def latency(microseconds: Counter[int]) -> Latency | None:
    """By nearest rank, so that each figure is a sample that occurred."""
    total = microseconds.total()
    if not total:
        return None
    ranks = [math.ceil(total * percent / 100) for percent in (50, 95, 99, 100)]
    found: list[float] = []
    seen = 0
    for value in sorted(microseconds):
        seen += microseconds[value]
        while len(found) < len(ranks) and seen >= ranks[len(found)]:
            found.append(value / 1000)
    return Latency(total, *found)
