"""With a check, or a race file's invariants: they must hold after every trial."""

from __future__ import annotations

import itertools
import re

from ..findings.flaws import Flaw, Rank
from ..subjects.calls.trial import CallsTrial
from .calls import CallsOracle, crash


class CheckOracle(CallsOracle):
    """The check has already been run, at the end of each trial."""

    def _flaw_in_outcome(self, trial: CallsTrial) -> Flaw | None:
        # These calls timed out only because the scheduler held another one. They count as never
        # made, but there is no way to tell that to a check which expects every call to succeed.
        gave_up = {
            actor for actor in trial.timed_out & trial.errors.keys() if not trial.wrote(actor)
        }
        if gave_up and not self._settings.check_allows_failures:
            return None
        unexpected = [
            actor
            for actor, error in trial.errors.items()
            if not self._is_expected(error, excused=trial.fault is not None)
        ]
        if unexpected:
            return crash(trial, unexpected)
        if (failure := trial.check_failure) is None:
            return None
        if self._settings.check_allows_failures:
            return Flaw(Rank.ROWS, lambda: failure, frozenset(failure.splitlines()))
        # The values in a failure's message differ from one schedule to the next.
        kind = re.match(r"The check (failed at \S+:\d+|raised \w+|\w+)", failure)
        return Flaw(Rank.ROWS, lambda: failure, frozenset([kind[0] if kind else failure]))

    def _is_expected(self, error: BaseException, excused: bool) -> bool:
        """A check that takes the results judges the errors. Otherwise an error is expected if the
        same comes of an order in which no function was interrupted, or a fault has `excused` it."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        if excused:
            return True
        code = self._subject.source.error_code
        return self._settings.check_takes_results or any(
            type(result) is type(error) and code(unwrapped(result)) == code(unwrapped(error))
            for trial in self._first
            if len(list(itertools.groupby(trial.order))) == len(trial.results)
            for result in trial.results.values()
        )


def unwrapped(error: BaseException) -> BaseException:
    """The driver's exception, which SQLAlchemy keeps inside its own."""
    return getattr(error, "orig", error)
