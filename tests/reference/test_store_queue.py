import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from deadheat.reference import Delivery, Store


def test_a_job_from_put_to_ack(store):
    for job in "xyx":
        store.put("q", job)
    first = store.take("q", "a")
    assert first == Delivery("x", first.receipt)
    assert store.take("other", "a") is None
    store.advance(200)
    assert store.extend("q", "a", "x", first.receipt)
    store.advance(299.999)
    [other] = store.take_many("q", "b", 5)
    store.advance(0.001)
    second = store.take("q", "a")
    assert (other.job, second.job) == ("y", "x")
    for settle in (store.ack, store.fail, store.extend):
        assert not settle("q", "a", "x", first.receipt)
        assert not settle("q", "b", "x", second.receipt)
    assert store.fail("q", "a", "x", second.receipt)
    assert not store.ack("q", "a", "x", second.receipt)
    assert store.ack("q", "c", "x", store.take("q", "c").receipt)
    assert [store.put_once("q", job) for job in "xy"] == [True, False]


def test_a_receipt_does_not_fit_a_later_job_of_the_same_id(store):
    store.put("q", "x")
    first = store.take("q", "a")
    store.ack("q", "a", "x", first.receipt)
    store.put("q", "x")
    store.take("q", "a")
    assert not store.ack("q", "a", "x", first.receipt)


def test_bad_arguments_are_rejections(store):
    calls = [
        *(lambda bad=bad: store.take_many("q", "a", bad) for bad in (0, True, "1", 1.0, 10**9)),
        lambda: store.put("q", 1),
        lambda: store.put_once("\0", "x"),
        lambda: store.take(None, "a"),
        lambda: store.take("q", ""),
        lambda: store.ack("q", "a", "x", None),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="must be"):
            call()


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_take_passes_over_a_locked_job(store, raw):
    for job in "xy":
        store.put("q", job)
    with ThreadPoolExecutor(1) as pool, raw.transaction():
        raw.execute("SELECT FROM dh_job WHERE job = 'x' FOR UPDATE")
        assert pool.submit(store.take, "q", "a").result(20).job == "y"


def test_the_real_clock_expires_attempts(database_url):
    with Store(database_url, ttl=0.05) as store:
        store.put("q", "x")
        began = time.time()
        store.take("q", "a")
        while store.take("q", "b") is None:
            assert time.time() < began + 20
        assert time.time() >= began + 0.048
