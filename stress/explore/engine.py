"""The `explore` engine: every schedule of every scenario, up to a bound on preemptions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ...models.history import overlapping
from ...models.result import Finding
from ...models.scenario import WRITES, Scenario, actor_name
from ...models.shrink import shrink, with_own_handles
from ..context import EngineContext, is_stuck
from ..sequential import RERUNS
from .exploration import NOT_INTERLEAVED
from .runner import ScenarioRunner, ScheduleResult, open_runner
from .scenarios import scenarios
from .schedule import Schedule
from .search import preemptions

#: Past the bound, a scenario is searched to the end if that takes no more than its share of this.
#: Whoever lowers the bound wants it quick, and gets a tenth.
_SMALL = 1500
#: Failing schedules after which a scenario is left: the verdict is settled by then.
_ENOUGH_FAILURES = 5
#: Schedules spent on each try at shrinking, and on each part of a contention finding.
_SHRINK_SCHEDULES = 300
_LONGEST_SCRIPT = 4
_UNSEEN = (
    "None of its SQL for {} reached the explorer's gate. A store must connect with the URL that it "
    "is given, and on SQLite through Python's sqlite3."
)


@dataclass
class Witness:
    """A schedule that breaks an invariant."""

    performance: Schedule
    show: ScheduleResult
    number: int

    @property
    def schedule(self) -> list[int]:
        return [turn.actor for turn in self.performance.turns]

    @property
    def by_chance(self) -> bool:
        return not self.show.cycle and any(turn.by_chance for turn in self.performance.turns)


def run_explore(context: EngineContext, share: tuple[int, int] = (0, 1)) -> None:
    """`share` is which of how many equal parts of the scenarios to take."""
    every = scenarios(context.run.contract, context.profile, triples=context.settings.actors > 2)
    every = context.playable(every)
    # The plainest first, since the first scenario to break an invariant is the one shown.
    every.sort(key=lambda s: (s.is_large, len(s.actors), s.actors[0][0] == s.actors[1][0]))
    small = _SMALL if context.settings.preemptions > 1 else _SMALL // 10
    explore_all(context, _shares(every, share[1])[share[0]], small // len(every))


def _shares(every: Sequence[Scenario], count: int) -> list[list[Scenario]]:
    """About equal in work, and each in the order given. The last scenarios are the largest."""
    shares: list[list[Scenario]] = [[] for _ in range(count)]
    for scenario in reversed(every):
        lightest = min(shares, key=lambda share: sum(5 ** len(each.actors) for each in share))
        lightest.insert(0, scenario)
    return shares


def explore_all(context: EngineContext, chosen: Sequence[Scenario], small: int = _SMALL) -> None:
    run = context.run
    run.preemptions, run.exhaustive = context.settings.preemptions, not chosen
    if not chosen:
        return
    gated: dict[str, bool] = {}
    with open_runner(context) as runner:
        runner.ensure_actors(max(chosen, key=lambda scenario: len(scenario.actors)))
        if context.core is not None:
            context.source.keep_on(context.core, context.database)
        with context.working():
            # Most races take one preemption, so every scenario gets that far before any goes on.
            searches = [_explore(runner, scenario, small, gated) for scenario in chosen]
            for search in searches * 2:
                next(search, None)
                if gated and not any(gated.values()):
                    break
        note_unseen(runner)
    if unseen := [op for op, seen in gated.items() if not seen]:
        run.inconclusive = run.inconclusive or _UNSEEN.format(" and ".join(unseen))
    run.exhaustive = run.exhausted == len(chosen) and not run.inconclusive and not run.gaps
    run.covered = run.coverage()


def _explore(
    runner: ScenarioRunner, scenario: Scenario, small: int, gated: dict[str, bool]
) -> Iterator[None]:
    """Pauses once, on reaching two preemptions."""
    context, run = runner.context, runner.context.run
    exploration = runner.explore(scenario, context.settings.preemptions, small, counted=True)
    witnesses: dict[str, Witness] = {}
    failures, paused, runner.scheduler.careful = 0, False, False
    for number, (performance, show) in enumerate(exploration, 1):
        run.overlapped += overlapping(itertools.chain(*show.operations.values()))
        _note_gated(show, gated)
        witness = Witness(performance, show, number)
        failures += bool(show.judgement.violations)
        for invariant in show.judgement.violations:
            if invariant not in context.findings or invariant in witnesses:
                witnesses[invariant] = witness
                context.publish(_finding(context, invariant, witness), final=False)
                # One that chance had a hand in is kept only in case no better one turns up.
                if not witness.by_chance:
                    context.publish(polished(runner, invariant, witnesses.pop(invariant)))
        if failures >= _ENOUGH_FAILURES or is_stuck(show.case.history):
            break
        if exploration.depth > 1 and not paused and not witnesses:
            paused, careful = True, runner.scheduler.careful
            yield
            runner.scheduler.careful = careful
    run.scenarios += 1
    run.exhausted += exploration.exhausted
    run.missed += exploration.missed
    if exploration.cut:
        context.gap(f'Only the first {number} schedules of "{scenario.name}" were played.')
    if not (exploration.interleaved or failures or exploration.erratic):
        run.inconclusive = run.inconclusive or NOT_INTERLEAVED
    if exploration.erratic and not run.inconclusive:
        run.inconclusive = f"{exploration.erratic} (Scenario: {scenario.name}.)"
    for invariant, witness in witnesses.items():
        context.publish(polished(runner, invariant, witness))
    context.stop_if_stuck(show.case)


def note_unseen(runner: ScenarioRunner) -> None:
    context, unseen = runner.context, runner.scheduler.unseen
    for text in unseen.gaps:
        context.gap(text)
    context.run.inconclusive = context.run.inconclusive or next(iter(unseen.doubts), None)


def _note_gated(show: ScheduleResult, gated: dict[str, bool]) -> None:
    """For each operation that wrote, whether any of its statements has ever been held."""
    spoke = {(entry.actor, entry.index) for entry in show.log if entry.statement is not None}
    for actor, operations in show.operations.items():
        for index, operation in enumerate(operations):
            wrote = operation.outcome in ("ok", "true", "claimed", "taken_over", "released")
            # Creating a chat may well be nothing at all.
            if operation.op in WRITES and operation.op != "create_chat" and wrote:
                gated[operation.op] = gated.get(operation.op, False) or (actor, index) in spoke


def _finding(context: EngineContext, invariant: str, witness: Witness) -> Finding:
    show, count = witness.show, preemptions(witness.performance.turns)
    where = (
        f"{show.scenario.name}, schedule {witness.number}, {count} preemption{'s' * (count != 1)}"
    )
    finding = context.finding(show.judgement.violations[invariant], show.scenario, where)
    if show.cycle and invariant in ("no-leaked-error", "progress"):
        finding.summary = f"{finding.summary}\n{show.cycle}"
    finding.operations, finding.steps = show.case.history, show.steps()
    finding.schedule = [actor_name(actor) for actor in witness.schedule]
    return finding


def _find(runner: ScenarioRunner, scenario: Scenario, invariant: str, bound: int) -> Witness | None:
    """The failing schedule with the fewest preemptions, and if possible none left to chance."""
    found = None
    shows = itertools.islice(runner.explore(scenario, bound, 0, counted=False), _SHRINK_SCHEDULES)
    for number, (performance, show) in enumerate(shows, 1):
        if invariant in show.judgement.violations:
            found = found or Witness(performance, show, number)
            if not (witness := Witness(performance, show, number)).by_chance:
                return witness
        if is_stuck(show.case.history):
            break
    return found


def polished(
    runner: ScenarioRunner, invariant: str, witness: Witness, smaller: bool = True
) -> Finding:
    """Shrink it, count how often it repeats, and trace it to its source lines."""
    context, original = runner.context, witness.show.scenario
    if is_stuck(witness.show.case.history):
        return _finding(context, invariant, witness)

    def fails(candidate: Scenario) -> bool:
        nonlocal witness
        found = _find(runner, candidate, invariant, preemptions(witness.performance.turns))
        if found is None or (found.by_chance and not witness.by_chance):
            return False
        witness = found
        return True

    scenario = shrink(original, context.profile, fails, tries=40) if smaller else original
    if smaller and (plainer := with_own_handles(scenario)) != scenario and fails(plainer):
        scenario = plainer
    repeats, schedule, traced = 0, witness.schedule, False
    for _ in range(RERUNS if smaller else 1):
        runner.scheduler.tracing = not traced
        performance, show = runner.once(scenario, schedule)
        if invariant in show.judgement.violations:
            repeats += 1
            if not traced:
                witness, traced = Witness(performance, show, witness.number), True
        if is_stuck(show.case.history):
            break
    runner.scheduler.tracing = False
    finding = _finding(context, invariant, witness)
    if len(scenario.actors) < len(original.actors):
        finding.where = f"part of {finding.where}"
    finding.shrunk_from, finding.repeated = original, (repeats, RERUNS) if smaller else None
    return finding


def parts_of(scenario: Scenario) -> Iterator[Scenario]:
    """A crowd's scenario, cut down to each pair of its actors, and then to each three."""
    # A long script repeats one call, and has far too many schedules as it is.
    scripts = [each[:1] if len(each) > _LONGEST_SCRIPT else each for each in scenario.actors]
    for size in (2, 3):
        seen = set()
        for actors in itertools.combinations(scripts, size):
            # Actors that make the same operations stand in for one another, after the first few.
            kinds = tuple(tuple(each.op for each in script) for script in actors)
            if kinds not in seen or (size == 2 and len(scenario.actors) <= 5):
                seen.add(kinds)
                yield replace(scenario, actors=list(actors))


def pin_down(context: EngineContext, finding: Finding) -> bool:
    """Turn a contention finding into one that repeats, if the explorer can reach it."""
    if finding.scenario is None or context.why_not_steppable:
        return False
    with open_runner(context) as runner:
        for part in parts_of(finding.scenario):
            witness = _find(runner, part, finding.invariant, max(context.settings.preemptions, 2))
            if witness is not None:
                pinned = polished(runner, finding.invariant, witness)
                schedule = pinned.where[pinned.where.rindex(", schedule ") :]
                pinned.where = f"{finding.where}; then stepped{schedule}"
                for name in pinned.__struct_fields__:
                    setattr(finding, name, getattr(pinned, name))
                return True
    finding.beyond_explorer = True
    return False
