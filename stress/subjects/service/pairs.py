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
from ....models.result import ONLY_SAMPLED, Finding, Result, Run, conclude_race
from ....models.spelling import nearest
from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ..calls.race import BURSTS, Failed, Race
from ..calls.settings import RaceSettings, Terms
from ..calls.subject import StartAgain
from ..calls.verdicts import Inconclusive
from .baseline import Baseline
from .outside import NeedsOutside
from .race_file import Call, RaceFile
from .subject import ServiceSubject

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
    severity: tuple[int, ...]


class PairRaces:
    """What has been found stays in `result()` if the search is interrupted."""

    def __init__(self, path: Path, file: RaceFile, settings: RaceSettings) -> None:
        self._path, self._file, self._settings = path, file, settings
        self._deadline = settings.budget and time.monotonic() + settings.budget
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
                subject = ServiceSubject(
                    self._settings, self._file, folder, source, stack, self._notes
                )
                self._search(subject, pairs, on_run, replay)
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
        subject: ServiceSubject,
        pairs: Sequence[Sequence[Call]],
        on_run: Callable[[Run, bool], None],
        replay: RaceReplay | None,
    ) -> None:
        calls = {call.name: call for pair in pairs for call in pair}
        subject.invariants.refuse_false_ones()
        baseline = Baseline(subject)
        baseline.try_out(calls.values())
        while not self._race_pairs(subject, pairs, on_run, replay, baseline):
            self.findings, self.reasons, self._runs = [], [], []
            self._notes.clear()
        if not subject.steps:
            self._notes.insert(0, _NOT_STEPPED.format(subject.source.kind, BURSTS))
            if self._settings.faults:
                self.reasons.append(f"No fault can be injected on {subject.source.kind}.")
            if replay is not None and not self.findings:
                self.reasons.append("It did not recur in bursts, which proves little.")
        self._notes += [
            f"{label} sends SQL after its reply, so it was waited for for {seconds:.2f} s."
            for label, seconds in subject.background.delays.items()
        ]
        if not self.findings:
            self._notes += subject.answers.notes(calls.values())
        self.reasons += filter(None, map(subject.answers.why_never_succeeded, calls.values()))
        # With invariants and no statements in sight, nothing tells what was written.
        can_tell = subject.steps or not self._settings.has_check
        if can_tell and not any(map(baseline.wrote, baseline.first.values())):
            self.reasons.append(
                "No request wrote to the scratch database, so there was nothing to race. The "
                f"application must use $DATABASE_URL.{subject.application.end_of_log()}"
            )

    def _race_pairs(
        self,
        subject: ServiceSubject,
        pairs: Sequence[Sequence[Call]],
        on_run: Callable[[Run, bool], None],
        replay: RaceReplay | None,
        baseline: Baseline,
    ) -> bool:
        """False if a call turned out to send SQL after its reply, so that none of this counts."""
        background = subject.background
        delays = dict(background.delays)
        for pair in pairs:
            run, found = self._race_pair(subject, pair, replay)
            if background.delays != delays:
                return False
            if subject.stuck_trial is None:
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
        self, subject: ServiceSubject, pair: Sequence[Call], replay: RaceReplay | None
    ) -> tuple[Run, list[Found]]:
        names, start = " with ".join(call.name for call in pair), time.monotonic()
        subject.choose(pair)
        if self._deadline:
            if self._deadline <= start:
                raise Inconclusive(f"The budget ran out before {names}. Raise --budget.")
            subject.settings = replace(
                subject.settings, budget=round(self._deadline - start, 1) or 0.1
            )
        run = Run("explore" if subject.steps else "contend", "", subject.source.kind)
        found: list[Found] = []
        try:
            race = Race(subject)
            ending = race.run(replay.order, replay.fault) if replay else race.run()
            if isinstance(ending, Failed):
                self._notes += [f"{names}: {note}" for note in ending.notes]
                for number, evidence in enumerate(ending.found, 1):
                    finding = evidence.finding(subject.source.kind)
                    run.covered = run.covered or finding.where
                    finding.where = f"{names}, {finding.where}"
                    labels = subject.settings.labels
                    found.append(Found(finding, labels, number, evidence.flaw.severity))
            else:
                run = ending.as_run()
                self._only_sampled |= ending.sampled or bool(ending.bursts)
                if subject.overlap.ran_one_at_a_time:
                    raise Inconclusive(_ONE_AT_A_TIME)
                self._notes += ending.remarks
                if self._settings.has_check and (count := subject.failures):
                    self._notes.append(
                        f"{names}: {count} calls ended in a server error, which the invariants "
                        "allow."
                    )
        except Inconclusive as why:
            run.inconclusive, run.exhaustive = str(why), False
            self.reasons.append(f"{names}: {why}")
        run.covered = ": ".join(filter(None, (names, run.covered)))
        run.seconds = round(run.seconds or time.monotonic() - start, 3)
        return run, found

    def result(self, command: str) -> Result:
        count = len(self._runs)
        result = conclude_race(
            command,
            str(self._path),
            runs=self._runs,
            findings=[each.finding for each in self.findings],
            seed=self._settings.seed,
            reasons=self.reasons,
            notes=self._notes,
            held=f"in {count} pair{'s' * (count != 1)} of calls, on one instance",
        )
        if result.verdict == "pass" and self._only_sampled:
            result.caveat = ONLY_SAMPLED
        return result
