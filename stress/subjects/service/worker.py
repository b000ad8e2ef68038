"""A worker: the application on a scratch database of its own, which races pair after pair."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ....reports.replay_file import RaceReplay
from ....targets.database_source import DatabaseSource
from ..calls.settings import RaceSettings
from .baseline import Baseline
from .call_group import CallGroup
from .isolation import Isolation
from .pair_search import PairResult, PairSearch
from .race_file import Call, RaceFile
from .setup_cache import SetupCache
from .subject import ServiceSubject


@dataclass
class Plan:
    """What all the workers of one run are to race."""

    file: RaceFile
    folder: Path
    settings: RaceSettings
    #: When the budget ends, on the monotonic clock.
    deadline: float
    cache: SetupCache
    #: Recorded ones are known only once the first worker has run the tests.
    pairs: Sequence[Sequence[Call]] = ()
    #: The finding to play first, and the calls that it is of.
    replay: tuple[RaceReplay, CallGroup] | None = None

    @property
    def calls(self) -> list[Call]:
        return list({call.name: call for pair in self.pairs for call in pair}.values())

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline


class LateSql(Exception):
    """A call has turned out to send SQL after its reply, so no pair that was raced counts."""


class Worker:
    subject_class = ServiceSubject

    def __init__(
        self,
        plan: Plan,
        source: DatabaseSource,
        stack: ExitStack,
        notes: list[str],
        isolation: Isolation,
        on_trial: Callable[[CallGroup], None] = lambda group: None,
    ) -> None:
        """Start the application, and try each call alone. `notes` is added to as `stack` closes."""
        self._plan = plan
        self.subject = self.subject_class(
            plan.settings, plan.file, plan.folder, source, stack, notes, isolation, plan.cache
        )
        self.subject.invariants.refuse_false_ones()
        self._try_out()
        self.subject.on_trial = on_trial

    def _try_out(self) -> None:
        self.baseline = Baseline(self.subject)
        self.baseline.try_out(self._plan.calls)
        self.subject.keep_gaps_so_far()
        self._delays = dict(self.subject.background.delays)
        self._idle_since = time.monotonic()

    @property
    def learnt(self) -> Hashable:
        """What workers must agree on, if their results are to be put together."""
        return frozenset(self._delays), self.baseline.runs_apart

    def race(self, indexes: Iterable[int]) -> Iterator[tuple[int, PairResult]]:
        """Each pair's result so far, whenever a stage of its search ends.

        Most races take one preemption, so every pair gets that far before any goes on.
        """
        plan, begun = self._plan, []
        for index in indexes:
            pair = plan.pairs[index]
            search = PairSearch(self.subject, self.baseline, pair, plan.deadline, plan.replay)
            begun.append((index, search))
            yield index, self._advance(search, pair)
        for index, search in begun:
            if not search.result.is_done:
                yield index, self._advance(search, plan.pairs[index])

    def _advance(self, search: PairSearch, pair: Sequence[Call]) -> PairResult:
        search.advance()
        self._refuse_new_delays()
        result = search.result
        if result.is_done and not result.is_out_of_budget and self.subject.stuck_trial is None:
            for call in {call.name: call for call in pair}.values():
                self.baseline.refuse_memory(call)
        self._idle_since = time.monotonic()
        return result

    def listen_before_a_pass(self) -> None:
        background = self.subject.background
        background.listen_before_a_pass(listened=time.monotonic() - self._idle_since)
        with self.subject.may_start_again():
            background.sort_out()
        self._refuse_new_delays()

    def _refuse_new_delays(self) -> None:
        if self._delays != self.subject.background.delays:
            self._delays = dict(self.subject.background.delays)
            raise LateSql
