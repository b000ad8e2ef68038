"""A waiver relaxes its own invariant, and all the others are still judged."""

import pytest
from histories import broken, judged, op, said

WON, STEALS = said("claimed"), said("claimed", previous_holder="a")


def claim(start, handle, ok):
    return op("claim", start, start + 1, "m", handle, ok=ok)


def test_with_the_exact_clock_waived_the_boundary_alone_is_left_open():
    early = [claim(0, "a", WON), op("advance", 2, 3, 9.999), claim(4, "b", WON)]
    assert set(judged("claims", early, "receipts").violations) == {"exact-clock"}
    assert not judged("claims", early, "exact-clock").violations
    early[1].args["seconds"] = 9
    assert set(judged("claims", early, "exact-clock").violations) == {"expiry"}


@pytest.mark.parametrize(
    ("waived", "excused", "then", "invariant"),
    [
        (
            "one-winner",
            [claim(0, "a", WON), claim(2, "b", WON)],
            [op("release", 4, 5, "m", "c", ok=True)],
            "release-rights",
        ),
        (
            "expiry",
            [claim(0, "c", WON), op("advance", 2, 3, 1), claim(4, "a", WON)],
            [claim(6, "b", STEALS)],
            "one-winner",
        ),
    ],
)
def test_judging_goes_on_after_a_waived_fault(waived, excused, then, invariant):
    assert broken("claims", excused, ttl=300, waive=[waived]) == set()
    assert invariant in broken("claims", excused + then, ttl=300, waive=[waived])
