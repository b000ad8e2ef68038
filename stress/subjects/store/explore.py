"""The `explore` engine: every schedule of every scenario, up to a bound on preemptions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ....models.contract import Contract
from ....models.history import overlapping
from ....models.result import Finding
from ....models.scenario import Request, Scenario
from ....targets.stepping.scheduler import Scheduler
from ...findings.minimise import rerun
from ...search.exploration import NOT_INTERLEAVED
from .case_result import CaseResult
from .context import EngineContext
from .scenario_runner import ScenarioRunner, ensure_actors, note_unseen, open_scheduler

#: Past the bound on preemptions, a scenario is still searched to the end if that takes no more than
#: its share of this many schedules. A user who lowers the bound wants a quick run, and gets fewer.
_SPARE_SCHEDULES, _FEWER_SPARE_SCHEDULES = 1500, 150
#: A scenario's search stops after this many failing schedules, as the verdict is settled by then.
_ENOUGH_FAILURES = 5
#: Schedules spent on each try at shrinking, and on each part of a contention finding.
_SHRINK_SCHEDULES = 300
#: Steps and calls spent on shrinking one finding, so that a failing run is not far slower.
_SHRINK_STEPS = 4000
#: The same for finding a schedule that repeats what contention found.
_REPRODUCE_STEPS = 12_000
_LONGEST_SCRIPT = 4
#: Of a scenario some of whose orders cannot be stepped, and to count how often a failure repeats.
_BURSTS, _BURST_RERUNS = 60, 20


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
            runners = (ScenarioRunner(context, scheduler, each, counted=True) for each in chosen)
            for search in [_explore(runner, spare // among, held) for runner in runners] * 2:
                next(search, None)
                if held and not any(held.values()):
                    break
        note_unseen(context, scheduler)
    if unseen := [op for op, seen in held.items() if not seen]:
        context.none_held(f" for {' and '.join(unseen)}", at_all=len(unseen) == len(held))
    run.exhaustive = run.exhausted == len(chosen) and not (unseen or run.inconclusive or run.gaps)


def _explore(runner: ScenarioRunner, finish_within: int, held: dict[str, bool]) -> Iterator[None]:
    """Search one scenario. This pauses once, on reaching two preemptions."""
    context, scheduler, name = runner.context, runner.scheduler, runner.scenario.name
    run, exploration = context.run, runner.search(context.settings.preemptions, finish_within)
    # Failures that depended on timing, and may not repeat. They are shown if no other turns up.
    by_chance: dict[str, CaseResult] = {}
    failures, paused, scheduler.pins_deadlock_victim = 0, False, False
    unstepped = scheduler.unseen.unstepped_orders
    for result in exploration:
        run.schedules += 1
        run.overlapped += overlapping(itertools.chain(*result.operations.values()))
        _note_held(result, held)
        failures += bool(result.failures)
        for invariant in result.failures:
            if invariant not in context.findings or invariant in by_chance:
                context.publish(context.finding(result, invariant, result.where()), final=False)
                if _by_chance(result):
                    by_chance[invariant] = result
                else:
                    by_chance.pop(invariant, None)
                    context.publish(minimised(context, scheduler, result, invariant))
        if failures >= _ENOUGH_FAILURES or result.stuck:
            break
        if not paused and not by_chance and result.preemptions > 1:
            # The other scenarios use the same scheduler meanwhile.
            paused, pinned = True, scheduler.pins_deadlock_victim
            yield
            scheduler.pins_deadlock_victim = pinned
    run.scenarios += 1
    run.exhausted += exploration.exhausted
    run.missed += exploration.missed
    if exploration.sampled:
        context.gap(exploration.sampled)
    if exploration.cut:
        context.gap(f'Only the first {exploration.played} schedules of "{name}" were played.')
    if not (exploration.interleaved or failures or exploration.erratic):
        run.inconclusive = run.inconclusive or NOT_INTERLEAVED
    if exploration.erratic and not run.inconclusive:
        run.inconclusive = f"{exploration.erratic} (Scenario: {name}.)"
    for invariant, failure in by_chance.items():
        context.publish(minimised(context, scheduler, failure, invariant))
    context.stop_if_stuck(result)
    # Separate instances need none of this, since `contend` lets their calls run freely.
    has_unstepped = scheduler.unseen.unstepped_orders > unstepped or exploration.missed
    if scheduler.shares_connections and has_unstepped and not failures:
        _sample_in_bursts(runner)


def _sample_in_bursts(runner: ScenarioRunner) -> None:
    context, bursts = runner.context, runner.bursts()
    for number, result in enumerate(itertools.islice(bursts, _BURSTS), 1):
        context.run.bursts += 1
        for invariant in context.new_failures(result):
            finding = context.finding(result, invariant, f"burst {number}")
            finding.repeated = rerun(result, invariant, lambda _: next(bursts), _BURST_RERUNS)[1]
            context.publish(finding)
        context.stop_if_stuck(result)
        if result.failures:
            break


def _note_held(result: CaseResult, held: dict[str, bool]) -> None:
    """For each operation that wrote, whether any of its statements has ever been held."""
    sent_sql = {(entry.actor, entry.index) for entry in result.log if entry.statement is not None}
    for actor, operations in result.operations.items():
        for index, operation in enumerate(operations):
            if result.case.contract.surely_wrote(operation):
                held[operation.op] = held.get(operation.op, False) or (actor, index) in sent_sql


def _by_chance(result: CaseResult) -> bool:
    return not result.cycle and any(turn.by_chance for turn in result.schedule.turns)


def _find(
    runner: ScenarioRunner, invariant: str, bound: int, spent: list[int], most_steps: int
) -> CaseResult | None:
    """The failing schedule with the fewest preemptions, and if possible none left to chance.

    It adds each schedule's steps to `spent`, and stops once those add up to `most_steps`.
    """
    found = None
    schedules = itertools.islice(runner.search(bound), _SHRINK_SCHEDULES)
    while sum(spent) <= most_steps and (result := next(schedules, None)):
        spent.append(len(result.order) + len(result.case.history))
        if invariant in result.failures:
            if not _by_chance(result):
                return result
            found = found or result
        if result.stuck:
            break
    return found


def minimised(
    context: EngineContext,
    scheduler: Scheduler,
    failure: CaseResult,
    invariant: str,
    shrink: bool = True,
) -> Finding:
    """The finding for a failing schedule: its scenario shrunk, and its schedule rerun."""
    spent: list[int] = []

    def attempt(scenario: Scenario, best: CaseResult) -> CaseResult | None:
        runner = ScenarioRunner(context, scheduler, scenario)
        found = _find(runner, invariant, best.preemptions, spent, _SHRINK_STEPS)
        return None if found and _by_chance(found) and not _by_chance(best) else found

    def again(result: CaseResult, traced: bool) -> CaseResult:
        return ScenarioRunner(context, scheduler, result.scenario).play(result.order, traced)

    where = CaseResult.where
    if not shrink:
        return context.minimised(failure, invariant, where, again, attempt, tries=0, reruns=1)
    finding = context.minimised(failure, invariant, where, again, attempt)
    if finding.scenario and len(finding.scenario.actors) < len(failure.scenario.actors):
        finding.where = f"part of {finding.where}"
    return finding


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


def reproduced(context: EngineContext, scenario: Scenario, invariant: str) -> Finding | None:
    """A failure that contention found, as a schedule that repeats, if the explorer can find one."""
    bound, spent = max(context.settings.preemptions, 2), list[int]()
    with open_scheduler(context) as scheduler:
        for part in parts_of(scenario):
            runner = ScenarioRunner(context, scheduler, part)
            if found := _find(runner, invariant, bound, spent, _REPRODUCE_STEPS):
                return minimised(context, scheduler, found, invariant)
    return None
