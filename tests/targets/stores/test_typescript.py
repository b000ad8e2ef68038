"""The example in examples/typescript, as its README runs it."""

import json
import shlex
import shutil

import pytest
from node_packages import EXAMPLE, node_modules, npm

SHALLOW = ("--actors", 2, "--preemptions", 1, "--seed", 1, "--json")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A built copy, so that no test process compiles over what another is running."""
    folder = tmp_path_factory.mktemp("typescript") / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (folder / "node_modules").symlink_to(node_modules())
    npm(folder, "run", "build")
    return folder


@pytest.fixture
def check(deadheat, example, server_url):
    def run(program, *flags):
        target = f"exec:node dist/{program}.js"
        return deadheat("check", target, "--db", server_url, *SHALLOW, *flags, cwd=example)

    return run


def held(outcome):
    assert outcome.code == 0, outcome.out + outcome.err
    return {name for name, status in outcome.json["invariants"].items() if status == "held"}


def test_the_correct_claims_pass_every_engine(check):
    outcome = check("store", "--contract", "claims", "--rounds", 3)
    assert held(outcome) >= {"one-winner", "repeat-claim", "expiry", "release-rights"}
    runs = {run["engine"]: run for run in outcome.json["runs"] if run["operations"]}
    assert set(runs) == {"model", "contend", "explore", "faults"}
    assert runs["explore"]["schedules"] > runs["explore"]["scenarios"]


def test_the_correct_transcript_passes(check):
    outcome = check("store", "--contract", "transcript", "--engine", "model")
    assert held(outcome) >= {"idempotent", "finalize-scope", "rejects-malformed", "any-text"}


@pytest.mark.parametrize("program", ["store", "pg-store"], ids=["postgres.js", "node-postgres"])
def test_a_drivers_transactions_are_stepped(deadheat, example, server_url, tmp_path, program):
    """One scenario, as a replay file: the explorer's own list takes far longer."""

    def on_chat(op, **args):
        return {"op": op, "args": {"chat": "chat", **args}}

    batches = [[{"id": f"{actor}{n}", "role": "user"} for n in (1, 2)] for actor in "ab"]
    scenario = {
        "contract": "transcript",
        "name": "two batches",
        "before": [on_chat("create_chat")],
        "actors": [[on_chat("persist", messages=batch)] for batch in batches],
        "after": [on_chat("read")],
    }
    target, file = f"exec:node dist/{program}.js", tmp_path / "batches.replay.json"
    found = {"invariant": "contiguous-batch", "engine": "explore", "database": "postgres"}
    file.write_text(json.dumps({"format": 1, "target": target, **found, "scenario": scenario}))
    outcome = deadheat("replay", file, target, "--db", server_url, "--json", cwd=example)
    assert held(outcome) >= {"contiguous-batch", "disjoint-positions", "no-lost-write"}
    # Were the statements not held one by one, there would be two: a then b, and b then a.
    assert outcome.json["runs"][0]["schedules"] > 2


def test_the_race_is_found_and_replayed_until_it_is_fixed(check, deadheat, example, server_url):
    narrow = ("--engine", "explore", "--scenario", "claim by h1 against claim by h2, expired")
    outcome = check("racy-store", "--contract", "claims", *narrow)
    assert outcome.code == 1
    (finding,) = [f for f in outcome.json["findings"] if f["invariant"] == "one-winner"]
    takers = {step["actor"] for step in finding["steps"] if step["sql"].startswith("update claim")}
    assert takers == {"a", "b"}

    _, *replay, target = shlex.split(finding["command"])
    again = deadheat(*replay, target, "--db", server_url, "--json", cwd=example)
    assert (again.code, again.violated) == (1, {"one-winner"})
    for program in ("store", "pg-store"):
        fixed = deadheat(*replay, f"exec:node dist/{program}.js", "--db", server_url, cwd=example)
        assert fixed.code == 0, fixed.out


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXAMPLE / "package-lock.json").read_text())["packages"]
    assert "node_modules/postgres" in packages
    assert not [name for name, package in packages.items() if "resolved" in package]
