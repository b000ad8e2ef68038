"""Claims histories whose verdict is plain."""

import pytest
from histories import UNKNOWN, broken, op, said

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.history import Error
from deadheat.models.profile import Profile

SECOND = 10**9
WON, RELEASED = said("claimed"), said("released")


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
    [violation] = CLAIMS.judge(Profile(), herd).violations.values()
    assert violation.operations == [herd[7], herd[300]]
    assert "h7" in violation.reason
    assert "h300" in violation.reason
