"""Racing the pairs of a race file, on one worker or several."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from ....models.errors import UsageError
from ....models.result import Result, Run
from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ...findings.accepted import Sorted
from ..calls.settings import RaceSettings, Terms
from ..calls.verdicts import Inconclusive
from .call_group import CallGroup
from .forked_workers import ForkedWorkers
from .isolation import Isolation, NotIsolated
from .pair_search import Found, PairResult
from .progress import Progress
from .race_file import RaceFile
from .references import same_spelling
from .refused import NeedsOutside
from .setup_cache import SetupCache
from .subject import ServiceSubject
from .worker import LateSql, Plan, Worker

TERMS = Terms(
    call="request",
    give_a_check="Add invariants to the file",
    in_reset="with restart = true in the file",
    use_the_url="Have the application connect only with $DATABASE_URL",
)
#: Each worker needs room on the server for a service's pool, and for a few sessions of our own.
_CONNECTIONS_PER_WORKER = 25
_POLL_SECONDS = 0.02


class PairRaces(ABC):
    """What has been found stays in `findings` if the search is interrupted."""

    worker_class = Worker

    def __init__(
        self,
        path: Path,
        file: RaceFile,
        settings: RaceSettings,
        replay: RaceReplay | None,
        picked: Sequence[Sequence[str]],
        on_run: Callable[[Run, bool], None],
        say: Callable[[str], None],
        show: Callable[[str], None],
        cache: SetupCache,
    ) -> None:
        """Each of `picked` names a request, or a pair; with none, all pairs are raced.

        `on_run` gets each pair's run as it ends, and whether it failed. `say` gets what is worth
        knowing about the workers, which is no part of the result, and `show` gets the progress.
        """
        deadline = time.monotonic() + (settings.budget or math.inf)
        self._plan = Plan(file, path.resolve().parent, settings, deadline, cache)
        self._path, self._on_run, self._say, self._show = path, on_run, say, show
        self._replay, self._picked = replay, [[*map(same_spelling, each)] for each in picked]
        #: Whether `picked` has left any pair out.
        self._is_part = False
        self._progress = Progress(0)
        #: By the indexes of the pairs, and which of those `on_run` has had.
        self._results: dict[int, PairResult] = {}
        self._told: set[int] = set()
        #: Those that are about no one pair.
        self.reasons: list[str] = []
        self._last_notes: list[str] = []
        self._plan_pairs()

    def _plan_pairs(self) -> None:
        """Before anything is started."""

    @abstractmethod
    def _most_workers(self, source: DatabaseSource) -> float: ...

    @abstractmethod
    def _sum_up(self, worker: Worker) -> None:
        """Add what can be said only once all pairs have been raced."""

    @property
    @abstractmethod
    def raced(self) -> set[str]:
        """The pairs whose search has ended, by their `pair_name`."""

    @abstractmethod
    def result(self, command: str, findings: Sorted) -> Result: ...

    @staticmethod
    def _is_picked(names: set[str], picked: Sequence[Sequence[str]]) -> bool:
        """`names` are those of a pair's calls."""
        requests = {each[0] for each in picked if len(each) == 1}
        return not picked or names <= requests or names in [set(it) for it in picked if it[1:]]

    def _add_remarks_on(self, subject: ServiceSubject) -> None:
        if self._plan.settings.faults and not subject.steps_one_instance:
            self.reasons.append(f"No fault can be injected on {subject.source.kind}.")
        self._last_notes += [
            f"{label} sends SQL after its reply, so it was waited for for {seconds:.2f} s."
            for label, seconds in subject.background.delays.items()
        ]

    def search(self, source: DatabaseSource, workers: int) -> None:
        """`workers` is the most that may race at once."""
        try:
            try:
                self._search(source, self._workers_to_use(source, workers))
            except NotIsolated as why:
                self._say(f"Starting again with one worker, since {why}.")
                self._results, self._told, self._last_notes = {}, set(), []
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
        most = int(min(most, self._most_workers(source)))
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
            forked = stack.enter_context(
                closing(ForkedWorkers(workers - 1, self.worker_class, self._plan, source))
            )
            isolation = Isolation(watches=workers > 1)
            self._show("Setting up, and trying each request alone")
            worker = self.worker_class(
                self._plan, source, stack, self._last_notes, isolation, self._on_trial
            )
            while True:
                with suppress(LateSql):
                    self._race_pairs(worker, forked)
                    break
                self._results, self._told = {}, set()
            self._sum_up(worker)

    def _race_pairs(self, worker: Worker, forked: ForkedWorkers) -> None:
        self._progress = Progress(len(self._plan.pairs))
        with closing(forked):
            if forked.workers:
                self._race_side_by_side(worker, forked)
        done = {index for index, result in self._results.items() if result.is_done}
        for index, result in worker.race(sorted({*range(len(self._plan.pairs))} - done)):
            self._update({**self._results, index: result})
        if not self.findings:
            worker.listen_before_a_pass()

    def _race_side_by_side(self, worker: Worker, forked: ForkedWorkers) -> None:
        try:
            worker.subject.refuse_sharing()
        except NotIsolated as why:
            self._say(f"One worker races all pairs, since {why}.")
            return
        own: dict[int, PairResult | None] = {}
        forked.start(worker.learnt)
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

    def _update(self, results: Mapping[int, PairResult | None]) -> None:
        self._results = {index: it for index in sorted(results) if (it := results[index])}
        for index, result in self._results.items():
            if result.is_done and index not in self._told:
                if self._is_worth_a_line(result):
                    self._on_run(result.run, bool(result.found))
                self._told.add(index)
        self._show(self._progress.text(self._results.values()))

    def _is_worth_a_line(self, result: PairResult) -> bool:
        return True

    def _on_trial(self, group: CallGroup) -> None:
        doing = ", ".join([group.names, *group.circumstances])
        self._show(f"{self._progress.text(self._results.values())}: {doing}")

    def _keep_only_the_reason(self, reason: str) -> None:
        self.reasons = [reason]
        for result in self._results.values():
            result.found, result.reason = [], None

    @property
    def findings(self) -> list[Found]:
        """The worst first."""
        found = (each for result in self._results.values() for each in result.found)
        return sorted(found, key=lambda each: each.severity)


def what_held(groups: Sequence[CallGroup], pairs: int) -> str:
    def counted(count: int, what: str) -> str:
        return f"{count} {what}{'s' * (count != 1)}"

    is_apart = any(each.instances and each.has_requests for each in groups)
    edges = sum(bool(each.repeats) for each in groups)
    threes = sum(len(each.calls) > 2 for each in groups)
    return (
        f"in {counted(pairs, 'pair')} of calls, on one instance{' and across two' * is_apart}"
        + f"; {edges} at the edge of a limit" * bool(edges)
        + f"; {counted(threes, 'group')} of three" * bool(threes)
    )
