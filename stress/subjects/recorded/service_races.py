"""A run of a race file that has `record`, or the replay of a finding that holds its requests."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import cast

from ....models.errors import UsageError
from ....models.result import Result
from ....models.spelling import nearest
from ....targets.database_source import DatabaseSource
from ...findings.accepted import Sorted
from ..service.forked_workers import ForkedWorkers
from ..service.pair_search import PairResult
from ..service.pairs import PairRaces
from ..service.stand_ins import caveats_of
from ..service.worker import Worker
from .command import record
from .conclusion import RacedPair, conclude_recorded, names_of_raced
from .flows import chosen_from
from .pair_race import race_pair
from .replays import group_in
from .request import RecordedPair, Sighting
from .service import RecordedService

_ONLY_APART = (
    "On {} a request can be stepped only on an instance of its own, so where there were two, a "
    "race in the memory of one process was not looked for."
)


class RecordedWorker(Worker):
    subject_class = RecordedService
    subject: RecordedService

    def _try_out(self) -> None:
        """Each pair is tried on its own rows."""

    @property
    def learnt(self) -> Hashable:
        return None

    def race(self, indexes: Iterable[int]) -> Iterator[tuple[int, PairResult]]:
        plan, subject = self._plan, self.subject
        for index in indexes:
            pair = cast(RecordedPair, plan.pairs[index])
            yield (
                index,
                race_pair(pair, subject.started, subject.source.kind, plan.deadline, plan.replay),
            )

    def listen_before_a_pass(self) -> None:
        """Each pair has been listened to."""


class RecordedRaces(PairRaces):
    worker_class = RecordedWorker
    _sightings: Iterable[Sighting] = ()

    def _most_workers(self, source: DatabaseSource) -> float:
        # One instance on an embedded database is raced in bursts, which need the cores.
        is_stepped = source.steps_shared_connections or self._plan.file.instances > 1
        return float("inf") if is_stepped and self._replay is None else 1

    def _race_pairs(self, worker: Worker, forked: ForkedWorkers) -> None:
        assert isinstance(worker, RecordedWorker)
        picked = self._picked
        if self._replay is not None:
            if (why := self._replay_alone(worker, forked)) is None:
                return
            if not self._plan.file.record:
                self.reasons.append(f"It cannot be played without its test. {why}")
                return
            self._say(f"It cannot be played without the tests, so record runs. {why}")
            picked = [[self._plan.pairs[0][0].route, self._plan.pairs[0][1].route]]
            self._plan.replay, self._results, self._told = None, {}, set()
            worker.subject.load(worker.subject.set_up_rows)
        self._record(worker.subject, picked)
        super()._race_pairs(worker, forked)

    def _replay_alone(self, worker: RecordedWorker, forked: ForkedWorkers) -> str | None:
        """Returns why it could not be played, if so."""
        assert self._replay is not None
        group = group_in(self._replay, worker.subject.application.scope().variables)
        pair = cast(RecordedPair, (group.calls[0], group.calls[-1]))
        self._plan.pairs, self._plan.replay = [pair], (self._replay, group)
        if pair[0].rows is None:
            return "Its rows were too many for its file."
        super()._race_pairs(worker, forked)
        [raced] = self._raced()
        return None if raced.was_raced else raced.why_not or "One of its requests now fails."

    def _record(self, subject: RecordedService, picked: Sequence[Sequence[str]]) -> None:
        self._plan.pairs = []
        recorded = record(subject, self._plan.deadline, self._show)
        background = list(subject.scheduler.unseen.background)
        pairs, sightings, notes = chosen_from(recorded, subject.snapshot, background)
        self._last_notes += notes
        subject.end_recording()
        routes = sorted({each.route for each in sightings})
        for name in (name for each in picked for name in each if name not in routes):
            raise UsageError(f"record sent nothing to {name!r:.60}. {nearest(name, routes)}")
        self._plan.pairs = [
            each for each in pairs if self._is_picked({it.route for it in each}, picked)
        ]
        names = {call.route for pair in self._plan.pairs for call in pair}
        self._sightings = [each for each in sightings if not picked or each.route in names]
        self._is_part = self._replay is None and len(self._plan.pairs) < len(pairs)
        count = len(self._plan.pairs)
        self._say(f"Recorded {len(recorded.served):,} requests, with {count:,} pairs to race.")

    def _is_worth_a_line(self, result: PairResult) -> bool:
        return not (result.is_needless or result.is_out_of_budget)

    def _sum_up(self, worker: Worker) -> None:
        subject = worker.subject
        if not subject.steps_one_instance and subject.wants_instances:
            self._last_notes.append(_ONLY_APART.format(subject.source.kind))
        if self._replay is not None and not self.findings:
            is_sampled = any(each.only_sampled for each in self._results.values())
            self.reasons += ["It did not recur in bursts, which proves little."] * is_sampled
        tables = {table for each in self._results.values() for table in each.answers.tables}
        self._last_notes += subject.stand_ins.notes(tables)
        self._last_notes += subject.stand_ins.never_called(tables)
        self._add_remarks_on(subject)

    def _raced(self) -> list[RacedPair]:
        return [
            RacedPair((first.route, second.route), first is second, self._results.get(index))
            for index, (first, second) in enumerate(self._plan.pairs)
        ]

    @property
    def raced(self) -> set[str]:
        return names_of_raced(self._raced())

    def result(self, command: str, findings: Sorted) -> Result:
        # A replay is of one pair, whose routes may never have been raced with themselves.
        sightings = self._sightings if self._replay is None and not self._is_part else ()
        result = conclude_recorded(
            command,
            str(self._path),
            self._plan.settings.seed,
            sightings,
            self._raced(),
            findings,
            self.reasons,
            self._last_notes,
        )
        if not sightings:
            result.notes += [f"{it.routes[0]}: {it.why_not}" for it in self._raced() if it.why_not]
        if result.verdict == "pass":
            more = ["only some pairs were raced"] * self._is_part
            more += caveats_of(self._plan.file, result.notes)
            result.caveat = ", and ".join(filter(None, [result.caveat, *more]))
        return result
