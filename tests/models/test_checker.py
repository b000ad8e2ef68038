"""The checker: against brute force, and on histories whose verdict is plain."""

import random

import pytest
from histories import (
    UNKNOWN,
    Claims,
    Transcript,
    body,
    broken,
    brute_force,
    generated,
    op,
    rows,
    said,
)

from deadheat.models.checker import judge
from deadheat.models.history import NEVER, Error
from deadheat.models.linearizability import Broken, Call, plain_search, search
from deadheat.models.profile import Profile

SECOND = 10**9
WON, RELEASED = said("claimed"), said("released")


@pytest.mark.parametrize(("contract", "model"), [("claims", Claims), ("transcript", Transcript)])
def test_the_checker_agrees_with_brute_force(contract, model):
    verdicts = []
    for seed in range(2500):
        history = generated(model, seed)
        legal = brute_force(model, history)
        found = broken(contract, model.opening() + history, ttl=10, promises=["exact-clock"])
        if legal or not model.leaves_open(history):
            assert legal == (not found), (seed, found, history)
            verdicts.append(legal)
    assert 200 < sum(verdicts) < len(verdicts) - 200


class Register(Call):
    value: int = 0


def register(state, call):
    if call.eager:
        return state if state == call.value else Broken("register", "")
    return call.value


def test_the_fast_search_agrees_with_the_plain_one():
    verdicts = set()
    for seed in range(3000):
        rng, calls = random.Random(seed), []
        for _ in range(7):
            start, reads = rng.randint(0, 20), rng.random() < 0.5
            end = NEVER if not reads and rng.random() < 0.2 else start + rng.randint(0, 8)
            calls.append(Register(start, end, reads, rng.randint(0, 2)))
        verdicts.add(fits := plain_search(calls, 0, register))
        assert search(calls, 0, register).fits == fits, seed
    assert verdicts == {True, False}


def claim(start, end, handle, ok=None, error=None):
    return op("claim", start, end, "m", handle, ok=ok, error=error)


def room(*handles):
    return [
        *(op("join", -9, -8, "r", h) for h in handles),
        op("post", -7, -6, "r", "q", "", ok="m"),
    ]


HELD_BY_A = [claim(0, 1, "a", WON)]
RECEIPT = {"kind": "claimed", "message": "m", "by": "a"}
TAKEOVER = said("claimed", previous_holder="a")


@pytest.mark.parametrize(
    ("invariant", "history"),
    [
        (None, [*HELD_BY_A, claim(1, 1, "b", False), claim(2, 3, "a", True)]),
        (None, [claim(5, 6, "a", WON), claim(0, 5, "b", said("lost", holder="a"))]),
        ("one-winner", [claim(6, 7, "a", WON), claim(0, 5, "b", said("lost", holder="a"))]),
        ("one-winner", [*HELD_BY_A, claim(0, 1, "b", WON)]),
        ("one-winner", [*HELD_BY_A, claim(0, 1, "b", said("lost", holder="c"))]),
        ("one-winner", [claim(0, 1, "a", False), claim(0, 1, "b", False)]),
        (None, [claim(0, 1, "a", error=UNKNOWN), claim(5, 6, "b", said("lost", holder="a"))]),
        (None, [claim(0, None, "a", error=UNKNOWN), claim(5, 6, "b", WON)]),
        ("no-leaked-error", [claim(0, 1, "a", error=Error("failed")), claim(5, 6, "b", False)]),
        ("no-leaked-error", [claim(0, 1, "a", error=Error("rejected"))]),
        ("progress", [claim(0, None, "a", error=Error("stuck"))]),
        ("repeat-claim", [*HELD_BY_A, claim(2, 3, "a", WON)]),
        ("expiry", [*HELD_BY_A, op("advance", 2, 3, 299), claim(4, 5, "b", TAKEOVER)]),
        ("expiry", [*HELD_BY_A, op("advance", 2, 3, 301), claim(4, 5, "b", False)]),
        ("expiry", [claim(0, 1, "b", TAKEOVER)]),
        (None, [*HELD_BY_A, claim(301 * SECOND, 302 * SECOND, "b", TAKEOVER)]),
        (None, [*HELD_BY_A, claim(299 * SECOND, 301 * SECOND, "b", TAKEOVER)]),
        (None, [*HELD_BY_A, claim(299 * SECOND, 301 * SECOND, "b", False)]),
        ("expiry", [*HELD_BY_A, claim(301 * SECOND, 302 * SECOND, "b", False)]),
        (
            "repeat-claim",
            [
                *(*HELD_BY_A, op("advance", 2, 3, 200), claim(4, 5, "a", said("held"))),
                *(op("advance", 6, 7, 200), claim(8, 9, "b", said("lost"))),
            ],
        ),
        ("release-rights", [*HELD_BY_A, op("release", 2, 3, "m", "b", ok=True)]),
        ("release-rights", [*HELD_BY_A, op("release", 2, 3, "m", "a", ok=False)]),
        (None, [*room("a"), *HELD_BY_A, op("release", 2, 3, "m", "q", ok=RELEASED)]),
        ("eligibility", [*room("b"), *HELD_BY_A]),
        ("eligibility", [*room("a"), claim(0, 1, "q", said("refused", reason="not_member"))]),
        (None, [*room("a"), claim(0, 9, "a", WON), op("leave", 1, 2, "r", "a")]),
        (
            "eligibility",
            [
                *(*room("a"), claim(0, 9, "a", WON), op("leave", 1, 2, "r", "a")),
                op("inbox", 3, 4, "q", ok=[]),
            ],
        ),
        (None, [*room("a"), *HELD_BY_A, op("inbox", 3, 4, "q", ok=[RECEIPT])]),
        ("receipts", [*room("a"), *HELD_BY_A, op("inbox", 3, 4, "q", ok=[])]),
        ("receipts", [*room("a"), *HELD_BY_A, op("inbox", 3, 4, "a", ok=[RECEIPT])]),
        (
            "receipts",
            [
                *(*HELD_BY_A, op("claim", 2, 3, "n", "a", ok=WON)),
                op("inbox", 4, 5, "q", ok=[{**RECEIPT, "message": "n"}, RECEIPT]),
            ],
        ),
    ],
)
def test_claims(invariant, history):
    assert broken("claims", history, ttl=300) == ({invariant} if invariant else set())
    if invariant:
        assert broken("claims", history, ttl=300, waive=[invariant]) == set()


