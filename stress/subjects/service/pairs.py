"""Racing each pair of a file's calls, and drawing one result from them all."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ....models.errors import UsageError
from ....models.result import ONLY_SAMPLED, Finding, Result, Run
from ....models.spelling import nearest
from ....targets.database_source import DatabaseSource
from ...findings.replay_file import RaceReplay
from ...findings.report import run_of
from ..calls.runner import Race, StartAgain, Terms
from ..calls.search import BURSTS, RaceSearch
from ..calls.verdicts import INVARIANT, Inconclusive, RaceFound
from .baseline import Baseline
from .outside import NeedsOutside
from .race_file import Call, RaceFile
from .runner import ApplicationRunner

TERMS = Terms(
    call="request",
    give_a_check="Add invariants to the file",
    in_reset="with restart = true in the file",
    use_the_url="Have the application connect only with $DATABASE_URL",
)
_NOT_STEPPED = (
    "On {} the connections of one process share their locks without the kernel, so the service's "
    "statements cannot be held. The calls were only started together, {} times for each pair, "
    "which misses a race with a narrow window."
)
_ONE_AT_A_TIME = (
    "The service ran them one at a time, so nothing was raced. Start it with several threads or "
    "workers, as in production."
)


class Found(NamedTuple):
    finding: Finding
    #: Those of its calls, by their actors' names.
    labels: dict[str, str]
    #: Its place among the findings of its pair, from 1, and a key that sorts it among all.
    number: int
    severity: tuple[int, tuple[int, ...]]


class PairRaces:
    """What has been found stays in `result()` if the search is interrupted."""

    def __init__(self, path: Path, file: RaceFile, race: Race) -> None:
        self._path, self._file, self._race = path, file, race
        self._deadline = race.budget and time.monotonic() + race.budget
        #: The worst first.
        self.findings: list[Found] = []
        self.reasons: list[str] = []
        self._runs: list[Run] = []
        self._notes: list[str] = []
        self._only_sampled = False

    def pairs(self, replay: RaceReplay | None) -> list[tuple[Call, ...]]:
        if replay is None:
            return list(itertools.combinations_with_replacement(self._file.request, 2))
        calls = {call.name: call for call in self._file.request}
        names = [label.partition(":")[0] for label in replay.calls.values()]
        for name in (name for name in names if name not in calls):
            raise UsageError(
                f"The finding is of the request {name!r:.40}, which {self._path} does not have. "
                f"{nearest(name, calls)}"
            )
        if list(replay.calls) != ["a", "b"]:
            raise UsageError("The finding is not of two requests. Play it with race(replay=…).")
        return [tuple(calls[name] for name in names)]

    def search(
        self, source: DatabaseSource, on_run: Callable[[Run, bool], None], replay: RaceReplay | None
    ) -> None:
        """`on_run` gets each pair's run, and whether it failed."""
        pairs = self.pairs(replay)
        try:
            with ExitStack() as stack:
                folder = self._path.resolve().parent
                runner = ApplicationRunner(
                    self._race, self._file, folder, source, stack, self._notes
                )
                self._search(runner, pairs, on_run, replay)
        except NeedsOutside as error:
            self.findings, self.reasons = [], [str(error)]
        except Exception as error:
            # Whatever came of a server's death or a full disk says nothing of the application.
            outage = source.outage(str(error))
            known = isinstance(error, Inconclusive) or (
                isinstance(error, UsageError) and self.findings
            )
            if not (outage or known):
                raise
            self.reasons.append(outage or str(error))
        else:
            if outage := source.outage():
                self.findings, self.reasons = [], [outage]

    def _search(
        self,
        runner: ApplicationRunner,
        pairs: Sequence[Sequence[Call]],
        on_run: Callable[[Run, bool], None],
        replay: RaceReplay | None,
    ) -> None:
        calls = {call.name: call for pair in pairs for call in pair}
        for invariant in self._file.invariants:
            if runner.value_of(invariant) is False:
                raise UsageError(
                    f"The invariant `{invariant:.100}` is false before any request. Correct it, or "
                    "the seed."
                )
        baseline = Baseline(runner)
        baseline.try_out(calls.values())
        while not self._race_pairs(runner, pairs, on_run, replay, baseline):
            self.findings, self.reasons, self._runs = [], [], []
            self._notes.clear()
        if not runner.steps:
            self._notes.insert(0, _NOT_STEPPED.format(runner.source.kind, BURSTS))
            if self._race.faults:
                self.reasons.append(f"No fault can be injected on {runner.source.kind}.")
            if replay is not None and not self.findings:
                self.reasons.append("It did not recur in bursts, which proves little.")
        self._notes += [
            f"{label} sends SQL after its reply, so it was waited for for {seconds:.2f} s."
            for label, seconds in runner.background.delays.items()
        ]
        if not self.findings:
            self._notes += runner.answers.notes(calls.values())
        self.reasons += filter(None, map(runner.answers.why_never_succeeded, calls.values()))
        # With invariants and no statements in sight, nothing tells what was written.
        can_tell = runner.steps or not self._race.has_check
        if can_tell and not any(map(baseline.wrote, baseline.first.values())):
            self.reasons.append(
                "No request wrote to the scratch database, so there was nothing to race. The "
                f"application must use $DATABASE_URL.{runner.application.end_of_log()}"
            )

    def _race_pairs(
        self,
        runner: ApplicationRunner,
        pairs: Sequence[Sequence[Call]],
        on_run: Callable[[Run, bool], None],
        replay: RaceReplay | None,
        baseline: Baseline,
    ) -> bool:
        """False if a call turned out to send SQL after its reply, so that none of this counts."""
        background = runner.background
        delays = dict(background.delays)
        for pair in pairs:
            run, found = self._race_pair(runner, pair, replay)
            if background.delays != delays:
                return False
            if runner.stuck_run is None:
                for call in {call.name: call for call in pair}.values():
                    baseline.refuse_memory(call)
            self._runs.append(run)
            self.findings = sorted([*self.findings, *found], key=lambda each: each.severity)
            on_run(run, bool(found))
        if not self.findings:
            background.listen_before_a_pass()
            with suppress(StartAgain):
                background.sort_out()
        return background.delays == delays

    def _race_pair(
        self, runner: ApplicationRunner, pair: Sequence[Call], replay: RaceReplay | None
    ) -> tuple[Run, list[Found]]:
        names, start = " with ".join(call.name for call in pair), time.monotonic()
        runner.choose(pair)
        if self._deadline:
            if self._deadline <= start:
                raise Inconclusive(f"The budget ran out before {names}. Raise --budget.")
            runner.race = replace(runner.race, budget=round(self._deadline - start, 1) or 0.1)
        run = Run("explore" if runner.steps else "contend", "", runner.source.kind)
        found: list[Found] = []
        try:
            search = RaceSearch(runner)
            covered = search.run(replay.order, replay.fault) if replay else search.run()
            run = run_of(covered)
            self._only_sampled |= covered.sampled or bool(covered.bursts)
            if runner.ran_one_at_a_time():
                raise Inconclusive(_ONE_AT_A_TIME)
            self._notes += covered.remarks
            if self._race.has_check and (count := runner.failures.total()):
                self._notes.append(
                    f"{names}: {count} calls ended in a server error, which the invariants allow."
                )
        except RaceFound as race:
            run.covered = race.findings[0].where
            self._notes += [f"{names}: {note}" for note in race.notes]
            for finding, severity in zip(race.findings, race.severities, strict=True):
                finding.where = f"{names}, {finding.where}"
                found.append(Found(finding, runner.race.labels, len(found) + 1, severity))
        except Inconclusive as why:
            run.inconclusive, run.exhaustive = str(why), False
            self.reasons.append(f"{names}: {why}")
        run.covered = ": ".join(filter(None, (names, run.covered)))
        run.seconds = round(run.seconds or time.monotonic() - start, 3)
        return run, found

    def result(self, command: str) -> Result:
        result = Result(command=command, verdict="pass", target=str(self._path))
        result.seed, result.runs, result.reasons = self._race.seed, self._runs, self.reasons
        result.findings = [each.finding for each in self.findings]
        result.notes = list(dict.fromkeys(self._notes))
        if result.findings:
            result.verdict, result.invariants[INVARIANT] = "fail", "violated"
            result.evidence[INVARIANT] = result.findings[0].summary
        elif self.reasons:
            result.verdict, result.invariants[INVARIANT] = "inconclusive", "not-checked"
            result.evidence[INVARIANT] = "not settled"
        else:
            count = len(self._runs)
            result.invariants[INVARIANT] = "held"
            result.evidence[INVARIANT] = (
                f"in {count} pair{'s' * (count != 1)} of calls, on one instance"
            )
            result.caveat = ONLY_SAMPLED * self._only_sampled
        return result
