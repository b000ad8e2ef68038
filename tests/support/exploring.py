"""Driving the explorer from inside, on a real target."""

import itertools
from contextlib import contextmanager

from deadheat.harness.built_in_targets import resolve_target
from deadheat.models.result import Run
from deadheat.stress.subjects.store.context import EngineContext, Settings
from deadheat.stress.subjects.store.scenario_runner import ScenarioRunner, open_scheduler
from deadheat.targets.environment import Environment


@contextmanager
def scheduler_for(target, db, contract, own_contract=None):
    with Environment() as env:
        inspected = env.examine(resolve_target(target), [db], contract=own_contract)
        [source] = inspected.sources
        with source.scratch() as database:
            run = Run("explore", contract, source.kind)
            context = EngineContext(
                env, inspected, source, database, Settings(1), run, lambda *_: None
            )
            context.set_up()
            with open_scheduler(context) as scheduler:
                yield context, scheduler
            context.close()


def compare_reductions(context, scheduler, most):
    """How many scenarios were small enough to compare, and the schedules with and without."""
    compared, counts = 0, [0, 0]
    for scenario in context.scenarios.races(triples=True):
        ends = []
        for reduce in (False, True):
            scheduler.reduce = reduce
            exploration = ScenarioRunner(context, scheduler, scenario).search(99)
            played = list(itertools.islice(exploration, most))
            if not exploration.exhausted:
                break
            ends.append([outcome_of(result) for result in played])
        else:
            assert set(ends[0]) == set(ends[1]), scenario.name
            compared += 1
            counts = [total + len(each) for total, each in zip(counts, ends, strict=True)]
    return compared, *counts


def outcome_of(result):
    # Actors that are alike may trade places.
    blur = result.scenario.alike if len(result.scenario.actors) > 2 else 0
    ending = result.case.contract.wording.ending
    results = [(op.actor, op.op, op.outcome if blur else ending(op)) for op in result.case.history]
    if blur:
        results = [(op, outcome) for _, op, outcome in results]
    return (tuple(sorted(results)), frozenset(result.judgement.violations))
