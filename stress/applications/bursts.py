"""Racing calls whose statements cannot be held: start them together, many times over."""

from __future__ import annotations

import itertools
import random
import time

from ..minimise import rerun
from ..races.result import RaceResult
from ..races.serial import EXTRA_ROUNDS, SerialOutcomes
from ..races.verdicts import INVARIANT, Inconclusive, RaceFound
from .runner import ApplicationRunner

BURSTS = 200
_RERUNS = 20


class Bursts:
    def __init__(self, runner: ApplicationRunner, seed: int) -> None:
        self._runner, self._chance = runner, random.Random(seed)
        self._deadline = time.monotonic() + (runner.race.budget or float("inf"))
        self._serial: SerialOutcomes | None = None
        self._call_seconds = 0.0

    def search(self) -> list[str]:
        """Returns what was masked as generated. Raises RaceFound or Inconclusive."""
        began, first = time.time(), self._run_orders(0)
        if self._runner.race.has_check:
            for run in first:
                self._examine(self._judged(run), "a serial order")
        else:
            # A burst cannot be played again, so it has its ids moved from the start.
            self._serial = SerialOutcomes(self._runner, self._run_orders, lambda r: r, first, began)
        for number in range(1, BURSTS + 1):
            self._examine(self._burst(EXTRA_ROUNDS), f"burst {number}")
            if time.monotonic() > self._deadline:
                raise Inconclusive(f"The budget ran out after {number} bursts. Raise --budget.")
        if self._serial is not None and (why := self._serial.need_for_a_check()):
            raise Inconclusive(why)
        return self._serial.generated() if self._serial else []

    def _run_orders(self, shift: int) -> list[RaceResult]:
        runs = []
        for order in itertools.permutations(range(len(self._runner.calls))):
            runs.append(self._runner.run_serially(order, shift))
            if runs[-1].stuck:
                self._examine(self._judged(runs[-1]), "a serial order")
        replies = [reply for actor in self._runner.scheduler.actors for reply in actor.replies]
        self._call_seconds = (
            max((reply.end or reply.start) - reply.start for reply in replies) / 1e9
        )
        return runs

    def _burst(self, extra_rounds: int = 0) -> RaceResult:
        # Some races need a head start of just the right length.
        spread = self._call_seconds * self._chance.choice((0, 0, 0.5, 1))
        shift = int(self._serial is not None and self._serial.moves_ids)
        return self._judged(self._runner.burst(self._chance, spread, shift), extra_rounds)

    def _judged(self, run: RaceResult, extra_rounds: int = 0) -> RaceResult:
        wrong = run.check_failure
        if run.stuck:
            wrong = "\n".join(f"{actor} never ended. {why}" for actor, why in run.hangs.items())
        elif self._serial is not None and not self._serial.admits(run, extra_rounds):
            wrong = self._serial.explain(run, "No serial order gives this outcome.")
        if wrong is not None:
            run.failures[INVARIANT] = wrong
        return run

    def _examine(self, run: RaceResult, where: str) -> None:
        if run.failures:
            finding = run.finding(INVARIANT, "contend", self._runner.source.kind, where)
            again = rerun(run, INVARIANT, lambda _: self._burst(), _RERUNS, self._deadline)
            finding.repeated = again[1]
            raise RaceFound(finding.summary, finding=finding)
