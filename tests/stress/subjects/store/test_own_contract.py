"""The engines with a contract of the user's own, on every kind of store."""

import json
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest
from paths import ROOT, STORES

EXAMPLE, COUNTERS = ROOT / "examples/quota", STORES / "counters.py"
QUOTA, COUNTER = (("--contract", c) for c in (f"{EXAMPLE}/quota.py:Quota", f"{COUNTERS}:Counter"))
HELD = dict.fromkeys(["matches-model", "no-leaked-error", "progress"], "held")
HELD["concurrent-setup"] = "not-checked"

SHALLOW = ("--seed", 1, "--actors", 2, "--preemptions", 1)


def engines(*names):
    return [word for name in names for word in ("--engine", name)]


@pytest.fixture
def quota(deadheat, server_url):
    def run(*command, store):
        target = f"{EXAMPLE}/stores.py:{store}"
        return deadheat(*command, target, *QUOTA, "--db", server_url, "--json")

    return run


def test_the_example_contract_is_short():
    assert len((EXAMPLE / "quota.py").read_text().splitlines()) < 40


def test_the_correct_quotas_pass_every_engine(quota):
    done = quota("check", *SHALLOW, "--actors", 3, "--rounds", 3, store="Quotas")
    assert (done.code, done.json["invariants"]) == (0, HELD)
    runs = {run["engine"]: run for run in done.json["runs"]}
    assert list(runs) == ["model", "contend", "explore", "faults"]
    assert runs["explore"]["dropped"] > 0 and runs["faults"]["schedules"] > 0


def test_the_explorer_catches_the_racy_quotas_and_replays_it(quota, deadheat):
    [finding] = quota("check", *engines("explore"), *SHALLOW, store="Racy").json["findings"]
    assert (finding["invariant"], finding["repeated"]) == ("matches-model", [10, 10])
    assert "quota.py:Quota" in finding["command"]
    assert quota("replay", finding["replay"], store="Racy").code == 1
    assert quota("replay", finding["replay"], store="Quotas").code == 0
    unnamed = deadheat("replay", finding["replay"], f"{EXAMPLE}/stores.py:Racy")
    assert unnamed.code == 2 and "--contract FILE.py:Quota" in unnamed.err


def test_only_faults_catch_the_torn_quotas(quota):
    done = quota("check", *SHALLOW, "--rounds", 3, store="Torn")
    [finding] = done.json["findings"]
    assert (done.code, done.json["reasons"], finding["engine"]) == (1, [], "faults")
    assert quota("replay", finding["replay"], store="Torn").code == 1
    assert quota("replay", finding["replay"], store="Quotas").code == 0


@pytest.fixture
def check(deadheat):
    return lambda target, *flags: deadheat("check", target, *COUNTER, *SHALLOW, "--json", *flags)


def test_an_unbounded_model_is_walked_to_a_stated_depth(check):
    done = check(f"{COUNTERS}:Counters", *engines("explore"))
    assert (done.code, done.json["invariants"]) == (0, HELD)
    assert any("walked to a depth of" in note for note in done.json["notes"])


@pytest.mark.parametrize(
    ("store", "most_calls"),
    [("BrokenAcceptsAnything", 1), ("BrokenKeepsOneByte", 3), ("BrokenCaseBlind", 2)],
)
def test_one_caller_finds_a_wrong_result_and_shrinks_it(check, store, most_calls):
    [finding] = check(f"{COUNTERS}:{store}", *engines("model")).json["findings"]
    assert finding["invariant"] == "matches-model"
    assert len(finding["scenario"]["before"]) <= most_calls


@pytest.mark.parametrize(
    ("store", "method", "message"),
    [("LacksGet", "get", "lacks get(key)"), ("RenamesAParameter", "add", "as add(key, by)")],
)
def test_a_store_that_does_not_match_names_the_models_line(check, store, method, message):
    done, lines = check(f"{COUNTERS}:{store}"), COUNTERS.read_text().splitlines()
    decorator = next(n for n, line in enumerate(lines) if f"def {method}(" in line)
    assert done.code == 2 and f"{message} (see counters.py:{decorator})" in done.err


@pytest.fixture(params=["exec", "http"])
def serve(request, sqlite_url):
    def target(store):
        command = [sys.executable, str(COUNTERS), store]
        if request.param == "exec":
            return f"exec:{shlex.join(command)}"
        server = stack.enter_context(
            subprocess.Popen([*command, sqlite_url], stdout=subprocess.PIPE, text=True)
        )
        stack.callback(server.kill)
        return f"http://127.0.0.1:{int(server.stdout.readline())}"

    with ExitStack() as stack:
        yield target


@pytest.mark.parametrize(("store", "code"), [("Counters", 0), ("BrokenReadsThenWrites", 1)])
def test_programs_and_services(check, serve, store, code):
    flags = ("--actors", 4, "--fail-fast") if code else ("--rounds", 3)
    done = check(serve(store), "--db", "sqlite", *flags)
    assert (done.code, done.violated) == (code, {"matches-model"} if code else set())


@pytest.mark.parametrize(("last", "code"), [(5000, 0), (0, 1)])
def test_verify(deadheat, tmp_path, last, code):
    lines = [
        {"format": 1, "contract": "Counter"},
        {"op": "add", "args": {"key": "k", "by": 5000}, "start": 1, "end": 2, "ok": 5000},
        {"op": "get", "args": {"key": "k"}, "start": 3, "end": 4, "ok": last},
    ]
    text = "".join(f"{json.dumps(each | {'actor': 'a'})}\n" for each in lines)
    (tmp_path / "history").write_text(text)
    assert deadheat("verify", "history", *COUNTER).code == code
    assert "add --contract FILE.py:Counter" in deadheat("verify", "history").err
