"""Racing the start of a store: several new instances, each time on a new, empty database.

Each instance is created, runs `setup`, and makes its first write at once, because a set-up that
leaves the work to another instance may return before that one is done. Then one of them plays a
sequence of the contract, because set-ups that all succeed may still have stored something twice.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from ....models.history import Operation, overlapping
from ....models.judgement import Judgement, Violation
from ....models.setup import CONCURRENT_SETUP, SETUP, setup_scenario
from ....targets.actor import START_TIMEOUTS
from ....targets.case import Case, Instance
from ...search.exploration import NOT_INTERLEAVED, Exploration
from ...search.schedule import Schedule
from ...search.strategy import Rounds, Schedules
from ...search.subject import Act, Subject
from ...search.tree import Turn
from .context import EngineContext
from .crowd import Crowd
from .subject import ensure_actors, note_unseen, open_scheduler, run_scripts
from .trial import ScenarioTrial

#: Each try takes a new database and new processes, so there are far fewer than of other scenarios.
#: The explorer plays every schedule with one preemption, and others only up to this total.
_SCHEDULES = 25
_ROUNDS, _MOST_ACTORS, _RERUNS = 6, 4, 3
#: An actor is preempted only in this many calls: its set-up, and the next, which may set up lazily.
_PREEMPTED_CALLS = 2


def explore_setups(context: EngineContext, recorded: Sequence[int] = ()) -> None:
    """`recorded` is the schedule of a finding, which is tried before the search."""
    run, subject, bound = context.run, StartSubject(context, 2), context.settings.preemptions
    search = Exploration(lambda prefix, _: subject.play(prefix), min(bound, 1), alike=2)
    search.finish_within = _SCHEDULES
    run.preemptions, run.scenarios = bound, 1
    trials = itertools.chain(map(subject.play, [recorded] if recorded else []), search)
    with context.working():
        context.loop.run(Schedules(subject, trials, reruns=_RERUNS, enough_failures=1))
    if context.findings:
        return
    run.exhaustive, run.exhausted = search.exhausted, int(search.exhausted)
    run.missed = search.missed
    if not run.exercised.get(CONCURRENT_SETUP):
        context.none_held(" for starting", at_all=True)
    elif search.erratic or not search.interleaved:
        run.inconclusive = run.inconclusive or search.erratic or NOT_INTERLEAVED
    elif bound > 1 and not search.exhausted:
        context.gap("Two instances that start at once were searched with 1 preemption, not more.")


def contend_setups(context: EngineContext, rounds: int = _ROUNDS) -> None:
    subject = StartSubject(context, min(context.settings.actors, _MOST_ACTORS))
    trials = (subject.contend() for _ in itertools.count())
    with context.working():
        played = context.loop.run(Rounds(trials, rounds, reruns=_RERUNS, enough_failures=1))
    context.run.covered = f"{played} rounds of starting at once"
    if not (context.findings or context.run.exercised.get(CONCURRENT_SETUP)):
        context.gap(f"No two instances were starting at once in any of {rounds} rounds.")


class StartSubject(Subject[ScenarioTrial]):
    def __init__(self, context: EngineContext, actors: int) -> None:
        self._context, contract = context, context.contract
        self._scenario = setup_scenario(contract.name, actors)
        self._scripts = [[SETUP, *context.scenarios.first_write(each)] for each in (False, True)]
        self._sequence = next(iter(contract.sequences(context.profile)), [])
        #: What the store breaks even after a set-up that ran alone, which no race is to blame for.
        self._broken_anyway = self._violations(
            partial(context.instance("setup").calls, timeout=context.timeout)
        ).keys()

    def run(self, act: Act) -> ScenarioTrial:
        with self._empty_database() as empty, open_scheduler(empty) as scheduler:
            actors = ensure_actors(scheduler, len(self._scenario.actors))
            # A program that is starting is silent for long, and is not waiting for another actor.
            scheduler.waits_longest = empty.target.kind != "python"
            case = empty.new_case()
            schedule, operations = run_scripts(scheduler, case, self._scripts, act)
            note_unseen(self._context, scheduler)
            trial = self._judge(case, partial(scheduler.call_freely, actors[0]))
            # A start of one statement overlaps no other here, and has been tested all the same.
            sent_sql = any(entry.statement is not None for entry in scheduler.log)
            trial.judgement.exercised[CONCURRENT_SETUP] = int(sent_sql)
            turns = _with_fewer_options(schedule.turns)
            trial.schedule = Schedule(turns, schedule.partial or turns != schedule.turns)
            trial.operations, trial.log, trial.cycle = operations, scheduler.log, scheduler.cycle
            return trial

    def contend(self) -> ScenarioTrial:
        with self._empty_database() as empty, closing(Crowd(empty)) as crowd:
            crowd.race(self._scenario, case := empty.new_case())
            [first] = crowd.ensure_actors(1)
            return self._judge(case, partial(first.calls, timeout=empty.timeout))

    @contextmanager
    def _empty_database(self) -> Iterator[EngineContext]:
        context = self._context
        target = replace(context.target, starts_in_setup=True)
        with context.source.scratch() as database, closing(context.on(database, target)) as empty:
            empty.timeout *= START_TIMEOUTS
            yield empty

    def _judge(self, raced: Case, instance: Instance) -> ScenarioTrial:
        judgement = Judgement(self._context.profile, len(raced.history))
        setups = [each for each in raced.history if each.op == SETUP.op]
        judgement.exercised[CONCURRENT_SETUP] += overlapping(setups) > 0
        failed = [each for each in raced.history if self._is_to_blame(each)]
        if failed:
            judgement.report(CONCURRENT_SETUP, _reason(failed[0]), [*setups, failed[0]])
        elif all(each.error is None for each in setups) and not raced.stuck:
            for invariant, found in self._violations(instance).items():
                if invariant not in self._broken_anyway:
                    reason = f"The instances started, but then broke {invariant}: {found.reason}"
                    judgement.report(CONCURRENT_SETUP, reason, [*setups, *found.operations])
        return ScenarioTrial(self._scenario, raced, judgement, raced=[setups])

    def _is_to_blame(self, operation: Operation) -> bool:
        if operation.error is None or operation.error.kind == "unknown":
            return False
        return operation.op == SETUP.op or not self._broken_anyway

    def _violations(self, instance: Instance) -> dict[str, Violation]:
        """Those of one sequence of the contract, with all of its calls made by this instance."""
        context, case = self._context, self._context.new_case()
        for request in self._sequence:
            for _, args in case.calls([request]) if not case.stuck else ():
                for reply in instance([(request.op, args)]):
                    case.record("last", request, reply)
        return context.contract.judge(context.profile, case.history).violations


def _reason(operation: Operation) -> str:
    assert operation.error is not None
    call = "start" if operation.op == SETUP.op else f"first {operation.op}"
    ended = "never ended" if operation.error.kind == "stuck" else "failed"
    message = operation.error.message.strip() or "no message"
    return f"{operation.actor}'s {call} {ended} beside another instance's start: {message[:1500]}"


def _with_fewer_options(turns: Sequence[Turn]) -> list[Turn]:
    """Hide from the search each chance to preempt an actor that is well past its set-up."""
    calls: Counter[int] = Counter()
    kept: list[Turn] = []
    for turn in turns:
        calls[turn.actor] += turn.starts_a_call
        goes_on = bool(kept) and kept[-1].actor == turn.actor
        past = goes_on and calls[turn.actor] > _PREEMPTED_CALLS
        kept.append(turn._replace(options=(turn.actor,)) if past else turn)
    return kept
