"""The example in examples/typescript, as its README runs it."""

import json
import shlex
import shutil

import pytest
from node_packages import EXAMPLE, node_modules, npm

SHALLOW = ("--actors", 2, "--preemptions", 0, "--seed", 1, "--json")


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
    outcome = check("store", "--contract", "claims")
    assert held(outcome) >= {"one-winner", "repeat-claim", "expiry", "release-rights"}
    runs = {run["engine"]: run for run in outcome.json["runs"] if run["operations"]}
    assert set(runs) == {"model", "contend", "explore", "faults"}
    assert runs["explore"]["schedules"] > runs["explore"]["scenarios"]


@pytest.mark.parametrize("program", ["store", "pg-store"], ids=["postgres.js", "node-postgres"])
def test_the_correct_transcript_passes_through_the_proxy(check, program):
    outcome = check(program, "--contract", "transcript", "--engine", "explore")
    assert held(outcome) >= {"contiguous-batch", "no-lost-write", "finalize-scope", "gapless"}
    (run,) = outcome.json["runs"]
    assert run["schedules"] > run["scenarios"]


def test_the_race_is_found_and_replayed_until_it_is_fixed(check, deadheat, example, server_url):
    narrow = ("--engine", "explore", "--waive", "release-rights", "--waive", "repeat-claim")
    outcome = check("racy-store", "--contract", "claims", *narrow, "--preemptions", 1)
    assert outcome.code == 1
    (finding,) = [f for f in outcome.json["findings"] if f["invariant"] == "one-winner"]
    takers = {step["actor"] for step in finding["steps"] if step["sql"].startswith("update claim")}
    assert takers == {"a", "b"}

    _, *replay, target = shlex.split(finding["command"])
    again = deadheat(*replay, target, "--db", server_url, "--json", cwd=example)
    assert (again.code, again.violated) == (1, {"one-winner"})
    fixed = deadheat(*replay, "exec:node dist/store.js", "--db", server_url, cwd=example)
    assert fixed.code == 0, fixed.out


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXAMPLE / "package-lock.json").read_text())["packages"]
    assert "node_modules/postgres" in packages
    assert not [name for name, package in packages.items() if "resolved" in package]
