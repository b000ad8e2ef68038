"""The `queue` workload."""

from itertools import count

import pytest
from paths import STORES

from deadheat.models.contracts import workloads_of
from deadheat.models.history import Operation
from deadheat.models.profile import Profile
from deadheat.models.queue.contract import QUEUE

MS = 1_000_000
#: Only a take that runs alone exposes the first. The second would keep a naive drain going.
MORE_STORES = f"""
import runpy
stores = runpy.run_path({str(STORES / "queues.py")!r})

class DropsItsThirdJob(stores["Least"]):
    puts = 0

    def put(self, queue, job):
        self.puts += 1
        if self.puts != 3:
            super().put(queue, job)

class AcksNothing(stores["Least"]):
    def take(self, queue, worker):
        return next(({{"job": job}} for (job,) in self.run("select min(id) from job") if job), None)

    def ack(self, queue, worker, job, receipt):
        pass
"""


@pytest.fixture
def on(load, server_url, tmp_path):
    (tmp_path / "more.py").write_text(MORE_STORES)

    def run(store, *flags):
        file = "more.py" if f"class {store}(" in MORE_STORES else STORES / "queues.py"
        common = (f"{file}:{store}", "--db", server_url, "--json")
        return load(*common, "--workload", "queue", *flags), common

    return run


def workload(*ops):
    profile = Profile(frozenset({"put", "take", "ack", *ops}), ttl=30)
    return workloads_of(QUEUE)["queue"](QUEUE, profile, 2, None)


def test_a_fenced_queue_passes_across_workers_with_every_job_finished(on, deadheat):
    done, _ = on("Queue", "--claimers", 3, "--processes", 2, "--duration", 2)
    assert done.code == 0, done.out + done.err
    held = {name for name, status in done.json["invariants"].items() if status == "held"}
    assert held >= {"one-worker", "done-stays-done", "no-lost-job", "redelivery"}
    [step] = done.json["load"]
    assert step["mix"].keys() >= {"put", "take", "ack", "fail", "extend", "advance"}
    figures = step["figures"]
    assert min(figures[name] for name in ("jobs_per_second", "wait_p50_ms", "redeliveries")) > 0
    assert figures["unfinished"] == 0
    assert deadheat("verify", step["history"]).code == 0


def test_a_queue_that_sweeps_and_backs_off_passes_at_a_fixed_rate(on):
    done, _ = on("Swept", "--claimers", 4, "--rate", 100, "--duration", 1.5)
    assert (done.code, done.json["invariants"]["redelivery"]) == (0, "held"), done.out
    assert done.json["load"][0]["figures"]["unfinished"] == 0


@pytest.mark.parametrize(
    ("store", "claimers", "invariants"),
    [
        # A second take that overlaps the first worker's ack may have come before it or after.
        ("BrokenSelectsThenUpdates", 4, {"one-worker", "done-stays-done"}),
        ("BrokenNeverRedelivers", 2, {"redelivery"}),
        ("BrokenAcksById", 1, {"fenced-ack"}),
    ],
)
def test_a_broken_queue_fails_and_can_be_replayed(on, deadheat, store, claimers, invariants):
    done, common = on(store, "--claimers", claimers, "--duration", 1.5)
    assert done.code == 1 and done.violated <= invariants, done.out
    replay = done.json["findings"][0]["replay"]
    assert deadheat("replay", replay, *common, "--preemptions", 1).code == 1


@pytest.mark.parametrize(
    ("store", "invariant"),
    [("DropsItsThirdJob", "no-lost-job"), ("AcksNothing", "done-stays-done")],
)
def test_the_drain_ends_and_accounts_for_every_job(on, store, invariant):
    done, _ = on(store, "--claimers", 4, "--duration", 1)
    assert done.code == 1 and invariant in done.violated, done.out
    assert done.json["load"][0]["figures"]["unfinished"] > 0


def test_each_queue_is_drained_before_the_next_and_the_clock_moves_alone():
    rounds, names = [], count(1)

    def play(round):
        rounds.append(round)
        return [next(names)] if round.make else []

    workload("advance", "reap").lead(play, lambda: len(rounds) < 200)
    in_use = None
    for round in rounds:
        assert len(round.keys) + len(round.calls) + len(round.look) + round.make == 1
        if round.make:
            assert in_use is None
        for queue in round.keys + round.look:
            assert in_use in (None, queue)
            in_use = None if round.look else queue
    assert in_use is None and next(names) > 3


def test_figures_count_the_measured_time_and_each_job_once():
    def call(op, start, job=None, ok=None):
        return Operation("a", op, {"queue": "q", "job": job}, start * MS, (start + 1) * MS, ok)

    history = [
        *(call("put", 0, "early"), call("take", 2, ok={"job": "early"}), call("ack", 4, "early")),
        *(call("put", 100, "j"), call("take", 106, ok={"job": "j"}), call("fail", 110, "j")),
        *(call("take", 120), call("take", 130), call("take", 140, ok={"job": "j"})),
        *(call("ack", 150, "j", True), call("put", 160, "lost"), call("ack", 170, "lost", False)),
    ]
    counted = workload()
    counted.count(history[::-1], range(100 * MS, 600 * MS))
    assert counted.figures() == {
        **{"jobs_per_second": 2, "wait_p50_ms": 7, "wait_p99_ms": 7},
        **{"empty_share": 0.5, "redeliveries": 1, "unfinished": 1},
    }
