"""Transcript histories whose verdict is plain."""

import pytest
from histories import UNKNOWN, body, broken, op, rows

from deadheat.models.history import Error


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


def test_two_copies_of_a_turns_message_are_its_finalising_only_in_place_of_another():
    history = [persist(0, 1, "a"), op("persist_turn", 2, 3, "c", [body("b")], ["b"])]
    assert broken("transcript", [*history, read(4, *"abb")]) == {"idempotent"}
    assert broken("transcript", [*history, read(4, *"bb")]) == {"finalize-scope"}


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


def test_a_store_may_give_positions_in_some_reads_only():
    history = [persist(0, 1, "a"), placed(2, a=1), persist(4, 5, "a"), read(6, "a")]
    assert broken("transcript", history, waive=["stable-order"]) == set()


def test_the_role_column_is_still_judged_after_a_malformed_write_was_accepted():
    drifted = body("a", "tool")
    history = [persist(0, 1, "a"), read(2, "a")]
    history.append(op("finalize", 4, 5, "c", "a", "user", drifted, ok=True))
    history.append(op("read", 6, 7, "c", ok=[{"message": drifted, "role": "user"}]))
    assert broken("transcript", history) == {"rejects-malformed", "role-consistent"}
