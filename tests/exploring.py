"""Driving the explorer from inside, on a real target."""

import itertools
from contextlib import contextmanager

from deadheat.harness.naming import resolve_target
from deadheat.models.result import Run
from deadheat.models.wording import result_text
from deadheat.stress.bench import Bench, Settings
from deadheat.stress.explore.theatre import open_theatre
from deadheat.targets.lab import Lab


@contextmanager
def theatre_for(target, db, contract):
    with Lab() as lab:
        subject = lab.examine(resolve_target(target), [db])
        [source] = subject.sources
        with source.scratch() as database:
            run = Run("explore", contract, source.kind)
            bench = Bench(lab, subject, source, database, Settings(1), run, lambda *_: None)
            bench.set_up()
            with open_theatre(bench) as theatre:
                yield theatre
            bench.close()


def compare_reductions(theatre, chosen, most):
    """How many scenarios were small enough to compare, and the schedules with and without."""
    compared, counts = 0, [0, 0]
    for scenario in chosen:
        ends = []
        for reduce in (False, True):
            theatre.stage.reduce = reduce
            exploration = theatre.explore(scenario, 99, 0, counted=False)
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
