"""The engines on job queues: no alarm for a correct one, and each race and crash is caught."""

import json

import pytest
from paths import STORES

QUEUES = STORES / "queues.py"
QUICK = ("--seed", 1, "--actors", 2, "--preemptions", 1, "--json")


@pytest.fixture
def on(deadheat, request):
    def run(db, *command, store, engines=()):
        db = request.getfixturevalue("server_url") if db == "postgres" else db
        flags = [word for name in engines for word in ("--engine", name)]
        flags += QUICK if command[0] == "check" else ["--json"]
        return deadheat(*command, f"{QUEUES}:{store}", "--db", db, *flags)

    return run


def test_a_fenced_queue_holds_every_invariant(on):
    done = on("sqlite", "check", store="Queue", engines=["model", "explore", "faults"])
    others = [name for name, status in done.json["invariants"].items() if status != "held"]
    assert (done.code, others) == (0, ["concurrent-setup"])
    assert done.json["notes"] == []


def test_a_queue_that_sweeps_backs_off_and_is_not_fenced_passes_with_notes(on):
    done = on("postgres", "check", store="Swept", engines=["model", "explore", "faults"])
    assert (done.code, done.json["invariants"]["redelivery"]) == (0, "held")
    assert done.json["invariants"]["fenced-ack"] == "not-checked"
    for op in ("ack", "fail", "extend"):
        assert any(f"A stale {op} took effect" in note for note in done.json["notes"])


def test_a_worker_keeps_to_the_instance_that_has_its_receipts(on):
    done = on("postgres", "check", "--rounds", 1, store="InMemory", engines=["contend", "faults"])
    assert (done.code, done.json["findings"]) == (0, [])
    assert not any("left out" in note for note in done.json["notes"])


@pytest.mark.parametrize(
    ("store", "db", "engine", "invariant"),
    [
        ("BrokenSelectsThenUpdates", "postgres", "explore", "one-worker"),
        ("BrokenRestartsAFinishedJob", "sqlite", "explore", "done-stays-done"),
        ("BrokenSweepsAFinishedJob", "sqlite", "explore", "done-stays-done"),
        ("BrokenChecksThenPuts", "sqlite", "explore", "put-once"),
        ("BrokenFailsInTwoCommits", "sqlite", "faults", "no-lost-job"),
    ],
)
def test_a_race_or_a_crash_is_caught_as_its_invariant(on, deadheat, store, db, engine, invariant):
    done = on(db, "check", store=store, engines=[engine])
    [finding] = [each for each in done.json["findings"] if each["invariant"] == invariant]
    assert (done.code, finding["repeated"]) == (1, [10, 10])
    if store == "BrokenSweepsAFinishedJob":
        # Doing without a sweeper is a fix too.
        assert deadheat("replay", finding["replay"], "reference").code == 0
    if store == "BrokenRestartsAFinishedJob":
        # Only a take and its ack, both inside another take, show this one.
        assert [each["op"] for each in finding["scenario"]["actors"][1]] == ["take", "ack"]
        assert on(db, "replay", finding["replay"], store=store).code == 1
        assert on(db, "replay", finding["replay"], store="Swept").code == 0


UNRELATED = """
import runpy

class Store(runpy.run_path({claims!r})["Immediate"]):
    def put(self, {put}): raise AssertionError
    def take(self, count): raise AssertionError
    def fail(self, queue, worker, job, receipt): raise AssertionError
    def extend(self, *items): raise AssertionError
    {more}
"""


@pytest.mark.parametrize(
    ("put", "more"),
    [("queue, job", ""), ("key, value", "def ack(self, tag): raise AssertionError")],
    ids=["without ack", "all required names"],
)
def test_a_claims_store_with_unrelated_methods_keeps_its_verdict(deadheat, tmp_path, put, more):
    claims = str(STORES / "sqlite_claims.py")
    (tmp_path / "store.py").write_text(UNRELATED.format(claims=claims, put=put, more=more))
    done = deadheat("check", "store.py:Store", "--engine", "explore", *QUICK)
    assert (done.code, {run["contract"] for run in done.json["runs"]}) == (0, {"claims"})
    assert ["not held to the queue contract" in note for note in done.json["notes"]] == [True]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ("ack = None", "lacks ack(queue, worker, job, receipt), which the queue contract"),
        ("def fail(self, job): pass", "as fail(queue, worker, job, receipt)"),
    ],
)
def test_half_a_queue_is_told_what_it_lacks(deadheat, tmp_path, methods, message):
    base = f"import runpy\nclass Store(runpy.run_path({str(QUEUES)!r})['Queue']):\n"
    (tmp_path / "store.py").write_text(f"{base}    {methods}\n")
    done = deadheat("check", "store.py:Store", "--db", "sqlite")
    assert done.code == 2 and message in " ".join(done.err.split())


def test_verify_reads_a_history_without_receipts(deadheat, tmp_path):
    calls = [
        ("put", {"job": "x"}, None),
        ("take", {"worker": "a"}, {"job": "x", "receipt": [1]}),
        ("ack", {"worker": "a", "job": "x"}, None),
        ("take", {"worker": "b"}, {"job": "x"}),
    ]
    lines = [{"format": 1, "contract": "queue"}] + [
        {"actor": "a", "op": op, "args": {"queue": "q", **args}, "start": at, "end": at, "ok": ok}
        for at, (op, args, ok) in enumerate(calls)
    ]
    (tmp_path / "history").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    assert deadheat("verify", "history", "--json").violated == {"done-stays-done"}
