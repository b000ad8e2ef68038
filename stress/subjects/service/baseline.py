"""Making each call with nobody to race, to see that racing it will mean something."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from contextlib import suppress

from ....models.errors import UsageError
from ...oracles.serial.answers import Answer
from ..calls.result import RaceResult, brief
from ..calls.runner import StartAgain
from ..calls.verdicts import Inconclusive
from .race_file import Call
from .runner import ApplicationRunner


class Baseline:
    def __init__(self, runner: ApplicationRunner) -> None:
        self._runner = runner
        #: Each call's first run, by its name.
        self.first: dict[str, RaceResult] = {}

    def try_out(self, calls: Collection[Call]) -> None:
        runner = self._runner
        for call in calls:
            self._run_first(call)
        while True:
            with suppress(StartAgain):
                runner.background.listen_after_each_call()
                if any(map(self._sent_no_sql, calls)):
                    runner.background.listen_before_a_pass()
                runner.background.sort_out()
                break
        for call in calls:
            if call.label in runner.background.delays or self._sent_no_sql(call):
                self._run_first(call)
            self._refuse_no_sql(call)
            self.refuse_memory(call)

    def _run_first(self, call: Call) -> None:
        run, log = self._run(call), self._runner.application.end_of_log
        self.first[call.name] = run
        if run.stuck:
            raise Inconclusive(
                f"{call.label} never ended, even with nobody to race. If it is just slow, raise "
                f"--timeout.{log()}"
            )
        if run.errors:
            raise UsageError(
                f"{call.label} fails even with nobody to race: {run.results['a']}.{log()}"
            )

    def _sent_no_sql(self, call: Call) -> bool:
        return self._runner.steps and not self.first[call.name].statements()

    def _refuse_no_sql(self, call: Call) -> None:
        run, log = self.first[call.name], self._runner.application.end_of_log
        result = run.results["a"]
        if self._sent_no_sql(call):
            who = "The command" if call.run else "The service"
            problem = f"{call.label} gave {brief(result)}, and sent no SQL to the scratch database."
            remedy = f"{who} must use the database in $DATABASE_URL."
            if call.name not in self._runner.answers.succeeded:
                remedy = "Correct the call, or log in first with a [[before]]."
            raise UsageError(f"{problem} {remedy}{log()}")

    def refuse_memory(self, call: Call) -> None:
        """From the same rows, a call must go as it did the first time."""
        first = self.first[call.name]
        # It gets a second try, in case background work was put down to it in the first.
        for _ in range(2):
            if self._gist(first) == self._gist(again := self._run(call)):
                return
        remedy = "Turn off its cache or rate limit, or set restart = true in the file."
        if call.run or self._runner.file.restart:
            remedy = "Have it keep that state in the database."
        raise Inconclusive(
            f"The application keeps state outside the database, as in memory. From the same "
            f"rows, {call.label} first gave {self._text(first)}, and later {self._text(again)}. "
            f"{remedy}{self._runner.application.end_of_log()}"
        )

    def wrote(self, run: RaceResult) -> bool:
        """Going by its statements, or if none were seen, by the tables."""
        if not run.statements():
            return bool(run.changes)
        background = self._runner.scheduler.unseen.background
        return any(
            each.rows != 0 and (each.parsed.shape not in background or run.changes)
            for each in run.statements()
            if each.parsed.kind in ("data", "other")
        )

    def _run(self, call: Call) -> RaceResult:
        while True:
            with suppress(StartAgain):
                self._runner.choose([call])
                return self._runner.run_serially([0], 0)

    def _gist(self, run: RaceResult) -> Hashable:
        result = run.results["a"]
        return result.status if isinstance(result, Answer) else str(result), self.wrote(run)

    def _text(self, run: RaceResult) -> str:
        return f"{run.result_text('a')} ({'with' if self.wrote(run) else 'without'} a write)"
