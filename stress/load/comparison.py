"""Whether one load test is slower than another by more than the noise explains."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median, variance

from ...models.load import Change, LoadStep

#: For each figure, how many times the tolerance it may move, and by how much it always may.
#: A tail moves more than a median does, and short latencies move with the scheduler.
_FIGURES = {"per_second": (1, 0.0), "p50_ms": (2, 0.25), "p99_ms": (4, 2.0)}
#: With one run a side, only the noise within a run can be seen, which is the smaller part.
TOLERANCE, TOLERANCE_WITHOUT_REPEATS = 0.10, 0.25
#: Student's t, one-sided at 99 %, by degrees of freedom.
_T = {2: 6.96, 3: 4.54, 4: 3.75, 5: 3.36, 6: 3.14, 8: 2.90, 12: 2.68, 20: 2.53}
_FLOOR = 1e-3

Key = tuple[str, str, int, float | None]


def grouped(steps: Sequence[LoadStep]) -> dict[Key, list[LoadStep]]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.database, step.workload, step.claimers, step.rate].append(step)
    return dict(groups)


def changes(
    old: Sequence[LoadStep], new: Sequence[LoadStep], tolerance: float | None = None
) -> list[Change]:
    """Between the repeats of one step. Noise scales with the figure, so this works in logs."""
    if tolerance is None:
        tolerance = TOLERANCE if min(len(old), len(new)) > 1 else TOLERANCE_WITHOUT_REPEATS
    found = []
    for figure, (times, slack) in _FIGURES.items():
        before, after = (median(getattr(step, figure) for step in side) for side in (old, new))
        worse = _log(after) - _log(before)
        tolerated = math.log1p(tolerance * times)
        if figure == "per_second":
            worse, tolerated = -worse, -math.log1p(-tolerance)
        noise = _noise([_samples(side, figure) for side in (old, new)])
        change = Change(
            database=new[0].database,
            workload=new[0].workload,
            claimers=new[0].claimers,
            figure=figure,
            old=before,
            new=after,
            allowed=round(math.exp(min(max(tolerated, noise), 10)), 3),
        )
        if abs(after - before) > slack and abs(worse) > max(tolerated, noise):
            change.status = "slower" if worse > 0 else "faster"
        elif figure == "per_second" and worse > max(tolerated, math.log(2)):
            change.status = "unclear"
        found.append(change)
    return found


def _samples(steps: Sequence[LoadStep], figure: str) -> list[float]:
    parts = steps if len(steps) > 1 else [each for each in steps[0].slices if each.per_second]
    return [_log(getattr(part, figure)) for part in parts]


def _noise(sides: Sequence[list[float]]) -> float:
    """The difference that chance alone exceeds once in a hundred times."""
    known = [side for side in sides if len(side) > 1]
    if not known:
        return 0.0
    freedom = max(sum(len(side) - 1 for side in known), min(_T))
    error = math.sqrt(2 * fmean(variance(side) / len(side) for side in known))
    return _T[max(degrees for degrees in _T if degrees <= freedom)] * error


def _log(value: float) -> float:
    return math.log(max(value, _FLOOR))
