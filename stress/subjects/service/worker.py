"""A worker: one instance of the application on a scratch database, which races pair after pair."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ....models.result import Finding, Run
from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ...findings.flaws import Rank
from ..calls.race import Failed, Race
from ..calls.settings import RaceSettings
from ..calls.subject import StartAgain
from ..calls.verdicts import Coverage, Inconclusive
from .baseline import Baseline
from .isolation import Isolation
from .observations import AnswersSeen
from .race_file import Call, RaceFile
from .subject import ServiceSubject

_ONE_AT_A_TIME = (
    "The service ran them one at a time, so nothing was raced. Start it with several threads or "
    "workers, as in production."
)


class Plan(NamedTuple):
    """What all the workers of one run are to race."""

    file: RaceFile
    folder: Path
    settings: RaceSettings
    pairs: Sequence[Sequence[Call]]
    replay: RaceReplay | None
    #: When the budget ends, on the monotonic clock.
    deadline: float

    @property
    def calls(self) -> list[Call]:
        return list({call.name: call for pair in self.pairs for call in pair}.values())

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline


class Found(NamedTuple):
    finding: Finding
    #: Those of its calls, by their actors' names.
    labels: dict[str, str]
    #: Its place among the findings of its pair, from 1, and a key that sorts it among all.
    number: int
    severity: tuple[int, ...]


@dataclass
class PairResult:
    names: str
    run: Run
    answers: AnswersSeen
    found: list[Found] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    only_sampled: bool = False
    #: Why it is inconclusive, if it is.
    reason: str | None = None

    @property
    def needs_a_quiet_machine(self) -> bool:
        """Whether other workers may have had a part in it, by taking cores or connections.

        Only a search that stepped every schedule, or a finding that always repeats, cannot depend
        on that. A crash can, since it may be a timeout or a server that is full.
        """
        findings = [each.finding for each in self.found]
        return bool(self.only_sampled or self.reason) or any(
            each.rank == Rank.CRASH or each.repeated is None or len(set(each.repeated)) > 1
            for each in findings
        )


class LateSql(Exception):
    """A call has turned out to send SQL after its reply, so no pair that was raced counts."""


class Worker:
    def __init__(
        self,
        plan: Plan,
        source: DatabaseSource,
        stack: ExitStack,
        notes: list[str],
        isolation: Isolation,
    ) -> None:
        """Start the application, and try each call alone. `notes` is added to as `stack` closes."""
        self._plan = plan
        self.subject = ServiceSubject(
            plan.settings, plan.file, plan.folder, source, stack, notes, isolation
        )
        self.subject.invariants.refuse_false_ones()
        self.baseline = Baseline(self.subject)
        self.baseline.try_out(plan.calls)
        #: What the calls answered with nobody to race.
        self.answers = self.subject.answers
        self._common_gaps = dict(self.subject.scheduler.unseen.gaps)
        self._delays = dict(self.subject.background.delays)
        self._idle_since = time.monotonic()

    def race(self, pair: Sequence[Call]) -> PairResult:
        subject, start = self.subject, time.monotonic()
        names, left = " with ".join(call.name for call in pair), self._plan.deadline - start
        if left <= 0:
            raise Inconclusive(f"The budget ran out before {names}. Raise --budget.")
        self._forget_other_pairs()
        subject.choose(pair)
        if left < math.inf:
            subject.settings = replace(subject.settings, budget=round(left, 1) or 0.1)
        run = Run("explore" if subject.steps else "contend", "", subject.source.kind)
        result, replay = PairResult(names, run, subject.answers), self._plan.replay
        try:
            ending = (
                Race(subject).run(replay.order, replay.fault) if replay else Race(subject).run()
            )
            if isinstance(ending, Failed):
                self._add_findings(result, ending)
            else:
                self._add_coverage(result, ending)
        except Inconclusive as why:
            result.run.inconclusive, result.run.exhaustive = str(why), False
            result.reason = f"{names}: {why}"
        result.run.covered = ": ".join(filter(None, (names, result.run.covered)))
        result.run.seconds = round(result.run.seconds or time.monotonic() - start, 3)
        self._refuse_new_delays()
        if subject.stuck_trial is None:
            for call in {call.name: call for call in pair}.values():
                self.baseline.refuse_memory(call)
        self._idle_since = time.monotonic()
        return result

    def listen_before_a_pass(self) -> None:
        background = self.subject.background
        background.listen_before_a_pass(listened=time.monotonic() - self._idle_since)
        with suppress(StartAgain):
            background.sort_out()
        self._refuse_new_delays()

    def _forget_other_pairs(self) -> None:
        """So that a pair's result does not depend on which pairs this worker had before it."""
        unseen = self.subject.scheduler.unseen
        self.subject.answers, unseen.gaps = AnswersSeen(), dict(self._common_gaps)
        # This words the note on background statements again, for all that are known by now.
        unseen.forget_background(())

    def _refuse_new_delays(self) -> None:
        if self._delays != self.subject.background.delays:
            self._delays = dict(self.subject.background.delays)
            raise LateSql

    def _add_findings(self, result: PairResult, failed: Failed) -> None:
        result.notes += [f"{result.names}: {note}" for note in failed.notes]
        for number, evidence in enumerate(failed.found, 1):
            finding, labels = evidence.finding(result.run.database), self.subject.settings.labels
            result.run.covered = result.run.covered or finding.where
            finding.where = f"{result.names}, {finding.where}"
            result.found.append(Found(finding, labels, number, evidence.flaw.severity))

    def _add_coverage(self, result: PairResult, covered: Coverage) -> None:
        result.run, result.only_sampled = covered.as_run(), covered.sampled or bool(covered.bursts)
        if self.subject.overlap.ran_one_at_a_time:
            raise Inconclusive(_ONE_AT_A_TIME)
        result.notes += covered.remarks
        if self._plan.settings.has_check and (count := self.subject.failures):
            result.notes.append(
                f"{result.names}: {count} calls ended in a server error, which the invariants "
                "allow."
            )
