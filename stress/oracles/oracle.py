"""What decides whether a run of a race went wrong: the user's check, or the serial orders."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from ...models.user_code import summary
from ..findings.flaws import Flaw, Rank
from ..subjects.calls.result import RaceResult
from ..subjects.calls.runner import RaceRunner

_FAULTS = {"cut": "was cut off", "lose-reply": "lost the reply to a commit", "kill": "was killed"}


class Oracle(ABC):
    #: Whether a run that cannot be played again must have its ids moved from the start.
    moves_ids = False

    def __init__(self, runner: RaceRunner, first: Sequence[RaceResult]) -> None:
        """`first` has a run of each serial order."""
        self._runner, self._race, self._first = runner, runner.race, first

    @abstractmethod
    def _flaw_in_outcome(self, run: RaceResult) -> Flaw | None: ...

    def flaw(self, run: RaceResult) -> Flaw | None:
        if run.stuck:
            flaw: Flaw | None = never_ended(run)
        else:
            flaw = self._slip_under_a_fault(run) or self._flaw_in_outcome(run)
        if flaw is None or run.fault is None or run.struck is None:
            return flaw
        # A call that cannot take a fault usually fails under several, each time in other rows.
        harms = frozenset([f"a fault in {run.labels[run.struck]}"])
        fault, describe = f"{run.struck} {_FAULTS[run.fault.kind]}.", flaw.describe
        return replace(flaw, describe=lambda: f"{fault} {describe()}", harms=harms)

    def _slip_under_a_fault(self, run: RaceResult) -> Flaw | None:
        """A fault excuses most errors, but not a slip in the code that handles it."""
        slips = [a for a, error in run.errors.items() if run.fault and isinstance(error, NameError)]
        return crash(run, slips) if slips else None

    def look_again(self, run: RaceResult, slowly: bool = False) -> bool:
        """Learn more of what varies by itself, as it bears on this run. False if nothing can."""
        return False

    def only_varies(self, run: RaceResult) -> bool:
        """For a flaw that never came again: whether all that differs also varies by itself."""
        return False

    def generated(self) -> list[str]:
        return []

    def notes(self) -> list[str]:
        return []

    def need_for_a_check(self) -> str | None:
        """Why it proves nothing that no run had a flaw, if so."""
        return None


class CheckOracle(Oracle):
    """The check has already been run, at the end of each run."""

    def _flaw_in_outcome(self, run: RaceResult) -> Flaw | None:
        # Our delay made these give up, and a check cannot be told that they were never made.
        gave_up = {actor for actor in run.timed_out & run.errors.keys() if not run.wrote(actor)}
        if gave_up and not self._race.check_allows_failures:
            return None
        unexpected = [
            actor
            for actor, error in run.errors.items()
            if not self._is_expected(error, excused=run.fault is not None)
        ]
        if unexpected:
            return crash(run, unexpected)
        if (failure := run.check_failure) is None:
            return None
        if self._race.check_allows_failures:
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
        code = self._runner.source.error_code
        return self._race.check_takes_results or any(
            type(result) is type(error) and code(unwrapped(result)) == code(unwrapped(error))
            for run in self._first
            if len(list(itertools.groupby(run.order))) == len(run.results)
            for result in run.results.values()
        )


def never_ended(run: RaceResult) -> Flaw:
    text = "\n".join(f"{actor} never ended. {why}" for actor, why in run.hangs.items())
    return Flaw(Rank.CRASH, lambda: text, frozenset(["a call never ends"]))


def crash(run: RaceResult, actors: Sequence[str]) -> Flaw:
    text = f"{actors[0]} raised {summary(run.errors[actors[0]])}."
    return Flaw(Rank.CRASH, lambda: text, frozenset(kind_of_crash(run, actor) for actor in actors))


def kind_of_crash(run: RaceResult, actor: str) -> str:
    """Two crashes are of one kind if the same statement failed, or else the same error came."""
    for statement in reversed(run.statements(actor)):
        if statement.error is not None:
            code = statement.error.partition(":")[0]
            # Which statement of a deadlock is its victim depends only on the schedule.
            return "a deadlock" if run.cycle else f"{code} in {statement.parsed.shape[:80]}"
    return f"{type(run.results[actor]).__name__} from {run.labels[actor]}"


def unwrapped(error: BaseException) -> BaseException:
    """The driver's exception, which SQLAlchemy keeps inside its own."""
    return getattr(error, "orig", error)
