"""Making the scenario of a failing trial as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable

from ....models.scenario import Scenario
from ....models.shrink import shrink
from .trial import ScenarioTrial


def smallest(
    failure: ScenarioTrial,
    fails: Callable[[ScenarioTrial], bool],
    attempt: Callable[[Scenario, ScenarioTrial], ScenarioTrial | None],
    tries: int = 40,
) -> ScenarioTrial:
    """`attempt` tries to make a smaller scenario fail in the way of the best failure so far."""
    # After one hang, nothing more is tried, since each try could cost a whole timeout.
    stuck = failure.stuck

    def still_fails(candidate: Scenario) -> bool:
        nonlocal failure, stuck
        trial = None if stuck else attempt(candidate, failure)
        stuck = stuck or (trial is not None and trial.stuck)
        if trial is None or not fails(trial):
            return False
        failure = trial
        return True

    shrink(failure.case.contract, failure.case.profile, failure.scenario, still_fails, tries)
    return failure
