"""`renew` and `fencing-token`: on histories, and on stores that had such names before."""

import json

import pytest
from histories import UNKNOWN, broken, op, said
from paths import STORES

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.profile import Profile

WON, LOST = said("claimed"), said("lost")


def in_turn(*calls):
    """Each call is seconds to advance, or an operation, a handle and a result."""
    history = []
    for number, call in enumerate(calls):
        span = (2 * number, 2 * number + 1)
        if isinstance(call, int):
            history.append(op("advance", *span, call))
        else:
            name, handle, result = call
            ending = {"error": result} if result is UNKNOWN else {"ok": result}
            history.append(op(name, *span, "m", handle, **ending))
    return history


A_WINS, B_WINS, B_LOSES = ("claim", "a", WON), ("claim", "b", WON), ("claim", "b", LOST)
RENEWED, REFUSED = ("renew", "a", True), ("renew", "a", False)


@pytest.mark.parametrize(
    ("legal", "calls"),
    [
        (True, [REFUSED, A_WINS, 200, RENEWED, 200, B_LOSES, 200, B_WINS, REFUSED]),
        (True, [A_WINS, 400, RENEWED, 200, B_LOSES]),
        (True, [A_WINS, 400, REFUSED, B_WINS]),
        (True, [A_WINS, 200, ("renew", "a", UNKNOWN), 200, B_LOSES]),
        (True, [A_WINS, 200, ("renew", "a", UNKNOWN), 200, B_WINS]),
        (False, [RENEWED]),
        (False, [A_WINS, REFUSED]),
        (False, [A_WINS, ("renew", "b", True)]),
        (False, [A_WINS, ("release", "a", True), RENEWED]),
        (False, [A_WINS, 400, B_WINS, RENEWED]),
        (False, [A_WINS, 200, RENEWED, 200, B_WINS]),
        (False, [A_WINS, 100, RENEWED, 400, B_LOSES]),
        (False, [A_WINS, 400, RENEWED, B_WINS]),
        (False, [A_WINS, 200, ("renew", "b", False), 200, B_LOSES]),
    ],
)
def test_renewal(legal, calls):
    assert broken("claims", in_turn(*calls), ttl=300) == (set() if legal else {"renewal"})
    assert broken("claims", in_turn(*calls), ttl=300, waive=["renewal"]) == set()


def test_a_renewal_and_a_takeover_that_race_cannot_both_succeed():
    history = in_turn(A_WINS, 400, RENEWED, B_WINS)
    history[2].end = history[3].end
    assert broken("claims", history, ttl=300) == {"renewal"}


def test_with_renewal_waived_two_winners_are_still_caught():
    history = in_turn(A_WINS, RENEWED, B_WINS)
    assert broken("claims", history, ttl=300, waive=["renewal"]) == {"one-winner"}


def test_a_partial_history_may_begin_with_a_renewal():
    assert broken("claims", in_turn(RENEWED, B_LOSES), ttl=300, partial=True) == set()
    assert broken("claims", in_turn(RENEWED, B_WINS), ttl=300, partial=True) == {"renewal"}


def win(handle, token):
    return "claim", handle, said("claimed", token=token)


RELEASED = ("release", "a", True)


@pytest.mark.parametrize(
    ("legal", "calls"),
    [
        (True, [win("a", -5), RELEASED, win("a", 0), 400, win("a", 2.0), 400, win("b", 2**70)]),
        (True, [win("a", 1), ("claim", "a", said("held", token=1)), ("claim", "a", said("held"))]),
        (True, [win("a", 1), 400, ("claim", "c", UNKNOWN), 400, win("b", 3)]),
        (False, [win("a", 1), RELEASED, win("b", 1)]),
        (False, [win("a", 2), 400, win("b", 1)]),
        (False, [win("a", 1), 400, win("a", 1)]),
        (False, [win("a", 1), RENEWED, 400, win("b", 1)]),
        (False, [win("a", 1), ("claim", "a", said("held", token=2))]),
        *((False, [win("a", token)]) for token in (None, "1", True, 1.5)),
        (False, [("claim", "a", True)]),
    ],
)
def test_tokens_are_judged_only_where_they_are_promised(legal, calls):
    found = broken("claims", in_turn(*calls), ttl=300, promises=["fencing-token"])
    assert found == (set() if legal else {"fencing-token"})
    assert broken("claims", in_turn(*calls), ttl=300) == set()


def test_one_win_does_not_test_the_tokens():
    profile = Profile(promises=frozenset({"fencing-token"}))
    assert "fencing-token" not in CLAIMS.judge(profile, in_turn(win("a", 1), B_LOSES)).exercised


@pytest.mark.parametrize(("second", "status"), [(8, "held"), (7, "violated")])
def test_verify_reads_tokens_and_renewals(deadheat, tmp_path, second, status):
    lines = [{"format": 1, "contract": "claims", "promises": ["fencing-token"]}]
    for each in in_turn(win("a", 7), RENEWED, RELEASED, win("b", second)):
        lines.append({key: getattr(each, key) for key in each.__struct_fields__ if key != "error"})
    (tmp_path / "history").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert deadheat("verify", "history", "--json").json["invariants"]["fencing-token"] == status


UNRELATED = """
import datetime, runpy

class Store(runpy.run_path({claims!r})["Immediate"]):
    def claim(self, message, handle):
        won = super().claim(message, handle)
        return {{"outcome": "claimed" if won else "lost", "token": "the same each time"}}

    waive = ["repeat-claim"]
    {renew}
"""


@pytest.mark.parametrize(
    ("renew", "note"),
    [
        ("def renew(self, certificate): raise AssertionError", "renew(certificate), which was"),
        ("def renew(self, message, handle): return datetime.date.today()", "neither true nor"),
    ],
    ids=["other parameters", "other result"],
)
def test_a_store_with_an_unrelated_renew_and_token_keeps_its_verdict(
    deadheat, tmp_path, renew, note
):
    source = UNRELATED.format(claims=str(STORES / "sqlite_claims.py"), renew=renew)
    (tmp_path / "store.py").write_text(source)
    engines = ("--engine", "model", "--engine", "explore", "--actors", 2, "--preemptions", 1)
    done = deadheat("check", "store.py:Store", *engines, "--json")
    assert done.code == 0, done.out
    assert {done.json["invariants"][name] for name in ("renewal", "fencing-token")} == {
        "not-checked"
    }
    assert [note in each for each in done.json["notes"]] == [True]
