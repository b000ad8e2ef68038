"""The linear judge, against a simulated queue and against a search that takes no shortcut."""

import random
import sys
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from queue_histories import (
    FAILED,
    FENCED,
    LONG,
    QUEUE,
    REJECTED,
    SECOND,
    UNKNOWN,
    Simulation,
    ack,
    advance,
    in_turn,
    miss,
    profile,
    put,
    take,
)

from deadheat.models.linearizability import Broken
from deadheat.models.queue.operations import FENCES, PUTS, TAKES, deliveries
from deadheat.models.queue.specification import ABSENT, JobCall, Specification, State, receipt_key
from deadheat.models.queue.timeline import Timeline


def simulated(chance, length, fifo=False):
    sweeps, fenced = chance.random() < 0.5, chance.random() < 0.5
    declared = profile(() if sweeps else ("reap",), promises=FENCED * fenced + ["fifo"] * fifo)
    return declared, Simulation(chance, sweeps, fenced).history(length)


def spoil(chance, history):
    """Change an answer or a time, or drop a call."""
    one = chance.choice(history)
    handed_out = [each for op in history if op.op in TAKES for each in deliveries(op.ok)]
    kind = chance.choice(["answer"] * 4 + ["drop", "time", "unknown"])
    if kind == "drop":
        history.remove(one)
    elif kind == "time":
        one.start = chance.randrange(0, 100 * len(history), 10)
        one.end = one.start + chance.choice([0, 20, 250])
    elif kind == "unknown" or one.error:
        one.ok, one.error = None, UNKNOWN
    elif one.op in TAKES:
        some = chance.choice([None, {"job": "j1"}, {"job": "j2"}, *handed_out])
        one.ok = some if one.op == "take" else deliveries(some)
    elif one.op == "put_once":
        one.ok = not one.ok
    elif one.op in FENCES:
        one.ok = chance.choice([True, False, None])
        one.error = REJECTED if one.ok is None and chance.random() < 0.3 else None


def lone_calls(history, timeline):
    def apart(one, other):
        return timeline.end(one) < other.start or timeline.end(other) < one.start

    answered = [op for op in history if op.error is None]
    return [op for op in answered if all(other is op or apart(op, other) for other in history)]


def some_order_fits(declared, history):
    """Every order of all the queue's calls, on the state of all its jobs. Each take that should
    find any ready job is put to every job."""
    timeline = Timeline(declared, [op for op in history if op.op == "advance"])
    lone = lone_calls(history, timeline)
    sweeps = sorted(op.start for op in lone if op.op == "reap") if "reap" in declared.ops else None
    fenced = frozenset(op for op in FENCES if declared.holds(FENCES[op]))
    spec = Specification(timeline, 3600 * SECOND, fenced, frozenset(), sweeps)
    unknown = [op for op in history if op.op in TAKES and op.error]
    calls = []
    for op in history:
        span, worker = (op.start, timeline.end(op), False), op.args.get("worker")
        if op.op in TAKES:
            for each in deliveries(op.ok):
                attempt = worker, receipt_key(each.get("receipt"))
                calls.append((each["job"], JobCall(*span, "take", op, attempt)))
        elif "job" in op.args:
            attempt = worker and (worker, receipt_key(op.args["receipt"]))
            answer = False if op.error == REJECTED else op.ok
            calls.append((op.args["job"], JobCall(*span, op.op, op, attempt, answer, op.uncertain)))
    jobs = sorted({job for job, _ in calls})
    for op in lone:
        if op.op in TAKES and len(deliveries(op.ok)) < op.args.get("limit", 1):
            earlier = [each for each in unknown if each.start < op.start]
            held = [State("running", None, each.start, timeline.end(each)) for each in earlier]
            if all(spec.due(each) < op.start for each in held):
                calls.append((None, JobCall(op.start, op.end, False, "miss", op)))

    @cache
    def fits(left, states):
        horizon = min((calls[index][1].end for index in left), default=None)
        for index in left:
            job, call = calls[index]
            if call.start > horizon:
                continue
            if job is None:
                had = {each["job"] for each in deliveries(call.source.ok)}
                missed = [each for name, each in zip(jobs, states, strict=True) if name not in had]
                options = [states] * all(spec.step(each, call) == each for each in missed)
            else:
                at = jobs.index(job)
                after = spec.step(states[at], call)
                after = after if isinstance(after, list) else [after]
                after = [each for each in after if not isinstance(each, Broken)]
                options = [(*states[:at], each, *states[at + 1 :]) for each in after]
            if any(fits(left - {index}, each) for each in options):
                return True
        return not left

    return fits(frozenset(range(len(calls))), (ABSENT,) * len(jobs))


