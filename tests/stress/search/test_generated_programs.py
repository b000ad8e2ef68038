"""The search that skips commuting steps reaches every outcome that the full one does."""

import pytest
from generated_programs import programs, topics_of, what_is_lost

from deadheat.targets.stepping.footprint import NOTHING
from deadheat.targets.stepping.stepped_actor import Entry

CASES = [(kind, topic) for kind in ("sqlite", "postgres") for topic in topics_of(kind)]
#: Each needs one part of a PostgreSQL footprint that the statements' text does not give.
BY_HAND = {
    "a view of a view": (["select n from of_view"] * 2, ["update a set n = 5"]),
    "a trigger's other table": (["select n from a"] * 2, ["update b set n = 2"]),
    "a lock that is given up": (["select caught()", "select 1 from b"], ["update a set n = 5"]),
    "a cascade": (["select who from child"] * 2, ["delete from parent where id = 1"]),
    "a deferred key": (
        ["begin", "insert into late values (2)", "select n from a", "commit"],
        ["delete from parent where id = 2"],
    ),
    "a snapshot": (
        ["begin isolation level repeatable read", "select n from b", "select n from a", "commit"],
        ["update a set n = 5"],
    ),
    "the start of a transaction": (
        ["begin", "select n from a", "insert into stamped (who) values ('x')", "commit"],
        ["begin", "insert into stamped (who) values ('y')", "commit"],
    ),
    "a skipped lock": (
        ["begin", "select n from b for update", "select n from a", "commit"],
        ["select n from locking"],
    ),
    "a connection that is closed": (
        ["begin", "select n from b for update", "select n from a"],
        ["select n from b for update nowait"],
    ),
    "an odd name": (['select count(*) from "Odd$name"'] * 2, ['insert into "Odd$name" values (1)']),
}


@pytest.mark.parametrize(("kind", "topic"), CASES)
def test_no_outcome_of_generated_programs_is_lost(kind, topic, server_url):
    pair = programs(kind, topic, seed=1)
    lost, full, reduced = what_is_lost(kind, kind if kind == "sqlite" else server_url, pair)
    assert not lost, pair
    assert reduced <= full


@pytest.mark.parametrize("name", BY_HAND)
def test_no_outcome_is_lost_that_the_text_would_hide(name, server_url):
    assert not what_is_lost("postgres", server_url, BY_HAND[name])[0]


def test_footprints_that_are_too_small_would_lose_outcomes(monkeypatch, server_url):
    monkeypatch.setattr(Entry, "footprint", NOTHING)
    assert what_is_lost("postgres", server_url, BY_HAND["a view of a view"])[0]
