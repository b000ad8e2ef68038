"""Where the lines of a load test's charts go. The template draws them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ..models.load import LoadStep
from .tables import workload
from .text import grouped_by

WIDTH, HEIGHT = 520, 270
LEFT, RIGHT, TOP, BOTTOM = 62, 504, 14, 224
_INSET = 22
_MOST_PANELS = 12
_MOST_POINTS = 64
_MOST_LABELS = 12
#: A logarithmic axis has no zero.
_LEAST_MS = 0.001


class Point(NamedTuple):
    x: float
    y: float
    #: The ends of the range that the repeats covered.
    low: float
    high: float
    label: str


class Chart(NamedTuple):
    title: str
    lines: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    #: Where the steps are in which the generator was the limit.
    limited: list[float]


class Panel(NamedTuple):
    """One workload on one database."""

    title: str
    conditions: str
    charts: list[Chart]


def panels(steps: Sequence[LoadStep]) -> list[Panel]:
    groups = grouped_by(steps, lambda step: (workload(step), step.database))
    return [_panel(group) for group in groups[:_MOST_PANELS]]


def _panel(steps: Sequence[LoadStep]) -> Panel:
    ascending = sorted(steps, key=lambda step: step.claimers)
    by_claimers = {n: list(group) for n, group in groupby(ascending, lambda step: step.claimers)}
    kept = dict(list(by_claimers.items())[:: math.ceil(len(by_claimers) / _MOST_POINTS)])
    repeats = "medians, with the range of the repeats" * (len(steps) > len(by_claimers))
    rates = {"operations": "per_second", "won": "won_per_second"}
    latencies = {"p99": "p99_ms", "p95": "p95_ms", "p50": "p50_ms"}
    charts = [
        _chart("Throughput, per second", kept, rates, logarithmic=False),
        _chart("Latency, ms (logarithmic)", kept, latencies, logarithmic=True),
    ]
    if all(step.in_store for step in steps):
        in_store = {name: f"in_store.{field}" for name, field in latencies.items()}
        charts.append(_chart("Of that in the store, ms", kept, in_store, logarithmic=True))
    return Panel(
        " on ".join(filter(None, (workload(steps[0]), steps[0].database))),
        "; ".join(filter(None, (steps[0].durability, repeats))),
        charts,
    )


def _chart(
    title: str,
    by_claimers: Mapping[int, Sequence[LoadStep]],
    fields: Mapping[str, str],
    logarithmic: bool,
) -> Chart:
    samples = {
        name: {n: list(map(attrgetter(field), steps)) for n, steps in by_claimers.items()}
        for name, field in fields.items()
    }
    values = [value for line in samples.values() for each in line.values() for value in each]
    ticks = _decades(values) if logarithmic else _round_steps(max(values))

    def scaled(value: float) -> float:
        return math.log(max(value, ticks[0])) if logarithmic else value

    def y(value: float) -> float:
        share = (scaled(value) - scaled(ticks[0])) / (scaled(ticks[-1]) - scaled(ticks[0]))
        return round(BOTTOM - share * (BOTTOM - TOP), 1)

    # Steps usually grow by a factor, such as 1, 4, 16, so this spaces them evenly.
    least, most = math.log(min(by_claimers) or 1), math.log(max(by_claimers) or 1)

    def x(claimers: int) -> float:
        share = (math.log(claimers or 1) - least) / (most - least) if most > least else 0.5
        return round(LEFT + _INSET + share * (RIGHT - LEFT - 2 * _INSET), 1)

    def point(name: str, claimers: int, each: Sequence[float]) -> Point:
        middle = statistics.median(each)
        label = f"{name}: {middle:,.2f} with {claimers}"
        return Point(x(claimers), y(middle), y(min(each)), y(max(each)), label)

    labels: list[tuple[float, str]] = []
    for claimers in by_claimers:
        if not labels or x(claimers) - labels[-1][0] >= (RIGHT - LEFT) / _MOST_LABELS:
            labels.append((x(claimers), f"{claimers:,}"))
    lines = {name: [point(name, *item) for item in line.items()] for name, line in samples.items()}
    limited = [x(n) for n, steps in by_claimers.items() if any(s.generator_limited for s in steps)]
    return Chart(title, lines, labels, [(y(tick), f"{tick:,.10g}") for tick in ticks], limited)


def _round_steps(top: float) -> list[float]:
    """From zero to at least `top`, in up to five steps of 1, 2 or 5 times a power of ten."""
    top = top or 1
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]


def _decades(values: Sequence[float]) -> list[float]:
    logs = [math.log10(max(value, _LEAST_MS)) for value in values if value > 0] or [0]
    low = math.floor(min(logs))
    return [10.0**power for power in range(low, max(math.ceil(max(logs)), low + 1) + 1)]
