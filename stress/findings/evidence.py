"""The evidence for one finding: a trial with a flaw, and the reruns of that trial."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic

from ...models.result import Finding
from ..oracles.oracle import Oracle
from ..search.strategy import Strategy
from ..search.trial import T
from .flaws import Flaw


@dataclass
class Evidence(Generic[T]):
    oracle: Oracle[T]
    strategy: Strategy[T]
    flaw: Flaw
    #: The trial that is shown.
    trial: T
    reruns: list[T] = field(default_factory=list)
    #: How many reruns had the flaw again, and how many there were.
    repeated: tuple[int, int] | None = None
    is_draft: bool = True

    def __post_init__(self) -> None:
        self._where = self.strategy.where(self.trial)

    def flaw_in(self, trial: T) -> Flaw | None:
        """The flaw of another trial that counts as a repetition of this one."""
        return next(filter(self.flaw.is_like, self.oracle.flaws(trial)), None)

    @contextmanager
    def simplified(self) -> Iterator[Evidence[T]]:
        """The same flaw in the simplest trial that has it. Rerun it inside the `with` block."""
        simplest = self.strategy.simplified(self.trial, lambda trial: bool(self.flaw_in(trial)))
        with simplest as (strategy, trial):
            flaw = self.flaw if trial is self.trial else self.flaw_in(trial) or self.flaw
            yield Evidence(self.oracle, strategy, flaw, trial)

    def rerun(self, must_repeat: bool = False, deadline: float = math.inf) -> None:
        """Reruns collect source lines until one has the flaw again. Unless it `must_repeat` to
        count, they only inform the reader, which is not worth another timeout after a hang."""
        usual = self.strategy.reruns
        most = max(usual, self.strategy.most_reruns) if must_repeat else usual
        last, has_repeated = self.trial, False
        while len(self.reruns) < (usual if has_repeated else most):
            if last.stuck and not must_repeat:
                break
            self.reruns.append(last := self.strategy.again(self.trial, not has_repeated))
            has_repeated = has_repeated or self.flaw_in(last) is not None
            if time.monotonic() > deadline and (has_repeated or len(self.reruns) >= usual):
                break

    def repeats(self) -> list[tuple[Flaw, T]]:
        """The reruns that have the flaw, going by all that the oracle has learnt by now."""
        return [(flaw, each) for each in self.reruns if (flaw := self.flaw_in(each))]

    def conclude(self) -> None:
        """Count the repeats, and show the first with the same harms, since it has source lines."""
        repeats, self.is_draft = self.repeats(), False
        if self.reruns and self.strategy.reruns > 1:
            self.repeated = len(repeats), len(self.reruns)
        alike = (each for each in repeats if each[0].harms == self.flaw.harms)
        self.flaw, self.trial = next(alike, (self.flaw, self.trial))

    def finding(self, database: str) -> Finding:
        finding = self.trial.finding(self.flaw, self._where)
        finding.database, finding.repeated, finding.draft = database, self.repeated, self.is_draft
        return finding
