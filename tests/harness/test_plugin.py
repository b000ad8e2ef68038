"""The pytest plugin, as a user's own pytest run meets it."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from paths import DOCS, STORES

STORE = """
import os, sqlite3

class Leases:
    databases = ["sqlite"]
    waive = ["progress"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)

    def setup(self):
        self.db.execute("create table lease (id text primary key, holder text)")

    def claim(self, message, handle):
        sql = "insert into lease values (?, ?) on conflict do nothing"
        return self.db.execute(sql, (message, handle)).rowcount == 1

class Broken(Leases):
    def claim(self, message, handle):
        if self.db.execute("select 1 from lease where id = ?", (message,)).fetchall():
            return False
        self.db.execute("insert or replace into lease values (?, ?)", (message, handle))
        return True
"""
QUICK = 'engine="explore", actors=2'


@pytest.fixture
def project(tmp_path):
    """Writes files, runs a plain pytest on them, and gives each test's outcome and text."""

    def run(files, *flags):
        for name, text in {"store.py": STORE, "pytest.ini": "[pytest]", **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "pytest", "--junit-xml=junit.xml", *flags]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=500
        )
        run.output = done.stdout + done.stderr
        assert done.returncode in (0, 1), run.output
        outcomes = {}
        for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase"):
            name = case.get("classname") if case.get("name") == "replay" else case.get("name")
            outcomes[name] = next(((each.tag, each.text) for each in case), ("passed", ""))
        return outcomes

    return run


def test_a_run_that_does_not_use_it_imports_nothing_for_it(project):
    test = """
import sys

def test_light():
    assert {name for name in sys.modules if name.startswith("deadheat.")} == {
        "deadheat.harness", "deadheat.harness.plugin"}
    assert not {"locust", "gevent", "sqlalchemy", "psycopg", "msgspec"} & sys.modules.keys()
"""
    files = {"test_it.py": test, "data.json": '{"invariant": 1}', "bad.json": '"invariant" {'}
    assert project(files) == {"test_light": ("passed", "")}


def test_one_test_per_invariant_and_one_gate_per_store_under_xdist(project, tmp_path):
    test = f"""
from deadheat.harness.plugin import invariant_tests
from store import Leases

test_good = invariant_tests(Leases, {QUICK})
test_bad = invariant_tests("store.py:Broken", contract="claims", {QUICK})
test_cut = invariant_tests("store:Leases", contract="claims", budget=0.001)
test_missing = invariant_tests("store.py:Nothing", contract="claims")
"""
    counted = """
import os, subprocess
Popen = subprocess.Popen

def counted(command, *args, **options):
    if "deadheat.harness" in command:
        with open("runs", "a") as file:
            file.write("x")
    return Popen(command, *args, **options)

def pytest_runtest_setup():
    subprocess.Popen = counted
"""
    got = project({"tests/test_it.py": test, "conftest.py": counted}, "-n", "2")
    assert (tmp_path / "runs").read_text() == "xxxx"
    for name, outcome, words in [
        ("good[one-winner]", "passed", ""),
        ("good[progress]", "skipped", "waived"),
        ("good[expiry]", "skipped", "not checked: needs advance"),
        ("good[idempotent]", "skipped", "does not offer its contract"),
        ("good[queue]", "skipped", "does not offer its contract"),
        ("bad[one-winner]", "failure", "deadheat replay .deadheat/Broken-"),
        ("bad[no-leaked-error]", "passed", ""),
        ("cut[one-winner]", "failure", "INCONCLUSIVE"),
        ("missing[one-winner]", "failure", "has no class Nothing"),
    ]:
        assert got[f"test_{name}"][0] == outcome and words in got[f"test_{name}"][1], name


def test_without_a_contract_the_queues_invariants_are_one_test(project):
    test = f"""
from deadheat.harness.plugin import invariant_tests

flags = dict(engine="model", db="sqlite", seed=1)
test_good = invariant_tests("{STORES}/queues.py:Least", **flags)
test_bad = invariant_tests("{STORES}/queues.py:BrokenNeverRedelivers", **flags)
"""
    got = project({"test_it.py": test})
    assert (got["test_good[queue]"][0], got["test_bad[queue]"][0]) == ("passed", "failure")
    assert "FAIL redelivery" in got["test_bad[queue]"][1] and "test_good[one-worker]" not in got


def test_replay_files_are_tests_of_the_configured_target(project, deadheat, tmp_path):
    (tmp_path / "store.py").write_text(STORE)
    found = deadheat("check", "store.py:Broken", "--engine=explore", "--actors=2", "--json")
    replay = json.loads((tmp_path / found.json["findings"][0]["replay"]).read_text())
    hostile = json.dumps({**replay, "target": "exec:touch ran"})

    got = project({"other.replay.json": hostile, "broken.replay.json": "{"})
    assert "deadheat_target" in got["other.replay.json"][1]
    assert "is not a replay file" in got["broken.replay.json"][1]

    ini = "[pytest]\ndeadheat_target =\n  store.py:Leases\n  store.py:Broken"
    got = project({"renamed.json": json.dumps(replay, sort_keys=True), "pytest.ini": ini})
    assert "FAIL one-winner" in got["renamed.json"][1]
    assert "not configured" in got["other.replay.json"][1]

    got = project({}, "--deadheat-target=store.py:Leases", "other.replay.json")
    assert got == {"other.replay.json": ("passed", "")}
    assert not (tmp_path / "ran").exists()