def is_out_of_order(declared, history):
    """`fifo` by its definition, on every two jobs."""
    timeline = Timeline(declared, [op for op in history if op.op == "advance"])
    unknown = [op for op in history if op.op in TAKES and op.error]
    every = [op for op in history if op.op in PUTS and op.ok is not False]
    names = [op.args["job"] for op in every]
    puts = {op.args["job"]: op for op in every if names.count(op.args["job"]) == 1 and not op.error}

    def is_new(job, at):
        others = [op for op in history if op is not at and op.start <= at.end]
        handed_out = [each["job"] for op in others if op.op in TAKES for each in deliveries(op.ok)]
        return job not in handed_out + [op.args["job"] for op in others if op.op in FENCES]

    return any(
        older.end < puts[job].start
        and name not in got
        and is_new(name, op)
        and not any(u.start <= op.end and timeline.end(u) >= older.start for u in unknown)
        for op in lone_calls(history, timeline)
        if op.op in TAKES and (got := [each["job"] for each in deliveries(op.ok)])
        for job in got
        if job in puts and is_new(job, op)
        for name, older in puts.items()
    )


def agreed_verdict(chance):
    declared, history = simulated(chance, chance.randint(4, 16), fifo=True)
    for _ in range(chance.randint(1, 3)):
        spoil(chance, history)
    judgement = QUEUE.judge(declared, history)
    assert judgement.undecided is None
    assert (not judgement.violations.keys() - {"fifo"}) == some_order_fits(declared, history)
    assert ("fifo" in judgement.violations) == is_out_of_order(declared, history)
    return set(judgement.violations)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=False))
def test_the_judge_agrees_with_a_search_of_every_order(chance):
    agreed_verdict(chance)


def test_spoilt_histories_break_every_invariant_and_are_often_legal():
    verdicts = [agreed_verdict(random.Random(seed)) for seed in range(1500)]
    assert set().union(*verdicts) == QUEUE.invariants.keys() - {"progress", "concurrent-setup"}
    assert verdicts.count(set()) > 250


def test_a_correct_queue_gets_no_false_alarm():
    for seed in range(1000):
        judgement = QUEUE.judge(*simulated(random.Random(seed), 40, fifo=True))
        assert (judgement.violations, judgement.undecided) == ({}, None), seed


def backlog(size):
    """Many jobs run while many lone takes miss them: the worst case for putting each to each."""
    jobs = [f"j{number}" for number in range(size)]
    steps = [*map(put, jobs), *(take("a", job) for job in jobs), *(miss() for _ in jobs)]
    steps += [advance(LONG), *(take("b", job) for job in jobs)]
    return in_turn(*steps, *(step for job in jobs for step in (ack("b", job=job), miss())))


def one_job_many_times(size):
    steps = (step for n in range(size) for step in (take("a", receipt=n), miss(), advance(LONG)))
    return in_turn(put(), *steps)


def many_stale_calls(size):
    steps = [put(), take("a", receipt=0)]
    for number in range(1, size):
        steps += [advance(LONG), take("a", receipt=number), ack("a", FAILED, receipt=0)]
    return in_turn(*steps)


@pytest.mark.parametrize("history_of", [backlog, one_job_many_times, many_stale_calls])
def test_the_work_is_linear(history_of):
    def lines_run(size):
        history, count = history_of(size), 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            judgement = QUEUE.judge(profile(promises=["fifo"]), history)
        finally:
            sys.settrace(before)
        assert (judgement.violations, judgement.undecided) == ({}, None)
        return count

    assert lines_run(400) < 8.3 * lines_run(50)
