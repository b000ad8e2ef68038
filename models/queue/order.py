"""`fifo`: takes that are made one after another follow puts that were made one after another."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

from ..history import NEVER, Operation
from ..judgement import Judgement
from .operations import PUTS, TAKES


def check_order(
    jobs: Mapping[str, Sequence[Operation]],
    lone_takes: Iterable[Operation],
    unknown_takes: Sequence[tuple[int, int]],
    judgement: Judgement,
) -> None:
    """No take that runs alone hands out a new job while an older one has never been handed out.

    `unknown_takes` are the spans of the takes with unknown outcomes. Each may have had any job that
    was there. Stores differ in where a redelivered job goes, so only first deliveries count, and
    only of jobs that were put once.
    """
    lone = set(map(id, lone_takes))
    unknown = sorted(unknown_takes, key=itemgetter(1))
    unknown_ends = [end for _, end in unknown]
    #: From each of them on, the earliest start.
    unknown_starts = [NEVER] * (len(unknown) + 1)
    for index in reversed(range(len(unknown))):
        unknown_starts[index] = min(unknown[index][0], unknown_starts[index + 1])
    waits, firsts = [], []
    for job, operations in jobs.items():
        puts = [each for each in operations if each.op in PUTS and each.ok is not False]
        if len(puts) != 1 or (put := puts[0]).error is not None:
            continue
        others = [each for each in operations if each.op not in PUTS]
        first = min(others, key=lambda each: each.start, default=None)
        unknown_take = unknown_starts[bisect_left(unknown_ends, put.start)]
        waits.append((put.latest, min(first.start if first else NEVER, unknown_take), job, put))
        if first is not None and first.op in TAKES and id(first) in lone:
            firsts.append((put.start, job, put, first))
    waits.sort(key=itemgetter(0))
    firsts.sort(key=itemgetter(0))
    # Of the jobs that were put wholly before this one, only the one that waited longest matters.
    longest, older = None, 0
    for put_start, job, put, take in firsts:
        while older < len(waits) and waits[older][0] < put_start:
            if longest is None or waits[older][1] > longest[1]:
                longest = waits[older]
            older += 1
        if longest is None:
            continue
        judgement.exercised["fifo"] += longest[1] > put.latest
        if longest[1] > take.latest:
            reason = f"{take.args['worker']} was handed {job} before {longest[2]}, put earlier."
            judgement.report("fifo", reason, [longest[3], put, take])
