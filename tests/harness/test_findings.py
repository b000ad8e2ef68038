"""How a failing check tells of its fault, and the flags that narrow a run."""

import pytest
from paths import STORES

from deadheat.reference.regressions import CATALOGUE

RACY = f"{STORES}/sqlite_claims.py:BrokenImplicit"
ONE_PAIR = "persist of x1 x2 against append_once of x1, empty chat"


def test_one_fault_is_one_finding_with_its_race_marked(deadheat, server_url):
    target = ("regression:transcript-as-one-blob", f"--db={server_url}", "--contract=transcript")
    done = deadheat(
        "check", *target, "--engine=explore", "--preemptions=1", f"--scenario={ONE_PAIR}"
    )
    assert done.out.count("\nFAIL ") == 2, done.out
    assert "◄ this read goes stale" in done.out and "◄ this write comes in between" in done.out
    assert "Likely cause: lost update" in done.out and "seems to break these too" in done.out


def test_fail_fast_stops_at_the_first_finding(deadheat):
    done = deadheat("check", "regression:release-by-anyone", "--db=sqlite", "--fail-fast", "--json")
    assert (done.code, done.json["findings"][0].get("draft")) == (1, None)
    assert not any(run["operations"] for run in done.json["runs"] if run["engine"] == "faults")


def test_one_scenario_can_be_run_by_the_name_in_a_finding(deadheat):
    done = deadheat("check", RACY, "--scenario=claim by h1 against claim by h2, free", "--json")
    assert {run["engine"] for run in done.json["runs"]} == {"contend", "explore"}
    assert (done.code, done.violated) == (1, {"one-winner"})
    done = deadheat("check", RACY, "--scenario=on a message each", "--engine=explore")
    assert done.out.splitlines()[-1].startswith("PASS (only some scenarios were played)")
    done = deadheat("check", RACY, "--scenario=claim agianst claim")
    assert (done.code, "The nearest is 'claim" in done.err) == (2, True)


@pytest.mark.parametrize(
    "name", ["role-drift", "snapshot-burns-slots", "turn-finalizes-everything"]
)
def test_of_two_invariants_that_one_history_breaks_the_narrower_is_first(deadheat, name):
    flags = ["--engine=model", "--db=sqlite", "--contract=transcript", "--fail-fast", "--json"]
    first = deadheat("check", f"regression:{name}", *flags).json["findings"][0]
    assert first["invariant"] == CATALOGUE[name].breaks
