"""What is sent to a queue, and what the fixed sequences alone find."""

import pytest
from msgspec.structs import replace
from paths import STORES
from queue_histories import FENCED, QUEUE, profile

from deadheat.models.contracts import parse_profile
from deadheat.models.derivation import Derivation
from deadheat.models.sticky import kept_to_one_instance
from deadheat.targets.actor import Reply
from deadheat.targets.case import Case
from deadheat.targets.stores.python import PythonStore
from deadheat.targets.target import parse_target


def judgements(name, url, scripts=QUEUE.sequences):
    store = PythonStore(parse_target(f"{STORES}/queues.py:{name}"), url)
    declared = parse_profile(store.describe(), name)
    store.call("setup", {})
    for script in scripts(declared):
        case = Case(QUEUE, declared)
        for moment, each in enumerate(script):
            for request, args in case.calls([each]):
                case.record("a", request, Reply(*store.call(each.op, args), moment, moment))
        yield QUEUE.judge(declared, case.history)


@pytest.mark.parametrize(
    ("name", "invariant"),
    [
        ("BrokenOverfillsABatch", "one-worker"),
        ("BrokenExtendsNothing", "one-worker"),
        ("BrokenMatchesQueuesWithLike", "only-what-was-put"),
        ("BrokenNeverRedelivers", "redelivery"),
        ("BrokenAcksById", "fenced-ack"),
        ("BrokenFailsById", "fenced-fail"),
        ("BrokenExtendsById", "fenced-extend"),
        ("BrokenNewestFirst", "fifo"),
    ],
)
def test_the_fixed_sequences_find(name, invariant, sqlite_url):
    found = {each for judgement in judgements(name, sqlite_url) for each in judgement.violations}
    # A job that goes to the wrong queue is also missing from its own.
    assert found - {"no-lost-job"} == {invariant}


@pytest.mark.parametrize(
    ("name", "invariant"),
    [
        ("BrokenAcksInEveryQueue", "no-lost-job"),
        ("BrokenTakesInEveryQueue", "no-lost-job"),
        ("BrokenFailsInEveryQueue", "one-worker"),
        ("BrokenSweepsInEveryQueue", "done-stays-done"),
        ("BrokenDropsASharedId", "no-lost-job"),
    ],
)
def test_one_id_on_two_queues_is_two_jobs(name, invariant, sqlite_url):
    assert any(invariant in each.violations for each in judgements(name, sqlite_url))


def test_a_store_may_refuse_one_id_on_two_queues(sqlite_url):
    every = list(judgements("UniqueIds", sqlite_url))
    assert not any(each.violations or each.undecided for each in every)
    assert any("one id on two queues was not checked" in "".join(each.notes) for each in every)


def test_stale_calls_without_a_promise_are_made_only_in_sequences_of_their_own(sqlite_url):
    usual = judgements("Swept", sqlite_url, QUEUE.changing_sequences)
    assert not any(each.notes or each.violations for each in usual)


@pytest.mark.parametrize("promises", [[], FENCED], ids=["unfenced", "fenced"])
def test_no_two_actors_are_one_worker_and_only_a_fence_is_raced(promises):
    derived = Derivation(QUEUE, profile((), promises=promises))
    every = [*derived.races(triples=True), *derived.crowds(8)]
    assert all(kept_to_one_instance(QUEUE, each) == each for each in every)
    taken_over = [each for each in every if each.name.endswith("taken over")]
    stale = [each for each in taken_over if "by first" in each.name]
    assert bool(stale) == bool(promises)


def test_a_replay_is_fitted_to_another_ttl_and_a_sweeper(sqlite_url):
    found_on = profile(("reap", "create_queue", "put_once"), ttl=5)
    [scenario] = [s for s in Derivation(QUEUE, found_on).faults() if s.name == "take, expired"]

    def fitted(declared):
        fit = QUEUE.fitted(replace(scenario, actors=[]), declared, 5)
        assert QUEUE.is_sound(fit, declared)
        return [list(fit.requests())]

    [judgement] = judgements("Swept", sqlite_url, fitted)
    assert not judgement.violations and judgement.exercised["redelivery"]
