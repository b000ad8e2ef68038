"""A pass says how little it tested, and a failing environment is blamed on no store."""

import re
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from paths import STORES

from deadheat.models.profile import Profile
from deadheat.models.result import Run, conclude
from deadheat.reports.tables import coverage
from deadheat.stress.search.exploration import Exploration
from deadheat.stress.search.schedule import Schedule
from deadheat.stress.search.tree import Turn

HEAD = f"""
import os, signal, sys, time
sys.path.insert(0, {str(STORES)!r})
import postgres_claims, sqlite_claims, transcripts
"""
# It keeps its claims in files, so it has no SQL at which to inject a fault.
PROGRAM = """
import json, os, sys
def claim(message, handle):
    try:
        os.symlink(handle, message)
    except FileExistsError:
        return os.readlink(message) == handle
    return True
for call in map(json.loads, sys.stdin):
    about = {"ops": ["claim", "relase"], "databases": ["sqlite"], "promise": []}
    answer = claim(**call["args"]) if call["op"] == "claim" else about
    print(json.dumps({"ok": answer}), flush=True)
"""


@pytest.fixture
def check(deadheat, tmp_path):
    def run(store, *flags, command="check"):
        (tmp_path / "store.py").write_text(HEAD + store)
        return deadheat(command, "store.py:Store", *flags)

    return run


LITE = "class Store(sqlite_claims.Immediate):\n    pass\n"


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("check", ["--engine=model", "--engine=contend"], "PASS (races were only sampled)"),
        ("check", ["--engine=model"], "PASS (nothing contended"),
        ("check", ["--engine=explore"], "PASS  store.py"),
        ("load", ["--claimers=1", "--duration=0.3"], "PASS (nothing contended"),
    ],
)
def test_the_last_line_says_how_races_were_looked_for(check, command, flags, words):
    assert check(LITE, *flags, command=command).out.splitlines()[-1].startswith(words)


