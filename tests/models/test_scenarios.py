"""The scenarios that are derived from a contract: what meets what, and what is left out."""

import re
from itertools import combinations_with_replacement

import pytest
from paths import ROOT

from deadheat.models.contracts import CONTRACTS, find_contract, parse_profile
from deadheat.models.derivation import Derivation
from deadheat.models.errors import UsageError

EVERY = [*CONTRACTS, f"{ROOT}/examples/quota/quota.py:Quota"]
CREATES = {"create", "create_queue"}


def derive(contract, without=(), waive=()):
    ops = [op for op in contract.operations if op not in without]
    profile = parse_profile({"ops": ops, "waive": list(waive)}, "a test")
    return Derivation(contract, profile), profile


def every_scenario(derived):
    return [*derived.races(triples=True), *derived.crowds(8), *derived.faults()]


def meetings(scenarios):
    return {tuple(sorted(script[0].op for script in each.actors)) for each in scenarios}


@pytest.mark.parametrize("name", EVERY, ids=lambda name: name.rpartition(":")[2])
def test_every_pair_with_a_writer_meets_on_one_key_and_across_two(name):
    contract = find_contract(name)
    # The clock moves only while nothing is in flight, and a key is created before its first use.
    racing = [op for op, each in contract.operations.items() if not each.moves_clock]
    due = {
        pair
        for pair in combinations_with_replacement(sorted(set(racing) - CREATES), 2)
        if any(contract.operations[op].writes for op in pair)
    }
    pairs = derive(contract)[0].pairs()
    across = [each for each in pairs if each.name.endswith("on two keys")]
    assert meetings(each for each in pairs if each not in across) == due
    assert meetings(across) == due


def test_pairs_are_dropped_by_rule_and_counted(tmp_path):
    (tmp_path / "flag.py").write_text(
        "from deadheat.models import operation\n"
        "class Flag:\n"
        "    up = False\n"
        "    @operation()\n"
        "    def hoist(self):\n"
        "        was, self.up = self.up, True\n"
        "        return was\n"
        "    @operation()\n"
        "    def look(self):\n"
        "        return self.up\n"
    )
    derived, _ = derive(find_contract(f"{tmp_path}/flag.py:Flag"))
    # In each of two states, three ordered pairs have the writer, and one mirrors another.
    assert [each.name for each in derived.pairs() if "two keys" not in each.name] == [
        "hoist() against hoist(), at the start",
        "hoist() against look(), at the start",
        "hoist() against hoist(), after hoist()",
        "hoist() against look(), after hoist()",
    ]
    assert (derived.dropped, derived.walk.depth) == (2, None)


def test_a_claim_is_raced_in_every_state_of_a_message():
    derived, _ = derive(CONTRACTS["claims"])
    states = {"free", "live", "released", "expired", "taken over"}
    assert {each.name for each in derived.walk.states} == states
    claims = [each for each in derived.pairs() if each.actors[0][0].op == "claim"]
    assert {each.name.rpartition(", ")[2] for each in claims} >= states


def variations():
    for contract in CONTRACTS.values():
        optional = [op for op, each in contract.operations.items() if not each.required]
        for without in [optional, *([op] for op in optional)]:
            yield pytest.param(contract, without, [], id=f"without {' '.join(without)}")
        for name in contract.invariants:
            yield pytest.param(contract, [], [name], id=f"{contract.name} waiving {name}")


@pytest.mark.parametrize(("contract", "without", "waive"), list(variations()))
def test_a_store_is_asked_only_what_it_offers_and_the_contract_covers(contract, without, waive):
    derived, profile = derive(contract, without, waive)
    assert derived.pairs() and derived.crowds(8) and derived.faults()
    for scenario in every_scenario(derived):
        assert {each.op for each in scenario.requests()} <= profile.ops, scenario.name
        # A retry may repeat a call that is not safe to repeat, and its error is then excused.
        assert contract.is_sound(scenario, profile) or "retried" in scenario.name, scenario.name


def test_an_unknown_contract_is_refused():
    with pytest.raises(UsageError, match=r"no contract 'claim'\. Did you mean claims"):
        find_contract("claim")


@pytest.mark.parametrize("name", ["claims", "queue"])
def test_no_handle_or_worker_has_the_name_of_an_actor(name):
    contract = find_contract(name)
    derived, _ = derive(contract)
    scenarios = every_scenario(derived)
    requests = [*derived.first_write(), *(each for s in scenarios for each in s.requests())]
    callers = set(filter(None, map(contract.caller, requests)))
    assert f"{contract.caller_argument[0]}2" in callers and callers.isdisjoint("abcdefgh")
    assert not any(re.search(r"by [a-h]\b", each.name) for each in scenarios)
