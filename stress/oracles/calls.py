"""What both oracles of functions and requests hold to be wrong: hangs, and slips under a fault."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from ...models.user_code import summary
from ..findings.flaws import Flaw, Rank
from ..subjects.calls.subject import CallsSubject
from ..subjects.calls.trial import CallsTrial
from .oracle import Oracle

_FAULTS = {"cut": "was cut off", "lose-reply": "lost the reply to a commit", "kill": "was killed"}
#: The columns of a SELECT, an UPDATE and RETURNING, and all that follows an INSERT's table.
_COLUMN_LISTS = re.compile(
    r"\b(select) .*?(?= from )|\b(set) .*?(?= where |$)|\b(returning) .*|\b(into [^ (]+).*"
)


class CallsOracle(Oracle[CallsTrial]):
    #: Whether a run that cannot be played again must have its ids moved from the start.
    moves_ids = False

    def __init__(self, subject: CallsSubject, first: Sequence[CallsTrial]) -> None:
        """`first` has a run of each serial order."""
        self._subject, self._settings, self._first = subject, subject.settings, first

    @abstractmethod
    def _flaw_in_outcome(self, trial: CallsTrial) -> Flaw | None: ...

    def flaws(self, trial: CallsTrial) -> list[Flaw]:
        trial.serial_orders = self._first
        if trial.stuck:
            flaw: Flaw | None = _never_ended(trial)
        else:
            flaw = self._slip_under_a_fault(trial) or self._flaw_in_outcome(trial)
        if flaw is None or trial.fault is None or trial.struck is None:
            return [flaw] if flaw else []
        # A call that cannot take a fault usually fails under several, each time in other rows.
        harms = frozenset([f"a fault in {trial.labels[trial.struck]}"])
        fault, describe = f"{trial.struck} {_FAULTS[trial.fault.kind]}.", flaw.describe
        return [replace(flaw, describe=lambda: f"{fault} {describe()}", harms=harms)]

    def _slip_under_a_fault(self, trial: CallsTrial) -> Flaw | None:
        """A fault excuses most errors, but not a slip in the code that handles it."""
        slips = [actor for actor, error in trial.errors.items() if isinstance(error, NameError)]
        return crash(trial, slips) if trial.fault and slips else None

    def generated(self) -> list[str]:
        return []

    def notes(self) -> list[str]:
        return []

    def need_for_a_check(self) -> str | None:
        """Why it proves nothing that no run had a flaw, if so."""
        return None


def _never_ended(trial: CallsTrial) -> Flaw:
    text = "\n".join(f"{actor} never ended. {why}" for actor, why in trial.hangs.items())
    return Flaw(Rank.CRASH, lambda: text, frozenset(["a call never ends"]))


def crash(trial: CallsTrial, actors: Sequence[str]) -> Flaw:
    text = f"{actors[0]} raised {summary(trial.errors[actors[0]])}."
    return Flaw(
        Rank.CRASH, lambda: text, frozenset(kind_of_crash(trial, actor) for actor in actors)
    )


def kind_of_crash(trial: CallsTrial, actor: str) -> str:
    """Two crashes are of one kind if the same statement failed, or else the same error came."""
    for statement in reversed(trial.statements(actor)):
        if statement.error is not None:
            code = statement.error.partition(":")[0]
            # An ORM lists every column. A finding must stay the same one when a column is added.
            sql = _COLUMN_LISTS.sub(r"\1\2\3\4 …", statement.parsed.shape)
            # Which statement of a deadlock is its victim depends only on the schedule.
            return "a deadlock" if trial.cycle else f"{code} in {sql[:80]}"
    kind = "a crash" if trial.is_of_a_service else type(trial.results[actor]).__name__
    return f"{kind} from {trial.labels[actor]}"
