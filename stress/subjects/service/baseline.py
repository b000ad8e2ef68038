"""Making each call with nobody to race, to see that racing it will mean something."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from contextlib import suppress

from ....models.errors import UsageError
from ...oracles.serial.answers import Answer
from ..calls.subject import StartAgain
from ..calls.trial import CallsTrial, brief
from ..calls.verdicts import Inconclusive
from .race_file import Call
from .subject import ServiceSubject


class Baseline:
    def __init__(self, subject: ServiceSubject) -> None:
        self._subject = subject
        #: Each call's first trial, by its name.
        self.first: dict[str, CallsTrial] = {}

    def try_out(self, calls: Collection[Call]) -> None:
        subject = self._subject
        for call in calls:
            self._run_first(call)
        while True:
            with suppress(StartAgain):
                subject.background.listen_after_each_call()
                if any(map(self._sent_no_sql, calls)):
                    subject.background.listen_before_a_pass()
                subject.background.sort_out()
                break
        for call in calls:
            if call.label in subject.background.delays or self._sent_no_sql(call):
                self._run_first(call)
            self._refuse_no_sql(call)
            self.refuse_memory(call)

    def _run_first(self, call: Call) -> None:
        trial, log = self._alone(call), self._subject.application.end_of_log
        self.first[call.name] = trial
        if trial.stuck:
            raise Inconclusive(
                f"{call.label} never ended, even with nobody to race. If it is just slow, raise "
                f"--timeout.{log()}"
            )
        if trial.errors:
            raise UsageError(
                f"{call.label} fails even with nobody to race: {trial.results['a']}.{log()}"
            )

    def _sent_no_sql(self, call: Call) -> bool:
        return self._subject.steps and not self.first[call.name].statements()

    def _refuse_no_sql(self, call: Call) -> None:
        trial, log = self.first[call.name], self._subject.application.end_of_log
        result = trial.results["a"]
        if self._sent_no_sql(call):
            who = "The command" if call.run else "The service"
            problem = f"{call.label} gave {brief(result)}, and sent no SQL to the scratch database."
            remedy = f"{who} must use the database in $DATABASE_URL."
            if call.name not in self._subject.answers.succeeded:
                remedy = "Correct the call, or log in first with a [[before]]."
            raise UsageError(f"{problem} {remedy}{log()}")

    def refuse_memory(self, call: Call) -> None:
        """From the same rows, a call must go as it did the first time."""
        first = self.first[call.name]
        # It gets a second try, in case background work was put down to it in the first.
        for _ in range(2):
            if self._gist(first) == self._gist(again := self._alone(call)):
                return
        remedy = "Turn off its cache or rate limit, or set restart = true in the file."
        if call.run or self._subject.file.restart:
            remedy = "Have it keep that state in the database."
        raise Inconclusive(
            f"The application keeps state outside the database, as in memory. From the same "
            f"rows, {call.label} first gave {self._text(first)}, and later {self._text(again)}. "
            f"{remedy}{self._subject.application.end_of_log()}"
        )

    def wrote(self, trial: CallsTrial) -> bool:
        """Going by its statements, or if none were seen, by the tables."""
        if not trial.statements():
            return bool(trial.changes)
        background = self._subject.scheduler.unseen.background
        return any(
            each.rows != 0 and (each.parsed.shape not in background or trial.changes)
            for each in trial.statements()
            if each.parsed.kind in ("data", "other")
        )

    def _alone(self, call: Call) -> CallsTrial:
        while True:
            with suppress(StartAgain):
                self._subject.choose([call])
                return self._subject.run_serially([0])

    def _gist(self, trial: CallsTrial) -> Hashable:
        result = trial.results["a"]
        return result.status if isinstance(result, Answer) else str(result), self.wrote(trial)

    def _text(self, trial: CallsTrial) -> str:
        return f"{trial.result_text('a')} ({'with' if self.wrote(trial) else 'without'} a write)"
