"""The run loop. Each trial that a strategy yields is judged, and a new flaw becomes a finding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic

from ..findings.evidence import Evidence
from ..findings.flaws import Flaw
from ..oracles.oracle import Oracle
from .strategy import Strategy
from .trial import T


class Stuck(Exception):
    """A call never ended. That has been reported, and each further trial could cost a timeout."""


@dataclass
class RunLoop(Generic[T]):
    """It remembers what it has found from one strategy to the next, and reports each flaw once."""

    oracle: Oracle[T]
    #: Given new evidence and the flaws found so far, it reruns the trial and says if it counts.
    #: None if one trial proves a flaw, as a history that breaks a contract does.
    confirm: Callable[[Evidence[T], list[Flaw]], bool] | None = None
    #: `Stuck` is raised once so many trials have had a call that never ended.
    most_hangs: int = 1
    #: Gets each trial of a strategy, but none that only serves to shrink or repeat a finding.
    on_trial: Callable[[T], None] = lambda trial: None
    #: A flaw that is proved comes first as a draft, which survives if the run is cut short.
    on_finding: Callable[[Evidence[T]], None] = lambda evidence: None
    found: list[Evidence[T]] = field(default_factory=list)
    #: By invariant, drafts whose trials depended on timing. Each is shown only if its strategy
    #: ends without a trial that has the same flaw and can be repeated.
    postponed: dict[str, Evidence[T]] = field(default_factory=dict)
    trials_since_a_finding: int = 0
    _hangs: int = 0

    def run(self, strategy: Strategy[T]) -> int:
        """Follow the strategy to its end. Returns how many trials it had."""
        return sum(1 for _ in self.follow(strategy))

    def follow(self, strategy: Strategy[T]) -> Iterator[tuple[T, bool]]:
        """Yields each trial once it has been dealt with, and whether it had any flaw."""
        failures = 0
        for trial in strategy:
            self.on_trial(trial)
            self.trials_since_a_finding += 1
            flaws = self.oracle.flaws(trial)
            for flaw in flaws:
                if flaw.adds_to(each.flaw for each in self.found):
                    self._take_up(Evidence(self.oracle, strategy, flaw, trial))
            failures += bool(flaws)
            self._hangs += trial.stuck
            if self._hangs >= self.most_hangs:
                break
            yield trial, bool(flaws)
            if failures >= strategy.enough_failures:
                break
        for invariant in list(self.postponed):
            self._settle(self.postponed.pop(invariant))
        if self._hangs >= self.most_hangs:
            raise Stuck

    def _take_up(self, draft: Evidence[T]) -> None:
        if self.confirm is None:
            self.on_finding(draft)
            if draft.trial.by_chance:
                self.postponed[draft.flaw.invariant] = draft
                return
            self.postponed.pop(draft.flaw.invariant, None)
        self._settle(draft)

    def _settle(self, draft: Evidence[T]) -> None:
        with draft.simplified() as evidence:
            if self.confirm is None or evidence.trial.stuck:
                evidence.rerun()
            elif not self.confirm(evidence, [each.flaw for each in self.found]):
                return
        evidence.conclude()
        self.found.append(evidence)
        self.trials_since_a_finding = 0
        self.on_finding(evidence)
