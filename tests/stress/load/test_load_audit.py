"""From workers' records to figures and a verdict."""

import json
import random
from collections import Counter

import pytest

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.history_file import read_history
from deadheat.models.load import Latency, latency
from deadheat.models.profile import Profile
from deadheat.stress.load import audit as auditing
from deadheat.stress.load.protocol import Plan, Problem
from deadheat.stress.load.recording import Clock, Recording, WorkerLog
from deadheat.stress.load.sweep import warnings_for

MS = 1_000_000


def plan(workload="herd", rate=None):
    profile = Profile(frozenset({"claim", "release", "advance"}), ttl=60)
    return Plan(
        **{"prefix": "p-", "contract": "claims", "workload": workload, "profile": profile},
        database="sqlite",
        **{"url": "", "isolated": False, "timeout": 10, "claimers": 2, "rate": rate},
    )


def claim(who, message, start, end, ok, error=None, late=0, waited=None):
    args = {"message": message, "handle": who}
    return [who, "claim", args, start * MS, end * MS, ok, error, late * MS, waited and waited * MS]


@pytest.fixture
def audit(tmp_path):
    def run(*workers, workload="herd", missing=0, problem=None, clocks=(None, None)):
        logs = []
        for number, records in enumerate(workers):
            path = tmp_path / f"{number}.records"
            path.write_text("".join(json.dumps([record]) + "\n" for record in records))
            logs.append(WorkerLog(path, clocks[number], len(records) + missing))
        recording = Recording(logs, (0, 1000 * MS), sum(map(len, workers)), problem=problem)
        planned = plan(workload)
        return auditing.audit(
            planned, planned.workload_of(CLAIMS), recording, tmp_path / "history", tmp_path
        )

    return run


def test_percentiles_are_exact_samples():
    samples = random.Random(1).sample(range(1, 10**6), 1000)
    ranked = sorted(samples)
    expected = (ranked[rank - 1] / 1000 for rank in (500, 950, 990, 1000))
    assert latency(Counter(samples)) == Latency(1000, *expected)


def test_the_stores_time_leaves_out_the_backlog_and_the_wait_for_the_worker(audit):
    calls = [claim("a", "m1", 0, 9, True, late=5, waited=7), claim("a", "m2", 10, 40, True)]
    step = audit(calls).figures.step(plan())
    assert (step.p50_ms, step.max_ms) == (14, 30)
    assert (step.in_store, step.in_generator) == (Latency(1, 2, 2, 2, 2), Latency(1, 7, 7, 7, 7))


def test_figures(audit):
    a = [claim("a", "m1", 0, 4, True), claim("a", "m2", 10, 12, True, late=5)]
    a += [claim("a", "warm-up", -9, -1, True)]
    b = [claim("b", "m1", 3, 4, False), claim("b", "m2", 20, 21, None, ["failed", "Busy: \ud800"])]
    found = audit(a, b)
    step = found.figures.step(plan())
    assert (step.operations, step.per_second, step.won, step.overlap) == (4, 4, 2, 0.5)
    assert (step.winners.max_ms, step.losers.max_ms, step.fairness) == (7, 1, 0.5)
    assert step.errors == {"Busy": 1} and set(found.violations) == {"no-leaked-error"}
    assert found.run.operations == 5
    assert not warnings_for(step, 4)
    step.generator_limited = True
    assert "generator was the limit" in warnings_for(step, 4)[0]


@pytest.mark.parametrize("early", [None, 0, 17, 39])
def test_shards_agree_with_the_whole_history(audit, monkeypatch, tmp_path, early):
    """Each message is taken over after the clock moves, except one that is taken before."""
    monkeypatch.setattr(auditing, "SHARD_OPERATIONS", 7)
    a = [claim("a", f"m{n}", n, n + 1, True) for n in range(40)]
    a += [["a", "advance", {"seconds": 65}, 100 * MS, 101 * MS, None, None, 0, None]]
    b = [claim("b", f"m{n}", *((50, 51) if n == early else (200, 201)), True) for n in range(40)]
    found = audit(a, b, workload="churn")
    kept = read_history(tmp_path / "history")
    whole = kept.contract.judge(kept.profile, kept.operations)
    assert set(found.violations) == set(whole.violations)
    assert bool(found.violations) == (early is not None)
    assert (found.run.operations, found.run.exercised) == (81, whole.exercised)


def test_lost_records_blame_nobody_and_keep_no_history(audit, tmp_path):
    found = audit([claim("a", "m1", 0, 1, False)], missing=1)
    assert (found.whole, found.lost, found.violations) == (False, 1, {})
    assert not (tmp_path / "history").exists()


def test_two_winners_count_even_if_a_worker_died(audit):
    winners = [claim("a", "m1", 0, 2, True)], [claim("b", "m1", 1, 3, True)]
    found = audit(*winners, problem=Problem("It died."))
    assert not found.whole and set(found.violations) == {"one-winner"}


def test_a_herd_that_took_turns_is_in_doubt(audit):
    records = [claim("a", "m1", 0, 1, True), claim("b", "m1", 2, 3, False)]
    assert "no contention" in audit(records).doubt(2)
    assert audit(records, workload="spread").doubt(2) is audit(records).doubt(1) is None


def test_an_offset_known_only_roughly_cannot_put_a_loss_before_its_win(audit):
    clock = Clock()
    for moment in (0, 100):
        # The clocks agree, but the answers were slow, and so suggest that the worker's is behind.
        clock.note(moment * MS, moment * MS, (moment + 40) * MS)
    found = audit(
        [claim("a", "m1", 50, 51, True)], [claim("b", "m1", 52, 53, False)], clocks=(clock, None)
    )
    assert found.whole and not found.violations


@pytest.mark.parametrize(
    "theirs",
    [lambda t: t - 3600_000 * MS, lambda t: t * 3 // 2, lambda t: t + (t > 505 * MS) * 7000 * MS],
    ids=["behind", "fast", "jumping"],
)
def test_the_true_time_lies_within_the_bounds(theirs):
    chance, clock = random.Random(2), Clock()
    for asked in range(0, 1001 * MS, 50 * MS):
        read = asked + chance.randrange(5 * MS)
        clock.note(asked, theirs(read), read + chance.randrange(5 * MS))
    for moment in range(5 * MS, 1000 * MS, MS):
        least, likely, most = clock.offset(theirs(moment))
        assert least <= moment - theirs(moment) <= most and least <= likely <= most
