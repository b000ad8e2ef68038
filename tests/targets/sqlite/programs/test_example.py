"""The stores in examples/sqlite, on Bun and on Node, and one that is linked statically."""

import shlex
import subprocess

import pytest
from node_packages import SQLITE_EXAMPLE, node_modules
from paths import ROOT
from programs import need

SHALLOW = ("--db=sqlite", "--actors=2", "--preemptions=1", "--seed=1", "--json")


@pytest.fixture
def run(deadheat, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(node_modules(SQLITE_EXAMPLE) / ".bin"), prepend=":")
    return lambda *args: deadheat(*args, "--out", tmp_path, cwd=SQLITE_EXAMPLE)


def lanes(finding):
    return [(step["actor"], step.get("sql", "")) for step in finding["steps"]]


def test_the_bun_store_passes_all_four_engines(run):
    done = run("check", "exec:bun store.ts", *SHALLOW, "--rounds=1")
    assert done.code == 0, done.out + done.err
    runs = {each["engine"]: each for each in done.json["runs"] if each["operations"]}
    assert set(runs) == {"model", "contend", "explore", "faults"}
    assert runs["explore"]["schedules"] > 3 * runs["explore"]["scenarios"]
    assert {name for name, status in done.json["invariants"].items() if status != "held"} == {
        *("exact-clock", "concurrent-setup", "fencing-token", "renewal")
    }


@pytest.mark.parametrize(
    ("variant", "invariant", "sql"),
    [
        ("deferred", "no-leaked-error", "asks for the write lock: REPLACE INTO claim"),
        ("stale-membership", "eligibility", "begins to read: SELECT 1 FROM member"),
        ("bare-release", "release-rights", "asks for the write lock: DELETE FROM claim"),
    ],
)
def test_each_race_is_explored_and_replays_until_it_is_fixed(run, variant, invariant, sql):
    done = run("check", f"exec:bun {variant}.ts", *SHALLOW, "--engine=explore", "--fail-fast")
    (finding,) = [each for each in done.json["findings"] if each["invariant"] == invariant]
    assert finding["repeated"] == [10, 10]
    step = next(each for each in finding["steps"] if each.get("sql", "").startswith(sql))
    assert step["source"].startswith("claims.ts:")
    _, *replay, target = shlex.split(finding["command"])
    assert run(*replay, target).code == 1
    assert run(*replay, "exec:bun store.ts").code == 0


def test_better_sqlite3_is_stepped_through_npx_and_a_shell(run):
    def explore(begin):
        target = f"exec:sh -c 'npx --no -c \"node lease.mjs {begin}\"; exit'"
        return run("check", target, *SHALLOW, "--engine=explore")

    assert explore("immediate").code == 0
    (finding,) = explore("deferred").json["findings"]
    assert "SQLITE_BUSY" in finding["summary"]
    (refused,) = [each for each in finding["steps"] if "SQLITE_BUSY" in each.get("result", "")]
    assert refused["sql"].startswith("asks for the write lock: INSERT INTO lease")
    assert refused["source"] == "lease.mjs:9"


def test_a_statically_linked_program_is_stepped(deadheat, tmp_path):
    source = ROOT / "tests/stores/programs/lease.c"
    compiler = need("a C compiler with SQLite")
    command = [compiler, "-static", source, "-lsqlite3", "-lm", "-o", tmp_path / "lease"]
    subprocess.run(command, check=True, capture_output=True)
    engines = (*SHALLOW, "--engine=explore", "--engine=faults")
    assert deadheat("check", "exec:./lease 'begin immediate'", *engines).code == 0
    (finding,) = deadheat("check", "exec:./lease begin", *engines).json["findings"]
    assert (finding["invariant"], finding["repeated"]) == ("no-leaked-error", [10, 10])
    assert {sql for _, sql in lanes(finding)} == {
        "begins to read",
        "asks for the write lock",
        "commits",
    }


def test_the_example_has_the_starters_protocol_and_names_no_registry():
    starter = (ROOT / "harness/templates/typescript/protocol.ts").read_text()
    assert (SQLITE_EXAMPLE / "protocol.ts").read_text() == starter
    assert '"resolved"' not in (SQLITE_EXAMPLE / "package-lock.json").read_text()
