"""Racing each pair of a file's calls, on one worker or several, and drawing one result from all."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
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
from .call_group import CallGroup
from .forked_workers import ForkedWorkers
from .isolation import Isolation, NotIsolated
from .observations import AnswersSeen
from .pair_search import Found, PairResult
from .progress import Progress, duration
from .race_file import Call, RaceFile
from .references import same_spelling
from .refused import NeedsOutside
from .setup_cache import SetupCache
from .stand_ins import caveats_of
from .worker import LateSql, Plan, Worker

TERMS = Terms(
    call="request",
    give_a_check="Add invariants to the file",
    in_reset="with restart = true in the file",
    use_the_url="Have the application connect only with $DATABASE_URL",
)
_NOT_STEPPED = (
    "On {} the connections of one process share their locks without the kernel, so the statements "
    "of one instance cannot be held. The calls were only started together, {} times for each pair, "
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
        group = replay and _group_of(replay, path, file)
        pairs = [_pair_of(group, file)] if group else _pairs(path, file, picked)
        deadline = time.monotonic() + (settings.budget or math.inf)
        pinned = (replay, group) if replay and group else None
        self._plan = Plan(file, path.resolve().parent, settings, pairs, pinned, deadline, cache)
        self._path, self._on_run, self._say, self._show = path, on_run, say, show
        self._is_part = bool(picked) and len(pairs) < len(_pairs(path, file, ()))
        self._progress = Progress(len(pairs))
        #: By the indexes of the pairs, and which of those `on_run` has had.
        self._results: dict[int, PairResult] = {}
        self._told: set[int] = set()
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
            self._show("Setting up, and trying each request alone")
            worker = Worker(self._plan, source, stack, self._last_notes, isolation, self._on_trial)
            self._progress = Progress(len(self._plan.pairs))
            while True:
                with suppress(LateSql):
                    self._race_pairs(worker, forked)
                    break
                self._results, self._told = {}, set()
            self._sum_up(worker)

    def _race_pairs(self, worker: Worker, forked: ForkedWorkers) -> None:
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
                self._on_run(result.run, bool(result.found))
                self._told.add(index)
        self._show(self._progress.text(self._results.values()))

    def _on_trial(self, group: CallGroup) -> None:
        doing = ", ".join([group.names, *group.circumstances])
        self._show(f"{self._progress.text(self._results.values())}: {doing}")

    def _keep_only_the_reason(self, reason: str) -> None:
        self.reasons = [reason]
        for result in self._results.values():
            result.found, result.reason = [], None

    def _sum_up(self, worker: Worker) -> None:
        """Add what can be said only once all pairs have been raced."""
        subject, baseline, plan = worker.subject, worker.baseline, self._plan
        shares = subject.source.steps_shared_connections
        self._first_notes += filter(None, [baseline.why_not_apart])
        if not (shares or baseline.runs_apart):
            self._first_notes.append(_NOT_STEPPED.format(subject.source.kind, BURSTS))
            if plan.replay is not None and not self.findings:
                self.reasons.append("It did not recur in bursts, which proves little.")
        if plan.settings.faults and not shares:
            self.reasons.append(f"No fault can be injected on {subject.source.kind}.")
        self._last_notes += [
            f"{label} sends SQL after its reply, so it was waited for for {seconds:.2f} s."
            for label, seconds in subject.background.delays.items()
        ]
        raced = (each.answers for each in self._results.values())
        answers = AnswersSeen.of_all([baseline.answers, *raced])
        if not self.findings:
            self._last_notes += answers.notes(plan.calls)
        self.reasons += filter(None, map(answers.why_never_succeeded, plan.calls))
        self._last_notes += subject.stand_ins.notes(answers.tables)
        is_whole = not (self.findings or self._is_part or plan.replay)
        uncalled = self.reasons if is_whole else self._last_notes
        uncalled += subject.stand_ins.never_called(answers.tables)
        # With invariants and no statements in sight, nothing tells what was written.
        can_tell = shares or not plan.settings.has_check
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
            reasons=[*self._reasons_of_pairs(), *self.reasons],
            notes=[*self._first_notes, *notes, *self._last_notes],
            held=_what_held([group for each in pairs for group in each.passed], len(pairs)),
        )
        if result.verdict == "pass":
            sampled = [ONLY_SAMPLED] * any(each.only_sampled for each in pairs)
            result.caveat = ", and ".join(
                [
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


def _what_held(groups: Sequence[CallGroup], pairs: int) -> str:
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


def _pairs(path: Path, file: RaceFile, picked: Sequence[Sequence[str]]) -> list[tuple[Call, ...]]:
    names = [call.name for call in file.request]
    picked = [[*map(same_spelling, each)] for each in picked]
    for name in (name for each in picked for name in each if name not in names):
        raise UsageError(f"{path} has no request {name!r:.40}. {nearest(name, names)}")
    requests = {each[0] for each in picked if len(each) == 1}
    pairs = [set(each) for each in picked if len(each) > 1]
    return [
        pair
        for pair in itertools.combinations_with_replacement(file.request, 2)
        if not picked or (both := {call.name for call in pair}) <= requests or both in pairs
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
