"""Racing each pair of a file's calls, on one worker or several, and drawing one result from all."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ....models.errors import UsageError
from ....models.result import ONLY_SAMPLED, Result, Run, conclude_race
from ....models.spelling import nearest
from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ..calls.race import BURSTS
from ..calls.settings import RaceSettings, Terms
from ..calls.verdicts import Inconclusive
from .forked_workers import ForkedWorkers
from .isolation import Isolation, NotIsolated
from .observations import AnswersSeen
from .outside import NeedsOutside
from .race_file import Call, RaceFile
from .worker import Found, LateSql, PairResult, Plan, Worker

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
#: Each worker needs room on the server for a service's pool, and for a few sessions of our own.
_CONNECTIONS_PER_WORKER = 25
_POLL_SECONDS = 0.02


class PairRaces:
    """What has been found stays in `result()` if the search is interrupted."""

    def __init__(
        self,
        path: Path,
        file: RaceFile,
        settings: RaceSettings,
        replay: RaceReplay | None,
        on_run: Callable[[Run, bool], None],
        say: Callable[[str], None],
    ) -> None:
        """`on_run` gets each pair's run in the order of the pairs, and whether it failed. `say`
        gets what is worth knowing about the workers, which is no part of the result."""
        pairs = _pairs(path, file, replay)
        deadline = time.monotonic() + (settings.budget or math.inf)
        self._plan = Plan(file, path.resolve().parent, settings, pairs, replay, deadline)
        self._path, self._on_run, self._say = path, on_run, say
        #: By the indexes of the pairs, and how many of those `on_run` has had.
        self._results: dict[int, PairResult] = {}
        self._told = 0
        #: Those that are about no one pair.
        self.reasons: list[str] = []
        self._first_notes: list[str] = []
        self._last_notes: list[str] = []

    def search(self, source: DatabaseSource, workers: int) -> None:
        """`workers` is the most that may race at once."""
        try:
            try:
                self._search(source, self._workers_to_use(source, workers))
            except NotIsolated as why:
                self._say(f"Starting again with one worker, since {why}.")
                self._results, self._told, self._last_notes = {}, 0, []
                self._search(source, 1)
        except NeedsOutside as error:
            self._keep_only_the_reason(str(error))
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
                self._keep_only_the_reason(outage)

    def _workers_to_use(self, source: DatabaseSource, most: int) -> int:
        # Calls that cannot be stepped are raced in bursts, and those need the cores to themselves.
        most = min(most, len(self._plan.pairs)) if source.steps_shared_connections else 1
        if most > 1 and self._plan.file.allow:
            self._say("One worker races all pairs, since instances would share what is allowed.")
            return 1
        if most > 1 and not source.is_ours:
            with source.scratch() as database, closing(source.monitor(database)) as monitor:
                free = monitor.free_connections()
            if free is not None and (room := max(free // _CONNECTIONS_PER_WORKER, 1)) < most:
                self._say(
                    f"The server has {free} connections free, which limits workers to {room}."
                )
                return room
        return most

    def _search(self, source: DatabaseSource, workers: int) -> None:
        with ExitStack() as stack:
            forked = stack.enter_context(closing(ForkedWorkers(workers - 1, self._plan, source)))
            isolation = Isolation(watches=workers > 1)
            worker = Worker(self._plan, source, stack, self._last_notes, isolation)
            while True:
                with suppress(LateSql):
                    self._race_pairs(worker, forked)
                    break
                self._results, self._told = {}, 0
            self._sum_up(worker)

    def _race_pairs(self, worker: Worker, forked: ForkedWorkers) -> None:
        with closing(forked):
            if forked.workers:
                self._race_side_by_side(worker, forked)
        for index, pair in enumerate(self._plan.pairs):
            if index not in self._results:
                self._update({**self._results, index: worker.race(pair)})
        if not self.findings:
            worker.listen_before_a_pass()

    def _race_side_by_side(self, worker: Worker, forked: ForkedWorkers) -> None:
        try:
            worker.subject.refuse_sharing()
        except NotIsolated as why:
            self._say(f"One worker races all pairs, since {why}.")
            return
        own: dict[int, PairResult] = {}
        forked.start(worker.subject.background.delays)
        try:
            for index, result in forked.queue.results(worker):
                own[index] = result
                self._update(own | forked.results())
            while True:
                self._update(own | forked.results())
                if forked.have_ended:
                    break
                forked.dismiss_unready()
                worker.subject.listen(_POLL_SECONDS, lambda: False)
        except (UsageError, Inconclusive, NeedsOutside):
            raise NotIsolated("an error came while several instances were running") from None
        worker.subject.refuse_sharing()

    def _update(self, results: dict[int, PairResult]) -> None:
        self._results = dict(sorted(results.items()))
        while (result := results.get(self._told)) is not None:
            self._on_run(result.run, bool(result.found))
            self._told += 1

    def _keep_only_the_reason(self, reason: str) -> None:
        self.reasons = [reason]
        for result in self._results.values():
            result.found, result.reason = [], None

    def _sum_up(self, worker: Worker) -> None:
        """Add what can be said only once all pairs have been raced."""
        subject, baseline, plan = worker.subject, worker.baseline, self._plan
        if not subject.steps:
            self._first_notes.append(_NOT_STEPPED.format(subject.source.kind, BURSTS))
            if plan.settings.faults:
                self.reasons.append(f"No fault can be injected on {subject.source.kind}.")
            if plan.replay is not None and not self.findings:
                self.reasons.append("It did not recur in bursts, which proves little.")
        self._last_notes += [
            f"{label} sends SQL after its reply, so it was waited for for {seconds:.2f} s."
            for label, seconds in subject.background.delays.items()
        ]
        answers = AnswersSeen.of_all([worker.answers, *(r.answers for r in self._results.values())])
        if not self.findings:
            self._last_notes += answers.notes(plan.calls)
        self.reasons += filter(None, map(answers.why_never_succeeded, plan.calls))
        # With invariants and no statements in sight, nothing tells what was written.
        can_tell = subject.steps or not plan.settings.has_check
        if can_tell and not any(map(baseline.wrote, baseline.first.values())):
            self.reasons.append(
                "No request wrote to the scratch database, so there was nothing to race. The "
                f"application must use $DATABASE_URL.{subject.application.end_of_log()}"
            )

    @property
    def findings(self) -> list[Found]:
        """The worst first."""
        found = (each for result in self._results.values() for each in result.found)
        return sorted(found, key=lambda each: each.severity)

    def result(self, command: str) -> Result:
        pairs = self._results.values()
        notes = [note for each in pairs for note in each.notes]
        result = conclude_race(
            command,
            str(self._path),
            runs=[each.run for each in pairs],
            findings=[each.finding for each in self.findings],
            seed=self._plan.settings.seed,
            reasons=[*(each.reason for each in pairs if each.reason), *self.reasons],
            notes=[*self._first_notes, *notes, *self._last_notes],
            held=f"in {len(pairs)} pair{'s' * (len(pairs) != 1)} of calls, on one instance",
        )
        if result.verdict == "pass" and any(each.only_sampled for each in pairs):
            result.caveat = ONLY_SAMPLED
        return result


def _pairs(path: Path, file: RaceFile, replay: RaceReplay | None) -> list[tuple[Call, ...]]:
    if replay is None:
        return list(itertools.combinations_with_replacement(file.request, 2))
    calls = {call.name: call for call in file.request}
    names = [label.partition(":")[0] for label in replay.calls.values()]
    for name in (name for name in names if name not in calls):
        raise UsageError(
            f"The finding is of the request {name!r:.40}, which {path} does not have. "
            f"{nearest(name, calls)}"
        )
    if list(replay.calls) != ["a", "b"]:
        raise UsageError("The finding is not of two requests. Play it with race(replay=…).")
    return [tuple(calls[name] for name in names)]
