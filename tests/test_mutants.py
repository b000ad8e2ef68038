"""The mutation benchmark, on the mutants that only one scenario each can kill."""

import importlib
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def mutants(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("mutants")


def test_a_takeover_that_forgets_its_message_or_its_room_is_killed(mutants):
    made = mutants.mutants_of(mutants.REFERENCE, "sqlite", "claims")
    of_the_takeover = {
        each.site: each for each in made if each.statement.startswith("UPDATE dh_cl")
    }
    assert mutants.fate(of_the_takeover["dh_claim.message = :id"]) == ("killed", "model: expiry")
    in_any_room = of_the_takeover["dh_member.room = :in_room"]
    assert mutants.fate(in_any_room) == ("killed", "explore: eligibility")


def test_each_term_of_a_condition_is_dropped_by_itself(mutants):
    sql = "delete from t where a = 1 and exists (select from u where b or c) returning a"
    assert [each.site for each in mutants.mutations(sql)] == [
        *("a = 1", "b or c", "exists (select from u where b or c)")
    ]
