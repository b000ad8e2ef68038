"""On MySQL too, the search that skips commuting steps reaches every outcome of the full one."""

import pytest
from generated_programs import programs, topics_of, what_is_lost

from deadheat.targets.stepping.footprint import NOTHING
from deadheat.targets.stepping.stepped_actor import Entry


def at(level, *statements):
    return [f"set session transaction isolation level {level}", "begin", *statements, "commit"]


#: Each needs one part of a footprint that the names in the statements do not give.
BY_HAND = {
    "a view of a view": (["select n from of_view"] * 2, ["update a set n = 5"]),
    "a trigger's other table": (["select n from a"] * 2, ["update b set n = 2"]),
    "a cascade": (["select who from child"] * 2, ["delete from parent where id = 1"]),
    "a function": (["select n from a"] * 2, ["select bump()"]),
    "a snapshot": (
        at("repeatable read", "select n from b", "select n from a"),
        ["update a set n = 5"],
    ),
    "a dirty read": (
        at("read uncommitted", "select n from a"),
        ["begin", "update a set n = 5", "rollback"],
    ),
    "a read that locks": (
        at("serializable", "select n from a", "select n from b"),
        ["select n from a for update skip locked"],
    ),
    "the check of a foreign key": (
        ["begin", "insert into late values (2)", "select n from a", "commit"],
        ["select id from parent for update skip locked"],
    ),
    "a connection that is closed": (
        ["begin", "select n from b for update", "select n from a"],
        ["select n from b for update skip locked"],
    ),
    "a table with no transactions": (
        ["begin", "insert into plain values (1)", "select n from a", "rollback"],
        ["select count(*) from plain"],
    ),
    "an odd name": (["select count(*) from `Odd-name`"] * 2, ["insert into `Odd-name` values (1)"]),
    "a comment that is run": (["select 1 /*! + n from a */"] * 2, ["update a set n = 5"]),
}


@pytest.mark.parametrize("topic", topics_of("mysql"))
def test_no_outcome_of_generated_programs_is_lost(topic, db):
    pair = programs("mysql", topic, seed=1)
    lost, full, reduced = what_is_lost("mysql", db, pair)
    assert not lost, pair
    assert reduced <= full


@pytest.mark.parametrize("name", BY_HAND)
def test_no_outcome_is_lost_that_the_text_would_hide(name, db):
    assert not what_is_lost("mysql", db, BY_HAND[name])[0]


def test_steps_on_different_tables_commute(db):
    _, full, reduced = what_is_lost(
        "mysql", db, (["update a set n = 2"] * 2, ["delete from log"] * 2)
    )
    assert reduced < full / 3


def test_footprints_that_are_too_small_would_lose_outcomes(monkeypatch, db):
    monkeypatch.setattr(Entry, "footprint", NOTHING)
    assert what_is_lost("mysql", db, BY_HAND["a view of a view"])[0]
