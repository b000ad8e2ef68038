"""The steps of a finding that a reader should see first."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...models.result import Step
from .accesses import calls_in
from .tables import is_bookkeeping


def key_steps(steps: Sequence[Step], cause: str, harmed: Sequence[str]) -> list[int]:
    """Their numbers, the most telling first. `harmed` are tables, the most important first."""
    numbered, calls = list(enumerate(steps, 1)), calls_in(steps)
    marked = [number for number, step in numbered if step.mark]
    # A step with a result and no statement is a fault that was injected.
    failed = [
        n for n, it in numbered if it.result.startswith("error") or (it.result and not it.sql)
    ]
    waits = [number for number, step in numbered if step.waits_for or step.sql == "(goes on)"]
    # The failed statement was shown when it began to wait.
    failed += [n for n in waits if any(steps[f - 1].sql == "(goes on)" for f in failed)]
    ends = [number for number, step in numbered if step.returned]

    def first_writes(table: str) -> list[int]:
        writes = ([it.number for it in call.writes() if table in it.tables] for call in calls)
        return [number for each in writes for number in each[:1]]

    # Where the other call does the same as a marked step, that shows the race best.
    accesses = [each for call in calls for each in call.accesses]
    twins = [
        each.number
        for it in reversed(accesses)
        if it.step.mark
        for each in accesses
        if (each.verb, each.tables, each.step.source) == (it.verb, it.tables, it.step.source)
        and each.step.actor != it.step.actor
    ]
    worst, *others = [*map(first_writes, harmed)] or [[]]
    cited = map(int, re.findall(r"\bstep (\d+)", cause))
    rest = [number for each in others for number in each]
    rest += [it.number for it in accesses if it.verb and not any(map(is_bookkeeping, it.tables))]
    return list(dict.fromkeys([*marked, *cited, *failed, *ends, *worst, *twins, *waits, *rest]))
