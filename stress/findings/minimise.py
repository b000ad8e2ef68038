"""From a first failure to the one that is shown: shrunk, repeated, and traced to its source."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from ...models.contract import Contract
from ...models.profile import Profile
from ...models.scenario import Scenario
from ...models.shrink import shrink
from ..search.runner import R

RERUNS = 10


def smallest(
    failure: R,
    invariant: str,
    scenario: Scenario,
    attempt: Callable[[Scenario, R], R | None],
    contract: Contract,
    profile: Profile,
    tries: int,
) -> R:
    """`attempt` tries to make a smaller scenario fail in the way of the best failure so far."""
    # After one hang, nothing more is tried, since each try could cost a whole timeout.
    stuck = failure.stuck

    def fails(candidate: Scenario) -> bool:
        nonlocal failure, stuck
        again = None if stuck else attempt(candidate, failure)
        stuck = stuck or (again is not None and again.stuck)
        if again is None or invariant not in again.failures:
            return False
        failure = again
        return True

    shrink(contract, profile, scenario, fails, tries)
    return failure


def rerun(
    failure: R,
    invariant: str,
    again: Callable[[bool], R],
    times: int = RERUNS,
    deadline: float = math.inf,
) -> tuple[R, tuple[int, int] | None]:
    """The failure to show, and how many reruns failed again out of how many.

    `again` gets True, to collect source lines, until a rerun fails. That rerun is the one shown.
    """
    repeats, runs, last = 0, 0, failure
    while runs < times and not last.stuck and time.monotonic() < deadline:
        last, runs = again(not repeats), runs + 1
        if invariant in last.failures:
            failure, repeats = failure if repeats else last, repeats + 1
    return failure, (repeats, runs) if runs else None
