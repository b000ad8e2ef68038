"""The `explore` engine: every schedule of every scenario, up to a bound on preemptions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ....models.contract import Contract
from ....models.scenario import Request, Scenario
from ...search.bursts import bursts
from ...search.exploration import NOT_INTERLEAVED
from ...search.strategy import Schedules
from .context import EngineContext
from .subject import ScenarioSubject, ensure_actors, note_unseen, open_scheduler
from .trial import ScenarioTrial

#: Past the bound on preemptions, a scenario is still searched to the end if that takes no more than
#: its share of this many schedules. A user who lowers the bound wants a quick run, and gets fewer.
_SPARE_SCHEDULES, _FEWER_SPARE_SCHEDULES = 1500, 150
_ENOUGH_FAILURES = 5
#: Of a scenario some of whose orders cannot be stepped.
_BURSTS = 60


def run_explore(context: EngineContext, share: tuple[int, int] = (0, 1)) -> None:
    """`share` is which of how many equal parts of the scenarios to take."""
    triples = context.settings.actors > 2 and not context.settings.one_process
    every = context.playable(context.scenarios.races(triples=triples))
    context.run.dropped = context.scenarios.dropped
    # The plainest first, since the first scenario to break an invariant is the one shown.
    every.sort(key=lambda scenario: (scenario.is_large, len(scenario.actors)))
    explore_all(context, _shares(context.contract, every, share[1])[share[0]], among=len(every))


def _shares(contract: Contract, every: Sequence[Scenario], count: int) -> list[list[Scenario]]:
    """Parts of about equal work, each in the order of `every`."""

    def steps(request: Request) -> int:
        """A guess, since only the store knows."""
        return 8 if contract.writes(request) and not contract.operations[request.op].prepares else 1

    sizes = [math.prod(1 + sum(map(steps, own)) for own in each.actors) for each in every]
    shares: list[list[int]] = [[] for _ in range(count)]
    for index in sorted(range(len(every)), key=lambda index: -sizes[index]):
        min(shares, key=lambda share: sum(sizes[each] for each in share)).append(index)
    return [[every[index] for index in sorted(share)] for share in shares]


def explore_all(context: EngineContext, chosen: Sequence[Scenario], among: int = 1) -> None:
    """Each scenario gets the spare schedules divided by `among`."""
    run = context.run
    run.preemptions, run.exhaustive = context.settings.preemptions, not chosen
    if not chosen:
        return
    spare = _SPARE_SCHEDULES if context.settings.preemptions > 1 else _FEWER_SPARE_SCHEDULES
    held: dict[str, bool] = {}
    with open_scheduler(context) as scheduler:
        ensure_actors(scheduler, max(len(scenario.actors) for scenario in chosen))
        if context.core is not None:
            context.source.keep_on(context.core, context.database)
        with context.working():
            # Most races take one preemption, so every scenario gets that far before any goes on.
            subjects = (ScenarioSubject(context, scheduler, each) for each in chosen)
            for search in [_explore(subject, spare // among, held) for subject in subjects] * 2:
                next(search, None)
                if held and not any(held.values()):
                    break
        note_unseen(context, scheduler)
    if unseen := [op for op, seen in held.items() if not seen]:
        context.none_held(f" for {' and '.join(unseen)}", at_all=len(unseen) == len(held))
    run.exhaustive = run.exhausted == len(chosen) and not (unseen or run.inconclusive or run.gaps)


def _explore(subject: ScenarioSubject, finish_within: int, held: dict[str, bool]) -> Iterator[None]:
    """Search one scenario. This pauses once, on reaching two preemptions."""
    context, scheduler, name = subject.context, subject.scheduler, subject.scenario.name
    run, loop = context.run, context.loop
    exploration = subject.search(context.settings.preemptions, finish_within)
    has_failed = has_paused = scheduler.pins_deadlock_victim = False
    run.scenarios += 1
    unstepped = scheduler.unseen.unstepped_orders
    search = Schedules(subject, exploration, enough_failures=_ENOUGH_FAILURES)
    for trial, failed in loop.follow(search):
        _note_held(trial, held)
        has_failed |= failed
        if not (has_paused or loop.postponed) and trial.preemptions > 1:
            # The other scenarios use the same scheduler meanwhile.
            has_paused, pinned = True, scheduler.pins_deadlock_victim
            yield
            scheduler.pins_deadlock_victim = pinned
    run.exhausted += exploration.exhausted
    run.missed += exploration.missed
    if exploration.sampled:
        context.gap(exploration.sampled)
    if exploration.cut:
        context.gap(f'Only the first {exploration.played} schedules of "{name}" were played.')
    if exploration.erratic:
        run.inconclusive = run.inconclusive or f"{exploration.erratic} (Scenario: {name}.)"
    elif not (exploration.interleaved or has_failed):
        run.inconclusive = run.inconclusive or NOT_INTERLEAVED
    # Separate instances need no bursts, since `contend` lets their calls run freely.
    has_unstepped = scheduler.unseen.unstepped_orders > unstepped or exploration.missed
    if scheduler.shares_connections and has_unstepped and not has_failed:
        run.bursts += loop.run(bursts(subject, _BURSTS, context.settings.seed, enough_failures=1))


def _note_held(trial: ScenarioTrial, held: dict[str, bool]) -> None:
    """For each operation that wrote, whether any of its statements has ever been held."""
    sent_sql = {(entry.actor, entry.index) for entry in trial.log if entry.statement is not None}
    for actor, operations in trial.operations.items():
        for index, operation in enumerate(operations):
            if trial.case.contract.surely_wrote(operation):
                held[operation.op] = held.get(operation.op, False) or (actor, index) in sent_sql
