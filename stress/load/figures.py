"""A step's figures, from its operations."""

from __future__ import annotations

import re
from collections import Counter

from ...models.history import Operation
from ...models.load import LoadStep, Slice, latency
from ...models.workload import Workload
from .protocol import Plan

_SLICES = 5
_MOST_ERROR_KINDS = 20
_EXCEPTION = re.compile(r"(HTTP \d+|[A-Za-z_][\w.]{0,60}):")


class Figures:
    """Latencies are counted per microsecond, which is exact and does not grow with the run."""

    def __init__(self, workload: Workload, window: tuple[int, int]) -> None:
        self.workload, self._measured = workload, workload.contending | workload.also_measured
        self.start, self.end = window
        self.contending = self.overlapped = 0
        self._slices: list[Counter[int]] = [Counter() for _ in range(_SLICES)]
        self._winners: Counter[int] = Counter()
        self._losers: Counter[int] = Counter()
        self._in_store: Counter[int] = Counter()
        self._in_generator: Counter[int] = Counter()
        self._wins: Counter[str] = Counter()
        self._mix: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()

    def add(
        self, operation: Operation, start: int, lasted: int, late: int, waited: int | None
    ) -> bool:
        """An operation belongs to the time in which it started. True if it counts for overlap."""
        if not self.start <= start < self.end:
            return False
        op, error = operation.op, operation.error
        self._mix[op] += 1
        if error is not None:
            named = len(self._errors) < _MOST_ERROR_KINDS and _EXCEPTION.match(error.message)
            self._errors[named[1] if named else error.kind] += 1
        if op not in self._measured:
            return False
        took = (lasted + late + 500) // 1000
        if waited is not None:
            self._in_store[(lasted - waited + 500) // 1000] += 1
            self._in_generator[(waited + 500) // 1000] += 1
        self._slices[(start - self.start) * _SLICES // (self.end - self.start)][took] += 1
        if op not in self.workload.contending:
            return False
        self.contending += 1
        if error is None and (won := self.workload.won(operation)) is not None:
            (self._winners if won else self._losers)[took] += 1
            self._wins[operation.actor] += won
        return True

    def step(self, plan: Plan) -> LoadStep:
        seconds = max(self.end - self.start, 1) / 1e9
        won, squares = self._wins.total(), sum(wins**2 for wins in self._wins.values())
        overall = latency(sum(self._slices, Counter()))
        return LoadStep(
            claimers=plan.claimers,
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
            winners=latency(self._winners) if self._winners else None,
            losers=latency(self._losers) if self._losers else None,
            in_store=latency(self._in_store) if self._in_store else None,
            in_generator=latency(self._in_generator) if self._in_generator else None,
            mix=dict(self._mix),
            errors=dict(self._errors),
            overlap=round(self.overlapped / max(self.contending, 1), 4),
            fairness=round(won**2 / (plan.claimers * squares), 3) if won else None,
            concurrency="processes" if plan.isolated else "greenlets",
            figures=self.workload.figures(),
            slices=[
                Slice(round(each.count * _SLICES / seconds, 1), each.p50_ms, each.p99_ms)
                for each in map(latency, self._slices)
            ],
        )
