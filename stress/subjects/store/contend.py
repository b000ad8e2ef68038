"""The `contend` engine: real processes, released together by a barrier, round after round."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from ....models.history import Operation, overlapping
from ....models.result import Run
from ....models.scenario import Scenario
from ...search.strategy import Rounds, Schedules, Strategy
from .context import EngineContext
from .crowd import Crowd, in_rounds
from .subject import Fails, ScenarioSubject, open_scheduler
from .trial import ScenarioTrial

#: Rounds in which writers overlapped: shared among a contract's crowds, and the fewest for each.
_ROUNDS, _FEWEST_ROUNDS = 140, 20
#: A pair of calls, or a large scenario, gets one in this many of a crowd's rounds.
_SMALL_SHARE = 10
#: On a busy machine fewer rounds overlap, so up to this many times as many are played.
_PATIENCE = 8
_FEWEST_TRIES = 16
_ENOUGH_FAILURES = 5
_RERUNS = 20
#: Calls at once in one process. Some mistakes show only when its pool, often of 10 or 15, is full.
_BEYOND_A_POOL, _POOL_ROUNDS = 24, 10
#: Steps and calls spent on finding a schedule that repeats what contention found.
_REPRODUCE_STEPS = 12_000
_LONGEST_SCRIPT = 4


def run_contend(context: EngineContext, explored: Sequence[Run] = ()) -> None:
    """`explored` are the explorer's runs on this contract and database, which have ended."""
    derived, asked = context.scenarios, context.settings.rounds
    if context.settings.one_process:
        crowds = context.playable(derived.crowds(max(context.settings.actors, _BEYOND_A_POOL)))
        contend(context, [(s, 1 if _is_large(s) else asked or _POOL_ROUNDS) for s in crowds])
        return
    crowds = derived.crowds(context.settings.actors)
    usual = asked or max(_ROUNDS // max(len(crowds), 1), _FEWEST_ROUNDS)
    # A few rounds of a pair add nothing to a search of its schedules that missed none of them.
    is_covered = explored and not any(
        run.not_checked or run.inconclusive or run.gaps or run.missed for run in explored
    )
    skips_pairs = is_covered and not (asked or context.settings.scenario)
    scenarios = context.playable([*crowds, *([] if skips_pairs else derived.pairs())])
    names, few = {each.name for each in crowds}, math.ceil(usual / _SMALL_SHARE)
    rounds = [usual if each.name in names and not _is_large(each) else few for each in scenarios]
    contend(context, list(zip(scenarios, rounds, strict=True)))
    context.run.dropped = 0 if skips_pairs else derived.dropped


def contend(context: EngineContext, scenarios: Sequence[tuple[Scenario, int]]) -> None:
    """Play each scenario until its writers have overlapped in its number of rounds."""
    context.source.prepare_for_contention(context.database)
    crowd, run = Crowd(context), context.run
    crowd.ensure_actors(max((len(scenario.actors) for scenario, _ in scenarios), default=0))
    rounds = contended = 0
    never: list[str] = []
    seldom: list[str] = []
    with context.working():
        for scenario, enough in scenarios:
            overlaps = failures = 0
            for trial, failed in context.loop.follow(_contention(context, crowd, scenario, enough)):
                rounds += len(trial.raced)
                overlaps += sum(_overlapped(context, each) for each in trial.raced)
                failures += failed
                if overlaps >= enough:
                    break
            contended += overlaps
            if overlaps < enough and not failures:
                (seldom if overlaps else never).append(scenario.name)
    for names, how in ((never, "never overlapped"), (seldom, "overlapped in too few rounds")):
        if names:
            some = "; ".join([*names[:3], *["…"] * (len(names) > 3)])
            context.gap(f"In {len(names)} of {len(scenarios)} scenarios the actors {how}: {some}")
    crowd.close()
    run.covered = (
        f"{rounds} rounds of {len(scenarios)} scenarios, writers overlapping in {contended}"
    )
    if scenarios and not contended and not context.findings:
        run.inconclusive = (
            f"No two writes overlapped in {rounds} rounds, so nothing was contended. Run it on two "
            "or more cores."
        )


def _is_large(scenario: Scenario) -> bool:
    return in_rounds(scenario)[0].is_large


def _overlapped(context: EngineContext, raced: Sequence[Operation]) -> bool:
    """Whether two writers were in flight together; where there is one, it and a reader."""
    writes = list(filter(context.contract.writes, raced))
    return overlapping(writes if len({op.actor for op in writes}) > 1 else raced) > 0


def _contention(
    context: EngineContext, crowd: Crowd, scenario: Scenario, rounds: int
) -> _Contention:
    """A long scenario takes several rounds, and gets fewer trials so that it costs no more."""
    parts = in_rounds(scenario)

    def trials() -> Iterator[ScenarioTrial]:
        for case in crowd.cases(scenario):
            raced = [crowd.race(part, case) for part in parts if not case.stuck]
            context.perform(case, "last", scenario.after)
            yield context.judge(scenario, case, raced=raced)

    return _Contention(
        trials(),
        math.ceil(max(rounds * _PATIENCE, _FEWEST_TRIES) / len(parts)),
        context=context,
        reruns=math.ceil(_RERUNS / len(parts)),
        enough_failures=_ENOUGH_FAILURES,
    )


@dataclass(kw_only=True)
class _Contention(Rounds[ScenarioTrial]):
    context: EngineContext

    @contextmanager
    def simplified(
        self, trial: ScenarioTrial, fails: Fails
    ) -> Iterator[tuple[Strategy[ScenarioTrial], ScenarioTrial]]:
        """A schedule of a few of the actors, which repeats, if the explorer can find one."""
        context, spent = self.context, list[int]()
        bound = max(context.settings.preemptions, 2)
        if not context.why_not_steppable:
            with open_scheduler(context) as scheduler:
                for part in parts_of(trial.scenario):
                    subject = ScenarioSubject(context, scheduler, part)
                    if found := subject.find(fails, bound, spent, _REPRODUCE_STEPS):
                        subject, found = subject.shrunk(found, fails)
                        title = self.where(trial) + "; then stepped, schedule {}"
                        yield Schedules(subject, (), title=title), found
                        return
        yield self, trial


def parts_of(scenario: Scenario) -> Iterator[Scenario]:
    """A contention scenario, cut down to each pair of its actors, and then to each three."""
    # A long script repeats one call, and has far too many schedules as it is.
    scripts = [each[:1] if len(each) > _LONGEST_SCRIPT else each for each in scenario.actors]
    for size in (2, 3):
        seen = set()
        for actors in itertools.combinations(scripts, size):
            # Parts with the same operations are tried once, but for the pairs of a small scenario.
            kinds = tuple(tuple(each.op for each in script) for script in actors)
            if kinds not in seen or (size == 2 and len(scenario.actors) <= 5):
                seen.add(kinds)
                yield replace(scenario, actors=list(actors))
