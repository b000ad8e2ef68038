"""concurrent-setup: instances that start at once on an empty database."""

import json
import shlex
import sys

import pytest
from paths import STORES

SETUPS = STORES / "setups.py"
QUICK = ("--seed", 1, "--actors", 2, "--preemptions", 1, "--json")
COUNTER = """
from deadheat.models import operation

class Model:
    count = 0

    @operation()
    def add(self):
        self.count += 1

    @operation()
    def total(self):
        return self.count
"""


@pytest.fixture
def db(request):
    return request.getfixturevalue("server_url") if request.param == "postgres" else "sqlite"


@pytest.mark.parametrize(
    ("store", "db", "words", "fixed"),
    [
        ("BrokenIfNotExists", "postgres", "start failed", "Locked"),
        ("BrokenLeavesItToTheOther", "postgres", "first claim failed", None),
        ("BrokenLooksThenCreates", "sqlite", "already exists", "Lite"),
        ("BrokenSeedsTwice", "sqlite", "then broke one-winner", None),
    ],
    indirect=["db"],
)
def test_a_race_in_the_start_is_stepped_and_replays(deadheat, store, db, words, fixed):
    done = deadheat("check", f"{SETUPS}:{store}", "--db", db, "--engine", "explore", *QUICK)
    [finding] = done.json["findings"]
    assert (finding["invariant"], finding["repeated"]) == ("concurrent-setup", [3, 3])
    assert words in finding["summary"]
    assert {step["actor"] for step in finding["steps"] if step.get("sql")} == {"a", "b"}
    for target, code in [(store, 1), (fixed, 0)] if fixed else []:
        replayed = deadheat("replay", finding["replay"], f"{SETUPS}:{target}", "--db", db)
        assert replayed.code == code, replayed.out


def test_a_fault_that_needs_no_race_is_not_blamed_on_the_start(deadheat):
    engines = ("--engine", "explore", "--engine", "contend", "--rounds", 1)
    done = deadheat("check", f"{SETUPS}:StartsWellAndAlwaysWins", *engines, *QUICK)
    assert (done.violated, done.json["invariants"]["concurrent-setup"]) == ({"one-winner"}, "held")


def test_it_is_not_called_held_by_an_engine_that_does_not_race_it(deadheat):
    done = deadheat("check", f"{SETUPS}:BrokenLooksThenCreates", "--engine", "model", "--json")
    assert (done.code, done.json["invariants"]["concurrent-setup"]) == (0, "not-checked")


def test_the_start_of_a_program_is_stepped(deadheat, server_url):
    target = "exec:" + shlex.join([sys.executable, str(SETUPS), "BrokenIfNotExists"])
    done = deadheat("check", target, "--db", server_url, "--engine", "explore", *QUICK)
    [finding] = done.json["findings"]
    assert (finding["invariant"], finding["repeated"]) == ("concurrent-setup", [3, 3])
    assert "create table" in finding["steps"][0]["sql"]


def test_contention_races_the_start_under_a_contract_of_ones_own(deadheat, tmp_path):
    (tmp_path / "model.py").write_text(COUNTER)
    target, own = f"{SETUPS}:BrokenCounter", ("--contract", "model.py:Model")
    done = deadheat("check", target, *own, "--engine", "contend", "--rounds", 1, *QUICK)
    assert done.violated == {"concurrent-setup"}
    path = tmp_path / done.json["findings"][0]["replay"]
    assert deadheat("replay", path, target, *own).code == 1

    replay = json.loads(path.read_text())
    replay["scenario"]["after"] = [{"op": "setup", "args": {}}]
    path.write_text(json.dumps(replay))
    refused = deadheat("replay", path, target, *own)
    assert refused.code == 2 and "not in the contract" in refused.err
