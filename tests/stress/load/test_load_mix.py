"""The workload that is derived from a contract's calls."""

import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest
from paths import ROOT, STORES

EXAMPLE, COUNTERS = ROOT / "examples/quota", STORES / "counters.py"
QUOTA = ("--contract", f"{EXAMPLE}/quota.py:Quota")


def test_the_correct_quotas_pass_in_teams_across_workers(load, deadheat, server_url):
    target = f"{EXAMPLE}/stores.py:Quotas"
    done = load(target, *QUOTA, "--db", server_url, "--claimers", 6, "--processes", 2, "--json")
    assert (done.code, done.json["invariants"]["matches-model"]) == (0, "held"), done.out
    [step] = done.json["load"]
    assert (step["workload"], step["concurrency"]) == ("mix", "greenlets")
    assert step["mix"].keys() >= {"spend", "total"} and step["figures"]["keys"] >= 2
    assert deadheat("verify", step["history"], *QUOTA).code == 0


def test_the_racy_quotas_fail_and_can_be_replayed(load, deadheat, server_url):
    common = (f"{EXAMPLE}/stores.py:Racy", *QUOTA, "--db", server_url, "--json")
    done = load(*common, "--claimers", 4, "--duration", 2)
    assert (done.code, done.violated) == (1, {"matches-model"})
    assert deadheat("replay", done.json["findings"][0]["replay"], *common).code == 1


@pytest.mark.parametrize("kind", ["exec", "http"])
@pytest.mark.parametrize(("store", "code"), [("Counters", 0), ("BrokenReadsThenWrites", 1)])
def test_programs_and_services(load, sqlite_url, kind, store, code):
    command = [sys.executable, str(COUNTERS), store]
    target = f"exec:{shlex.join(command)}"
    with ExitStack() as stack:
        if kind == "http":
            server = subprocess.Popen([*command, sqlite_url], stdout=subprocess.PIPE, text=True)
            stack.enter_context(server)
            stack.callback(server.kill)
            target = f"http://127.0.0.1:{int(server.stdout.readline())}"
        flags = ("--contract", f"{COUNTERS}:Counter", "--db", "sqlite", "--claimers", 4)
        done = load(target, *flags, "--duration", 1, "--json")
    assert (done.code, done.violated) == (code, {"matches-model"} if code else set()), done.out


@pytest.mark.parametrize(
    ("contract", "operations"), [("claims", {"claim", "release"}), ("transcript", {"persist"})]
)
def test_the_reference_passes_it_for_each_built_in_contract(load, server_url, contract, operations):
    flags = ("--contract", contract, "--workload", "mix", "--db", server_url, "--claimers", 5)
    done = load(*flags, "--duration", 1, "--json")
    assert done.code == 0, done.out
    assert done.json["load"][0]["mix"].keys() >= operations


def test_a_workload_of_another_contract_is_refused(load):
    done = load("--contract", "claims", "--workload", "hot-chat", "--db", "sqlite")
    assert done.code == 2 and "has no workload hot-chat. Use herd or" in done.err
