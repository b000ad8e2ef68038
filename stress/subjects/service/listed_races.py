"""Racing each pair of the requests that a race file lists, and drawing one result from all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from ....models.errors import UsageError
from ....models.result import ONLY_SAMPLED, Result, conclude_race
from ....models.spelling import nearest
from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ...findings.accepted import Sorted
from ...findings.faults import pair_name
from ..calls.race import BURSTS
from .call_group import CallGroup
from .observations import AnswersSeen
from .pairs import PairRaces, what_held
from .progress import duration
from .race_file import Call, RaceFile
from .stand_ins import caveats_of
from .worker import Worker

_NOT_STEPPED = (
    "On {} the connections of one process share their locks without the kernel, so the statements "
    "of one instance cannot be held. The calls were only started together, {} times for each pair, "
    "which misses a race with a narrow window."
)


class ListedRaces(PairRaces):
    _first_notes: Sequence[str] = ()

    def _plan_pairs(self) -> None:
        plan, path = self._plan, self._path
        if self._replay is not None:
            group = _group_of(self._replay, path, plan.file)
            plan.pairs, plan.replay = [_pair_of(group, plan.file)], (self._replay, group)
            return
        names = [call.name for call in plan.file.request]
        for name in (name for each in self._picked for name in each if name not in names):
            raise UsageError(f"{path} has no request {name!r:.40}. {nearest(name, names)}")
        every = list(itertools.combinations_with_replacement(plan.file.request, 2))
        plan.pairs = [it for it in every if self._is_picked({c.name for c in it}, self._picked)]
        self._is_part = len(plan.pairs) < len(every)

    def _most_workers(self, source: DatabaseSource) -> float:
        # Calls that cannot be stepped are raced in bursts, and those need the cores to themselves.
        return len(self._plan.pairs) if source.steps_shared_connections else 1

    def _sum_up(self, worker: Worker) -> None:
        subject, baseline, plan = worker.subject, worker.baseline, self._plan
        shares = subject.source.steps_shared_connections
        self._first_notes = [*filter(None, [baseline.why_not_apart])]
        if not (shares or baseline.runs_apart):
            self._first_notes = [
                *self._first_notes,
                _NOT_STEPPED.format(subject.source.kind, BURSTS),
            ]
            if plan.replay is not None and not self.findings:
                self.reasons.append("It did not recur in bursts, which proves little.")
        self._add_remarks_on(subject)
        raced = (each.answers for each in self._results.values())
        answers = AnswersSeen.of_all([baseline.answers, *raced])
        if not self.findings:
            self._last_notes += answers.notes(plan.calls)
        self.reasons += filter(None, map(answers.why_never_succeeded, plan.calls))
        self._last_notes += subject.stand_ins.notes(answers.tables)
        is_whole = not (self.findings or self._is_part or plan.replay)
        uncalled = self.reasons if is_whole else self._last_notes
        uncalled += subject.stand_ins.never_called(answers.tables)
        if baseline.sees_writes and not any(map(baseline.wrote, baseline.first.values())):
            self.reasons.append(
                "No request wrote to the scratch database, so there was nothing to race. The "
                f"application must use $DATABASE_URL.{subject.application.end_of_log()}"
            )

    @property
    def raced(self) -> set[str]:
        if self._is_part:
            # Another request of the same route may be the one with the race.
            return set()
        names = [pair_name([call.route for call in pair]) for pair in self._plan.pairs]
        ended = {index for index, it in self._results.items() if it.is_done and not it.reason}
        return {*names} - {name for index, name in enumerate(names) if index not in ended}

    def result(self, command: str, findings: Sorted) -> Result:
        pairs = self._results.values()
        notes = [note for each in pairs for note in each.notes]
        result = conclude_race(
            command,
            str(self._path),
            runs=[each.run for each in pairs],
            findings=findings.new,
            accepted=findings.accepted,
            seed=self._plan.settings.seed,
            reasons=[*self._reasons_of_pairs(), *self.reasons],
            notes=[*self._first_notes, *notes, *self._last_notes, *findings.notes],
            held=what_held([group for each in pairs for group in each.passed], len(pairs)),
        )
        if result.verdict == "pass":
            sampled = [ONLY_SAMPLED] * any(each.only_sampled for each in pairs)
            result.caveat = ", and ".join(
                [
                    *filter(None, [result.caveat]),
                    *["only some pairs were raced"] * self._is_part,
                    *sampled,
                    *caveats_of(self._plan.file, result.notes),
                ]
            )
        return result

    def _reasons_of_pairs(self) -> list[str]:
        pairs = self._results.values()
        reasons = [each.reason for each in pairs if each.reason and not each.is_out_of_budget]
        if not (cut := [each for each in pairs if each.is_out_of_budget]):
            return reasons
        begun = len(pairs) - sum(len(each.seconds) == 1 for each in cut)
        left = self._progress.seconds_left(pairs)
        return [
            *reasons,
            f"The budget ran out before {cut[0].names} was done. Of the pairs, {begun} of "
            f"{len(pairs)} got every schedule with one preemption. Raise "
            f"--budget{f' by about {duration(left)}' if left else ''}, or pick some with --pair.",
        ]


def _group_of(replay: RaceReplay, path: Path, file: RaceFile) -> CallGroup:
    calls = {call.name: call for call in file.request}
    names = [file.find(label) for label in replay.calls.values()]
    for name in (name for name in names if name not in calls):
        raise UsageError(
            f"The finding is of the request {name!r:.40}, which {path} does not have. "
            f"{nearest(name, calls)}"
        )
    if list(replay.calls) not in (["a", "b"], ["a", "b", "c"]) or len(set(names)) > 2:
        raise UsageError("The finding is not of a pair of requests. Play it with race(replay=…).")
    group = CallGroup(tuple(calls[name] for name in names), repeats=replay.repeats)
    return group.apart() if replay.apart else group


def _pair_of(group: CallGroup, file: RaceFile) -> tuple[Call, ...]:
    return tuple(sorted((group.calls[0], group.calls[-1]), key=file.request.index))
