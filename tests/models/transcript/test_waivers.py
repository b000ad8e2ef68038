"""A waiver relaxes its own invariant, and all the others are still judged."""

import pytest
from histories import Transcript, body, broken, generated, judged, op, rows
from histories import brute_force as strictly
from msgspec.structs import replace
from waived_stores import WaivedTranscript, brute_force

from deadheat.models.history import Error

ABOUT_ORDER = ("stable-order", "contiguous-batch", "atomic-batch")
NO_ROLE, EDITED = {"id": "x"}, body("a", n=2)


class InAnyOrder(WaivedTranscript):
    def fits(self, operation, answer):
        if operation.op != "read":
            return answer == operation.ok
        return sorted(map(repr, answer)) == sorted(map(repr, operation.ok))


def about_one_message(history, key):
    for each in history:
        if each.op == "read" and each.error is None:
            yield replace(each, ok=[row for row in each.ok if row["message"]["id"] == key])
        elif sent := [m for m in each.args.get("messages", ()) if m["id"] == key]:
            yield replace(each, args={**each.args, "messages": sent})
        elif each.args.get("message", {}).get("id") == key:
            yield each


@pytest.mark.parametrize("waived", ABOUT_ORDER)
def test_a_waiver_of_order_allows_no_more_than_any_order_would(waived):
    caught = 0
    for seed in range(1000):
        history = generated(Transcript, seed)
        found = judged("transcript", Transcript.opening() + history, waived).violations
        parts = [history]
        if waived == "atomic-batch":
            parts = [list(about_one_message(history, key)) for key in "wxyz"]
        if not all(brute_force(InAnyOrder(None), part) for part in parts):
            assert found, (seed, history)
            caught += 1
        assert not (found and strictly(Transcript, history)), (seed, found, history)
    assert caught > 50


def persist(start, *bodies, error=None):
    sent = [body(each) if isinstance(each, str) else each for each in bodies]
    return op("persist", start, start + 1, "c", sent, error=error)


def read(start, *bodies):
    return op("read", start, start + 1, "c", ok=rows(*bodies))


@pytest.mark.parametrize(
    ("waived", "excused", "then", "invariant"),
    [
        ("idempotent", [persist(0, "a"), persist(2, "a")], [read(4, *"aaa")], "no-lost-write"),
        ("idempotent", [persist(0, "a")], [read(4, *"aa")], "no-lost-write"),
        (
            "idempotent",
            [persist(0, "a"), persist(2, "a"), read(4, *"aa")],
            [persist(6, *"bc"), read(8, *"aacb")],
            "contiguous-batch",
        ),
        (
            "insert-only",
            [persist(0, "a"), persist(2, EDITED), read(4, EDITED)],
            [persist(6, "b"), read(8, "b")],
            "no-lost-write",
        ),
        (
            "no-lost-write",
            [persist(0, "a"), persist(2, "b"), read(4, "b")],
            [read(6)],
            "stable-order",
        ),
        (
            "rejects-malformed",
            [persist(0, "a", NO_ROLE), read(2, "a", NO_ROLE)],
            [persist(4, "b"), read(6, "a", NO_ROLE)],
            "no-lost-write",
        ),
        (
            "rejects-malformed",
            [persist(0, "a", NO_ROLE, error=Error("rejected")), read(2, "a")],
            [persist(4, *"bc"), read(6, *"ab")],
            "atomic-batch",
        ),
        (
            "any-text",
            [persist(0, body("a", text="\0")), read(2, body("a", text=""))],
            [read(4)],
            "no-lost-write",
        ),
    ],
)
def test_judging_goes_on_after_a_waived_fault(waived, excused, then, invariant):
    assert broken("transcript", excused, waive=[waived]) == set()
    assert invariant in broken("transcript", excused + then, waive=[waived])


def test_a_store_that_appends_every_snapshot_is_judged_at_any_size():
    keys, history, log = [f"m{n}" for n in range(40)], [], []
    for n in range(1, 41):
        log += keys[:n]
        history += [persist(4 * n, *keys[:n]), read(4 * n + 2, *log)]
    assert broken("transcript", history, waive=["idempotent"]) == set()
    history[-1].ok.pop()
    assert "no-lost-write" in broken("transcript", history, waive=["idempotent"])


def test_what_a_waiver_cannot_explain_is_undecided():
    judgement = judged("transcript", [read(0, "never-sent")], "no-lost-write")
    assert not judgement.violations
    assert "waiver of no-lost-write" in judgement.undecided


@pytest.mark.parametrize("waived", ["idempotent", "insert-only", "no-lost-write"])
def test_accepting_a_malformed_write_is_a_fault_under_any_other_waiver(waived):
    history = [persist(0, "a"), persist(2, "a"), read(4, "a"), persist(6, "b", NO_ROLE)]
    assert broken("transcript", history, waive=[waived]) == {"rejects-malformed"}


def test_a_copy_of_one_message_does_not_stand_in_for_another():
    history = [persist(0, *"ab"), persist(2, "a"), read(4, *"aa")]
    assert "no-lost-write" in broken("transcript", history, waive=["idempotent", "stable-order"])


def test_without_atomic_batches_a_resent_message_still_moves_only_to_the_end():
    history, waive = [persist(0, *"ab"), persist(2, "b")], ["idempotent", "atomic-batch"]
    assert broken("transcript", [*history, read(4, *"abb")], waive=waive) == set()
    history = [persist(0, "a"), persist(2, "b"), persist(4, "b"), read(6, *"ba")]
    assert broken("transcript", history, waive=waive) == {"contiguous-batch"}