def test_an_engine_that_is_named_must_run(deadheat, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = deadheat("check", f"exec:{sys.executable} program.py", "--db=sqlite", "--engine=faults")
    assert (done.code, "faults was asked for by name" in done.out) == (3, True)
    assert "Did you mean release?" in done.out and "Did you mean promises?" in done.out


def test_a_name_that_is_nearly_right_is_pointed_out(check):
    store = """
class Store(transcripts.Lite):
    waives = ["gapless"]
    def persistTurn(self): ...
    def persist_all(self): ...
"""
    notes = check(store, "--engine=faults", "--json").json["notes"]
    assert [note.rpartition(" ")[2] for note in notes] == ["persist_turn?", "waive?"]
    done = check("class Store(sqlite_claims.Immediate):\n    claim, calim = None, print")
    assert (done.code, "Did you mean claim?" in done.err) == (2, True)


def test_no_preemptions_interleave_nothing(check):
    store = """
class Store(sqlite_claims.BrokenImplicit):
    def claim(self, message, handle):
        for table in ("a", "b", "c", "d", "e", "f"):
            self.db.execute(f"create table if not exists {table} (n)")
        return super().claim(message, handle)
"""
    done = check(store, "--engine=explore", "--preemptions=0")
    assert (done.code, "no two were interleaved" in done.out) == (3, True)


def test_a_replay_of_what_is_no_longer_promised_is_inconclusive(deadheat, server_url):
    target = f"{STORES}/transcripts.py:"
    found = deadheat(
        "check", f"{target}BrokenAnyText", "--engine=model", "--db", server_url, "--json"
    )
    [file] = [each["replay"] for each in found.json["findings"] if each["invariant"] == "any-text"]
    done = deadheat("replay", file, f"{target}Log", "--db", server_url)
    assert (done.code, "no longer promises any-text" in done.out) == (3, True)


def test_choices_that_chance_kept_the_search_from_are_reported():
    def play(prefix, _):
        """The second actor can go first only the first time."""
        options = (0,) if prefix else (0, 1)
        turn = Turn(0, options, options, by_chance=True)
        return SimpleNamespace(schedule=Schedule([turn]), order=[0])

    exploration = Exploration(play, 2)
    assert (len(list(exploration)), exploration.missed, exploration.exhausted) == (4, 1, False)
    run = Run("explore", "claims", "postgres", missed=exploration.missed, preemptions=2)
    assert (
        "Chance kept the search from 1" in conclude("check", "", Profile(), [], [run], []).notes[0]
    )
    assert coverage(run).endswith("(see the notes)")


# The explorer cannot step the orders in which a call waits for this lock, and notes that as a gap.
LOCKS_A_FILE = """
import fcntl
class Store(sqlite_claims.Immediate):
    def claim(self, message, handle):
        with open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return super().claim(message, handle)
"""


@pytest.mark.parametrize(
    ("store", "scenarios"), [(LITE, 3), (LOCKS_A_FILE, 10)], ids=["all", "gap"]
)
def test_contend_leaves_out_the_pairs_only_if_the_explorer_saw_all_of_them(check, store, scenarios):
    runs = check(store, "--engine=contend", "--engine=explore", "--json").json["runs"]
    [contended] = [run["covered"] for run in runs if run["engine"] == "contend"]
    assert f"rounds of {scenarios} scenarios" in contended


def test_contend_plays_the_rounds_asked_for_and_names_what_never_overlapped(check):
    store = """
class Store(sqlite_claims.Immediate):
    def claim(self, message, handle):
        time.sleep(0.01)
        return super().claim(message, handle)
"""
    [run] = check(store, "--engine=contend", "--rounds=3", "--json").json["runs"]
    # Three rounds for each of three crowds, and one for each of seven pairs.
    assert "of 10 scenarios, writers overlapping in 16;" in run["covered"] and not run["gaps"]
    # Its calls all seem to take no time, at moments that never coincide.
    instant = """
class Store(sqlite_claims.Immediate):
    def __init__(self, url):
        super().__init__(url)
        real = time.monotonic_ns
        time.monotonic_ns = lambda: sys._getframe(1).f_locals.get("start") or real()
"""
    done = check(
        instant, "--engine=contend", "--rounds=1", "--waive=one-winner", "--waive=repeat-claim"
    )
    assert re.search("scenarios the actors never overlapped: .*8 actors in claim, free", done.out)


CRASHES = """
class Store(postgres_claims.Releasing):
    calls = 0
    def claim(self, message, handle):
        self.calls += 1
        if self.calls == 12 and not os.path.exists("crashed"):
            open("crashed", "w").close()
            os.kill({victim}, signal.{how})
            self.db.execute("select pg_sleep(5)")
        return super().claim(message, handle)
"""
BACKEND = "self.db.info.backend_pid"
POSTMASTER = f"int(open(f'/proc/{{{BACKEND}}}/stat').read().split()[3])"


@pytest.mark.parametrize(
    ("engine", "victim", "how", "words"),
    [
        ("model", BACKEND, "SIGKILL", "terminated by signal 9"),
        ("contend", POSTMASTER, "SIGQUIT", "immediate shutdown"),
        ("explore", BACKEND, "SIGKILL", "terminated by signal 9"),
        ("faults", POSTMASTER, "SIGINT", "fast shutdown"),
    ],
)
def test_a_server_that_dies_is_the_environment(check, postgres, engine, victim, how, words):
    done = check(CRASHES.format(victim=victim, how=how), f"--engine={engine}", "--json")
    assert (done.code, done.json["findings"]) == (3, [])
    assert words in done.json["reasons"][0]


@pytest.mark.parametrize("call", ["12", "200"])
def test_so_it_is_under_load(check, postgres, call):
    store = CRASHES.format(victim=BACKEND, how="SIGKILL").replace("12", call)
    done = check(store, "--claimers=2", "--json", command="load")
    assert (done.code, done.json["findings"]) == (3, [])
    assert "terminated by signal 9" in done.json["reasons"][0]


def test_a_full_disk_is_named_and_not_blamed(check, tmp_path, monkeypatch):
    store = """
class Store(transcripts.Lite):
    def create_chat(self, chat):
        self.db.execute("pragma max_page_count = 20")
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = check(store, "--engine=model")
    assert (done.code, f"The folder {tmp_path} is full" in done.out) == (3, True)


def test_a_finding_that_cannot_be_saved_still_reaches_the_terminal(check, tmp_path):
    store = """
class Store(sqlite_claims.BrokenImplicit):
    def setup(self):
        super().setup()
        try:
            os.rename("out", "gone")
        except OSError:
            return  # Another job, which runs at the same time, has done it.
        open("out", "w").close()
"""
    done = check(store, "--engine=explore", "--out=out")
    assert done.code == 1, done.err
    assert "FAIL one-winner" in done.out and "in the folder out" in done.err


def test_junit_has_no_attribute_that_jenkins_lacks(check, tmp_path):
    check(LITE, "--engine=faults")
    root = ElementTree.parse(tmp_path / ".deadheat/junit.xml").getroot()
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}
    assert int(root[0].attrib["skipped"]) > 0