def test_a_herd_with_two_winners_is_proved_by_those_two():
    herd = [claim(n, 1000, f"h{n}", said("lost", holder="h7")) for n in range(500)]
    herd[7].ok = herd[300].ok = WON
    [violation] = judge("claims", Profile(), herd).violations.values()
    assert violation.operations == [herd[7], herd[300]]
    assert "h7" in violation.reason
    assert "h300" in violation.reason


def test_a_search_that_runs_out_of_steps_gives_no_verdict():
    calls = [Register(0, 9, False, n) for n in range(1, 25)] + [Register(10, 11, True, 0)]
    assert search(calls, 0, register, effort=1000).fits is None


def persist(start, end, *keys, error=None):
    return op("persist", start, end, "c", [body(key) for key in keys], error=error)


def read(start, *bodies):
    return op("read", start, start + 1, "c", ok=rows(*bodies))


def placed(start, **positions):
    entries = [{"message": body(key), "position": at} for key, at in positions.items()]
    return op("read", start, start + 1, "c", ok=entries)


def once(start, key, ok):
    return op("append_once", start, start + 5, "c", body(key), ok=ok)


SECRET = {"role": "user", "content": "my card is 4111 1111 1111 1111"}


@pytest.mark.parametrize(
    ("invariant", "history"),
    [
        (None, [persist(0, 9, "a", "b"), persist(0, 9, "c"), read(1, "c"), read(10, *"cab")]),
        (None, [persist(0, 1, "a", error=UNKNOWN), read(2), read(4, "a")]),
        (None, [op("persist", 0, 1, "c", [body("a", n=1.0, m=2)]), read(2, body("a", m=2, n=1))]),
        ("no-lost-write", [op("persist", 0, 1, "c", [body("a", n=1)]), read(2, body("a", n=True))]),
        ("no-lost-write", [persist(0, 1, "a"), persist(0, 1, "b"), read(2, "b")]),
        ("contiguous-batch", [persist(0, 9, "a", "b"), persist(0, 9, "c"), read(10, *"acb")]),
        ("atomic-batch", [persist(0, 9, "a", "b"), read(1, "a"), read(10, *"ab")]),
        ("stable-order", [persist(0, 9, "a"), persist(0, 2, "b"), read(3, "b"), read(10, *"ab")]),
        ("idempotent", [once(0, "a", True), once(0, "a", True), read(9, "a")]),
        ("idempotent", [persist(0, 1, "a"), persist(2, 3, "a"), read(9, *"aa")]),
        (
            "insert-only",
            [
                persist(0, 1, "a"),
                op("persist", 2, 3, "c", [body("a", n=2)]),
                read(4, body("a", n=2)),
            ],
        ),
        (
            "finalize-scope",
            [
                *(
                    persist(0, 1, "a"),
                    op("finalize", 2, 3, "c", "a", "user", body("a", n=2), ok=True),
                ),
                read(4, "a"),
            ],
        ),
        ("role-consistent", [persist(0, 1, "a"), op("count_user_messages", 2, 3, "c", ok=2)]),
        ("disjoint-positions", [persist(0, 1, "a", "b"), placed(2, a=1, b=1)]),
        (None, [persist(0, 1, "a", "b"), placed(2, a=10, b=25)]),
        (
            "slot-economy",
            [
                *(persist(0, 1, "a"), persist(2, 3, "a", "b"), persist(4, 5, "a", "b", "c")),
                *(placed(6, a=1, b=3, c=6), op("next_position", 8, 9, "c", ok=7)),
            ],
        ),
        ("rejects-malformed", [op("persist", 0, 1, "c", [SECRET])]),
        (
            None,
            [op("persist", 0, 1, "c", [SECRET], error=Error("rejected", "keys: role, content"))],
        ),
        (
            "no-payload-in-errors",
            [op("persist", 0, 1, "c", [SECRET], error=Error("rejected", "my card is 4111 111…"))],
        ),
    ],
)
def test_transcripts(invariant, history):
    assert broken("transcript", history) == ({invariant} if invariant else set())
    if invariant:
        assert broken("transcript", history, waive=[invariant]) == set()


def test_a_waiver_hides_no_other_fault():
    behind = [persist(0, 9, "a"), persist(0, 2, "b"), read(3, "b"), read(10, *"ab")]
    lost = [*behind, persist(11, 12, "c"), read(13, *"ab")]
    assert broken("transcript", lost, waive=["stable-order"]) == {"no-lost-write"}


def test_many_overlapping_batches_are_judged_by_the_final_order():
    keys = [(f"x{n}", f"y{n}") for n in range(200)]
    writes = [persist(0, 9, *pair) for pair in keys]
    final = [key for pair in reversed(keys) for key in pair]
    assert broken("transcript", [*writes, read(10, *final)]) == set()
    final[101], final[102] = final[102], final[101]
    assert broken("transcript", [*writes, read(10, *final)]) == {"contiguous-batch"}