OWN = """
import sqlite3
from deadheat.models import operation

class Once:
    done = False

    @operation()
    def first(self):
        was, self.done = self.done, True
        return not was

class Good:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)

    def setup(self):
        self.db.execute("create table done (key text primary key)")

    def first(self, key):
        return self.db.execute("insert or ignore into done values (?)", (key,)).rowcount == 1

class Racy(Good):
    def first(self, key):
        seen = self.db.execute("select 1 from done where key = ?", (key,)).fetchall()
        super().first(key)
        return not seen
"""


def test_a_contract_of_ones_own_as_a_class_a_string_or_a_default(project):
    test = f"""
from deadheat.harness.plugin import invariant_tests
from once import Good, Once, Racy

test_class = invariant_tests(Good, contract=Once, {QUICK})
test_string = invariant_tests(Racy, contract="once.py:Once", {QUICK})
test_default = invariant_tests(Racy, {QUICK})
test_missing = invariant_tests(Good, contract="once.py:Twice")
test_local = invariant_tests(Good, contract=(lambda: lambda: 0)())
"""
    settings = '[tool.deadheat]\ncontract = "tests/once.py:Once"'
    got = project({"tests/once.py": OWN, "tests/test_it.py": test, "pyproject.toml": settings})
    assert {name: got[name][0] for name in got if name.startswith("test_class")} == {
        f"test_class[{name}]": "passed" for name in ("matches-model", "no-leaked-error", "progress")
    } | {"test_class[concurrent-setup]": "skipped"}
    for name, words in [
        ("string", "--contract tests/once.py:Once"),
        ("default", "FAIL matches-model"),
        ("missing", "has no class Twice"),
        ("local", "cannot be loaded by another process"),
    ]:
        outcome, text = got[f"test_{name}[matches-model]"]
        assert outcome == "failure" and words in text, name


def test_a_replay_file_gets_its_contract_only_from_the_settings(project, deadheat, tmp_path):
    (tmp_path / "once.py").write_text(OWN)
    (tmp_path / "store.py").write_text(STORE)
    files = {}
    for name, *args in [
        ("own", "once.py:Racy", "--contract=once.py:Once"),
        ("c", "store.py:Broken"),
    ]:
        found = deadheat("check", *args, "--engine=explore", "--actors=2", "--json")
        files[f"{name}.replay.json"] = (tmp_path / found.json["findings"][0]["replay"]).read_text()

    def own(*flags):
        return project(files, "own.replay.json", *flags)["own.replay.json"]

    outcome, text = own("--deadheat-target=once.py:Good")
    assert outcome == "failure" and "--deadheat-contract" in text
    named = ["--deadheat-contract=other.py:Other", "--deadheat-contract=once.py:Once"]
    assert own("--deadheat-target=once.py:Good", *named) == ("passed", "")

    targets = "[pytest]\ndeadheat_target =\n  once.py:Racy\n  store.py:Broken\n"
    for settings in (
        {"pytest.ini": f"{targets}deadheat_contract = once.py:Once"},
        {"pytest.ini": targets, "pyproject.toml": '[tool.deadheat]\ncontract = "once.py:Once"'},
    ):
        got = project(settings)
        assert "FAIL matches-model" in got["own.replay.json"][1]
        assert "FAIL one-winner" in got["c.replay.json"][1]


def test_fixtures_and_the_examples_of_the_docs(project, postgres_server):
    page = (DOCS / "race.md").read_text()
    blocks = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    (racing,) = [block for block in blocks if "def test_deposits_add_up" in block]
    test = f"""
import pytest

@pytest.mark.parametrize("scratch_db", ["sqlite", "postgres"], indirect=True)
def test_scratch(scratch_db, request):
    assert scratch_db.startswith(request.node.callspec.id)
    assert scratch_db.startswith("sqlite") or ":{postgres_server.private.port}/" in scratch_db

def test_gate(gate):
    assert gate("store.py:Broken", expect="fail", {QUICK}).invariants["one-winner"] == "violated"

def test_gate_unexpected(gate):
    gate("store.py:Leases", budget=0.001, db="sqlite")
""".replace(QUICK, f'{QUICK}, db="sqlite"')
    url = postgres_server.private.url
    got = project({"test_it.py": test, "test_page.py": racing}, f"--deadheat-db={url}")
    assert {name for name, (outcome, _) in got.items() if outcome != "passed"} == {
        "test_gate_unexpected",
        "test_deposits_add_up",
    }
    assert "The verdict is inconclusive" in got["test_gate_unexpected"][1]
    assert "a: deposit" in got["test_deposits_add_up"][1]
    assert url.split(":")[2].partition("@")[0] not in project.output
    assert len(got) == 5


def test_an_expected_failure_stays_out_of_the_step_summary(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := tmp_path / "summary.md"))
    test = f"""
def test_both(gate):
    gate("store.py:Broken", expect="fail", {QUICK})
    gate("store.py:Leases", {QUICK})
"""
    assert project({"test_it.py": test})["test_both"][0] == "passed"
    assert "PASS" in summary.read_text() and "FAIL" not in summary.read_text()


def test_what_a_race_masked_is_shown_although_its_test_passes(project):
    test = """
import sqlite3, uuid

def token(url):
    sqlite3.connect(url.removeprefix("sqlite:///")).execute("select 1")
    return uuid.uuid4()

def test_tokens(race):
    race(None, token, token, db="sqlite")
"""
    project({"test_it.py": test})
    assert "test_tokens: race() passed" in project.output
    assert "Masked as generated: result of a" in project.output

    short = "--override-ini=deadheat_short_summary=true"
    project({}, short)
    assert "1 pass masked values" in project.output and "race() passed" not in project.output
    project({}, short, "--verbosity=1")
    assert "Masked as generated: result of a" in project.output
