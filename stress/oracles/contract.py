"""For a store: the history of a trial must keep each invariant of the contract."""

from __future__ import annotations

from functools import partial

from ..findings.flaws import Flaw, Rank
from ..subjects.store.trial import ScenarioTrial
from .oracle import Oracle


class ContractOracle(Oracle[ScenarioTrial]):
    """The contract has already judged the history, at the end of each trial."""

    def flaws(self, trial: ScenarioTrial) -> list[Flaw]:
        return [
            Flaw(Rank.NONE, partial(trial.reason, name), frozenset([name]), invariant=name)
            for name in trial.violated
        ]
