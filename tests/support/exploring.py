"""Driving the explorer from inside, on a real target."""

import itertools
from contextlib import contextmanager

from deadheat.harness.naming import resolve_target
from deadheat.models.result import Run
from deadheat.reports.text import result_text
from deadheat.stress.context import EngineContext, Settings
from deadheat.stress.explore.runner import open_runner
from deadheat.targets.environment import Environment


@contextmanager
def runner_for(target, db, contract):
    with Environment() as env:
        inspected = env.examine(resolve_target(target), [db])
        [source] = inspected.sources
        with source.scratch() as database:
            run = Run("explore", contract, source.kind)
            context = EngineContext(
                env, inspected, source, database, Settings(1), run, lambda *_: None
            )
            context.set_up()
            with open_runner(context) as runner:
                yield runner
            context.close()


def compare_reductions(runner, chosen, most):
    """How many scenarios were small enough to compare, and the schedules with and without."""
    compared, counts = 0, [0, 0]
    for scenario in chosen:
        ends = []
        for reduce in (False, True):
            runner.scheduler.reduce = reduce
            exploration = runner.explore(scenario, 99, 0, counted=False)
            shows = [show for _, show in itertools.islice(exploration, most)]
            if not exploration.exhausted:
                break
            ends.append([outcome_of(show) for show in shows])
        else:
            assert set(ends[0]) == set(ends[1]), scenario.name
            compared += 1
            counts = [total + len(each) for total, each in zip(counts, ends, strict=True)]
    return compared, *counts


def outcome_of(show):
    # Actors that are alike may trade places.
    blur = show.scenario.alike if len(show.scenario.actors) > 2 else 0
    results = [
        (op.actor, op.op, op.outcome if blur else result_text(op)) for op in show.case.history
    ]
    if blur:
        results = [(op, outcome) for _, op, outcome in results]
    return (tuple(sorted(results)), frozenset(show.judgement.violations))
