"""Which steps of a finding are marked, and what kind of race it is called."""

import pytest

from deadheat.models.result import Fault, Step
from deadheat.stress.findings.cause import Clues, mark_cause
from deadheat.stress.findings.key_steps import key_steps

BALANCE = "select balance from account where id = 1"
ON_CALL = 'select count(*) from "public"."doctor" where on_call'


def steps(*lines):
    """A line is `actor sql`, with `!` after the sql where the call ends."""
    return [
        Step(line[0], "f()", line[2:].removesuffix("!"), returned="true" * line.endswith("!"))
        for line in lines
    ]


def marked(found):
    return [number for number, step in enumerate(found, 1) if step.mark]


@pytest.mark.parametrize(
    ("kind", "read", "mine", "theirs"),
    [
        ("check then write", "select from lease", *["insert into lease values (1)"] * 2),
        ("lost update", BALANCE, *[f"update account set balance = {n} where id = 1" for n in "12"]),
        (
            "write skew",
            ON_CALL,
            *[f"update doctor set on_call = false where id = {n}" for n in "12"],
        ),
    ],
)
def test_a_race_is_marked_and_named(kind, read, mine, theirs):
    found = steps(f"a {read}", f"b {read}", f"b {theirs}!", f"a {mine}!")
    assert mark_cause(found, deadlock=False).startswith(f"Likely cause: {kind}. a ")
    assert marked(found) == [1, 3]


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        # Nothing is lost of an update that computes its value.
        ["update account set balance = balance - 1 where id = 1"] * 2,
        # These may well be the same row, so it is no write skew.
        [f"update account set balance = 0 where {it}" for it in ("id in (1, 2)", "id = 1")],
    ],
)
def test_a_narrower_kind_is_named_only_if_it_is_sure(mine, theirs):
    found = steps(f"a {BALANCE}", f"b {BALANCE}", f"b {theirs}!", f"a {mine}!")
    assert "check then write" in mark_cause(found, deadlock=False)


def test_a_write_to_another_row_or_a_read_that_waited_is_no_race():
    write = "update account set balance = 1 where id ="
    apart = steps(f"a {BALANCE}", f"b {write} 2!", f"a {write} 1!")
    locked = f"a {BALANCE} for update"
    waited = steps("b begin", f"b {write} 1", locked, "b commit!", "a (goes on)", f"a {write} 1!")
    assert mark_cause(apart, deadlock=False) == mark_cause(waited, deadlock=False) == ""


@pytest.mark.parametrize(
    ("clues", "marks"),
    [(Clues(), []), (Clues(["stock"]), [1, 3]), (Clues(["sale", "stock"], {"a": 2}), [1, 3])],
)
def test_of_several_races_only_the_one_that_did_the_harm_is_marked(clues, marks):
    writes = ["update stock set n = n - 1", "insert into sale values (1)!"]
    reads = ["a select n from stock", "a select from sale"]
    found = steps(*reads, *(f"{actor} {sql}" for actor in "ba" for sql in writes))
    assert (bool(mark_cause(found, False, None, clues)), marked(found)) == (bool(marks), marks)


def test_a_write_counts_from_its_commit():
    write = "update account set balance = 1 where id = 1"
    late = steps("b begin", f"b {write}", f"a {BALANCE}", "b commit!", f"a {write}!")
    early = steps("b begin", f"b {write}", "b commit!", f"a {BALANCE}", f"a {write}!")
    assert "lost update" in mark_cause(late, deadlock=False) and marked(late) == [2, 3]
    assert (mark_cause(early, deadlock=False), marked(early)) == ("", [])


def test_other_tables_and_words_in_strings_mark_nothing():
    found = steps(
        f"a {BALANCE}", "b insert into log values ('update account')!", "a delete from x!"
    )
    assert (mark_cause(found, deadlock=False), marked(found)) == ("", [])


def test_a_program_that_cannot_get_the_write_lock_is_told_to_begin_immediate():
    read, write = "begins to read", "asks for the write lock"
    found = steps(f"a {read}", f"b {read}", f"b {write}", "b commits!", f"a {write}!")
    found[-1].result = "error SQLITE_BUSY_SNAPSHOT"
    assert "BEGIN IMMEDIATE" in mark_cause(found, deadlock=False) and marked(found) == [1, 3]


def test_deadlocks_and_faults_have_their_own_kinds():
    torn = steps("a begin", "a insert into t values (1)", "a commit", "a begin")
    assert "lock order" in mark_cause([], deadlock=True)
    assert "committed at step 3" in mark_cause(torn, False, Fault("kill", 5))
    assert "retry after a commit" in mark_cause(torn[:3], False, Fault("lose-reply", 3))
    assert mark_cause(torn[:2], False, Fault("kill", 3)) == ""


def test_a_call_that_went_out_is_a_key_step():
    charge, write = "(outside pay) POST /from x", "update account set paid = true"
    found = steps(f"a {BALANCE}", f"b {charge}", f"b {write}!", f"a {charge}", "a select 1!")
    cause = mark_cause(found, deadlock=False)
    assert key_steps(found, cause, ["(outside pay)"]) == [1, 3, 5, 4, 2]
