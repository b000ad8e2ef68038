"""What the queue contract forbids and allows, one small history for each rule."""

import pytest
from queue_histories import (
    FAILED,
    FENCED,
    QUEUE,
    REJECTED,
    SECOND,
    UNKNOWN,
    ack,
    advance,
    extend,
    fail,
    in_turn,
    miss,
    profile,
    put,
    put_once,
    reap,
    take,
    take_many,
)

RUNNING = [put(), take("a")]
EXPIRED = [*RUNNING, advance(31)]
TAKEN_OVER = [*EXPIRED, take("b")]
RETAKEN = [put(), take("a", receipt=1), advance(31), take("a", receipt=2)]
SWEEPS, FENCES, FIFO = {"without": ()}, {"promises": FENCED}, {"promises": ["fifo"]}
NO_CLOCK = {"without": ("reap", "advance")}


def judged(steps, declared=None, gap=10):
    return QUEUE.judge(profile(**declared or {}), in_turn(*steps, gap=gap))


BROKEN = {
    "two takes at once": ("one-worker", [put(), (take("a"), take("b"))]),
    "before the ttl": ("one-worker", [*RUNNING, advance(29), take("b")]),
    "after an extend": ("one-worker", [*RUNNING, advance(20), extend("a"), advance(20), take("b")]),
    "a refused extend": ("one-worker", [*RUNNING, extend("a", False)]),
    "twice in a batch": ("one-worker", [put(), take_many("a", 2, "x", "x")]),
    "over the limit": ("one-worker", [put(), put("y"), take_many("a", 1, "x", "y")]),
    "never put": ("only-what-was-put", [take("a")]),
    "put later": ("only-what-was-put", [take("a"), put()]),
    "put elsewhere": ("only-what-was-put", [put(queue="other"), take("a")]),
    "after an ack": ("done-stays-done", [*RUNNING, ack("a"), advance(), take("b")]),
    "after a silent ack": ("done-stays-done", [*RUNNING, ack("a", None), advance(), take("b")]),
    "an ack and a sweep": ("done-stays-done", [*EXPIRED, (ack("a"), reap()), take("b")], SWEEPS),
    "an ack and a take": (
        "done-stays-done",
        [*EXPIRED, (ack("a"), take("b")), advance(), take("c")],
    ),
    "a refused ack": ("done-stays-done", [*RUNNING, ack("a", False)]),
    "a lone miss": ("no-lost-job", [put(), miss()]),
    "a miss, though it comes later": ("no-lost-job", [put(), miss(), take("a"), ack("a")]),
    "a short batch": ("no-lost-job", [put(), put("y"), take_many("a", 2, "x")]),
    "lost in a take": ("no-lost-job", [put(), take("a", UNKNOWN), advance(), miss()]),
    "lost in a fail": ("no-lost-job", [*RUNNING, fail("a", UNKNOWN), advance(), miss()]),
    "a torn put_once": ("no-lost-job", [put_once(UNKNOWN), put_once(False), advance(), miss()]),
    "expired for good": ("redelivery", [*RUNNING, advance(), miss()]),
    "failed for good": ("redelivery", [*RUNNING, fail("a"), advance(), miss()]),
    "swept for good": ("redelivery", [*EXPIRED, reap(), advance(), miss()], SWEEPS),
    "a late ack said false": ("redelivery", [*EXPIRED, ack("a", False), advance(), miss()]),
    "two say true": ("put-once", [(put_once(True), put_once(True))]),
    "none says true": ("put-once", [(put_once(False), put_once(False))]),
    "true while running": ("put-once", [*RUNNING, put_once(True)]),
    "false when done": ("put-once", [*RUNNING, ack("a"), put_once(False)]),
    "a stale ack": ("fenced-ack", [*TAKEN_OVER, ack("a")], FENCES),
    "of the same worker": ("fenced-ack", [*RETAKEN, ack("a", receipt=1)], FENCES),
    "a silent stale ack": ("fenced-ack", [*TAKEN_OVER, ack("a", None), advance(), miss()], FENCES),
    "an ack and a takeover": ("fenced-ack", [*EXPIRED, (ack("a"), take("b"))], FENCES),
    "a silent stale fail": ("fenced-fail", [*TAKEN_OVER, fail("a", None), take("c")], FENCES),
    "a stale extend": ("fenced-extend", [*TAKEN_OVER, extend("a")], FENCES),
    "the newer first": ("fifo", [put(), put("y"), take("a", "y")], FIFO),
    "a rejected ack": ("no-leaked-error", [*RUNNING, ack("a", REJECTED)]),
    "an ack that fails": ("no-leaked-error", [*RUNNING, ack("a", FAILED)]),
    "a fenced ack that fails": ("no-leaked-error", [*TAKEN_OVER, ack("a", FAILED)], FENCES),
}
LEGAL = {
    "a miss beside another call": ([put(), (miss(), put("y"))],),
    "a miss beside a call on another queue": ([put(), (miss(), put("y", queue="other"))],),
    "a short batch beside another call": ([put(), put("y"), (take_many("a", 2, "x"), miss())],),
    "a late ack that lands": ([*EXPIRED, ack("a"), advance(), miss()], FENCES),
    "a late ack that does not": ([*EXPIRED, ack("a", False), take("b")], FENCES),
    "a silent late ack that lands": ([*EXPIRED, ack("a", None), advance(), miss()], FENCES),
    "a silent late ack that does not": ([*EXPIRED, ack("a", None), take("b")], FENCES),
    "a rejected stale ack": ([*TAKEN_OVER, ack("a", REJECTED), ack("b")], FENCES),
    "an unfenced ack and a takeover": ([*EXPIRED, (ack("a"), take("b")), advance(), miss()],),
    "a back-off after a fail": ([*RUNNING, fail("a"), advance(600), miss(), advance(), take("b")],),
    "a back-off after expiry": ([*EXPIRED, miss(), advance(), take("b")],),
    "no sweep yet": ([*RUNNING, advance(), miss()], SWEEPS),
    "a sweep too early": ([*RUNNING, reap(), advance(), miss()], SWEEPS),
    "a sweep that skips": ([*EXPIRED, (reap(), put_once(False)), advance(), miss()], SWEEPS),
    "an unknown take": ([put(), take("a", UNKNOWN), advance(10), miss()],),
    "an unknown put that landed": ([put(answer=UNKNOWN), miss(), take("a")],),
    "an unknown put that did not": ([put(answer=UNKNOWN), advance(), miss()],),
    "put again when done": ([*RUNNING, ack("a"), put_once(True), take("b")],),
    "any order": ([put(), put("y"), take("a", "y")],),
    "puts at once": ([(put(), put("y")), take("a", "y")], FIFO),
    "a redelivery goes last": ([*RUNNING, put("y"), fail("a"), take("b", "y")], FIFO),
    "a partial history": ([ack("a"), take("b", "y"), put_once(False, "z")], {"partial": True}),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken(name):
    invariant, *case = BROKEN[name]
    judgement = judged(*case)
    assert (set(judgement.violations), judgement.undecided) == ({invariant}, None)
    assert judgement.violations[invariant].operations


@pytest.mark.parametrize("name", LEGAL)
def test_legal(name):
    judgement = judged(*LEGAL[name])
    assert (judgement.violations, judgement.undecided) == ({}, None)


def test_every_invariant_has_a_broken_history():
    assert {case[0] for case in BROKEN.values()} == QUEUE.invariants.keys() - {
        "progress",
        "concurrent-setup",
    }


@pytest.mark.parametrize("name", BROKEN)
def test_a_waiver_hides_no_fault_of_another_job(name):
    invariant, steps, *declared = BROKEN[name]
    other = "one-worker" if invariant == "only-what-was-put" else "only-what-was-put"
    more = [put("z"), take("c", "z"), take("d", "z")] if other == "one-worker" else [take("c", "z")]
    judgement = judged([*steps, *more], dict(*declared, waive=[invariant]))
    assert other in judgement.violations and invariant not in judgement.violations


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ([*TAKEN_OVER, ack("a"), advance(), take("c")], "stale ack said true after another worker"),
        ([*RETAKEN, fail("a", None, receipt=1), take("b")], "fail took effect after the same"),
        ([*TAKEN_OVER, ack("b"), fail("a", None), take("c")], "stale fail took effect"),
        ([*TAKEN_OVER, extend("a", FAILED)], "stale extend ended in an error"),
        ([put(), put(), take("a"), take("b")], "put again while it was unfinished"),
    ],
)
def test_what_is_not_promised_is_a_note(steps, note):
    judgement = judged(steps)
    assert not judgement.violations and [note in each for each in judgement.notes] == [True]


def test_a_stale_call_that_changes_nothing_is_no_note():
    assert judged([*TAKEN_OVER, ack("a", None), advance(), take("c")]).notes == []


def test_without_advance_a_job_that_does_not_come_back_leaves_the_verdict_open():
    failed = [*RUNNING, fail("a"), miss()]
    assert "Offer advance" in judged(failed, NO_CLOCK).undecided
    assert judged([*failed, take("b")], NO_CLOCK).undecided is None
    assert set(judged(failed, NO_CLOCK, gap=4000 * SECOND).violations) == {"redelivery"}


def test_real_time_ends_an_attempt():
    assert not judged([*RUNNING, take("b")], NO_CLOCK, gap=31 * SECOND).violations
    assert judged([*RUNNING, take("b")], NO_CLOCK, gap=29 * SECOND).violations


def test_only_what_was_put_to_the_test_counts():
    alone = judged([*RUNNING, ack("a")]).exercised
    assert alone.keys() == {"only-what-was-put", "no-leaked-error", "progress"}
    whole = judged([*RUNNING, miss(), ack("a"), miss()]).exercised
    assert whole.keys() - alone.keys() == {"one-worker", "done-stays-done", "no-lost-job"}
