"""The mutation benchmark's rules, and its way from a rule to a verdict."""

import importlib
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def mutants(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("mutants")


def test_a_takeover_that_forgets_its_message_is_made_and_killed(mutants):
    [mutant] = [
        each
        for each in mutants.mutants_of(mutants.REFERENCE, "sqlite", "claims")
        if each.statement.startswith("UPDATE dh_claim SET holder")
        and each.site == "dh_claim.message = :message_id"
    ]
    assert mutants.fate(mutant) == ("killed", "model: expiry")


def test_each_term_of_a_condition_is_dropped_by_itself(mutants):
    sql = "delete from t where a = 1 and exists (select from u where b or c) returning a"
    assert [each.site for each in mutants.mutations(sql)] == [
        *("a = 1", "b or c", "exists (select from u where b or c)")
    ]
