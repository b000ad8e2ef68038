import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from deadheat.reference import Claimed, Held, Lost, Receipt, Refused, Released, Store


def test_a_claim_from_win_to_takeover(store, question):
    won = store.claim(question, "a")
    start, end = won.claimed_at, won.claimed_at + 300_000
    assert won == Claimed(start, end, "asker")
    store.advance(299.999)
    assert store.claim(str(question), "a") == Held(start, end)
    assert store.claim(question, "b") == Lost("a", start, end, end - 1)
    store.advance(0.001)
    assert store.claim(question, "b") == Claimed(end, end + 300_000, "asker", "a")
    store.advance(300)
    assert store.claim(question, "b").previous_holder is None
    assert store.inbox("asker") == [Receipt("claimed", question, by) for by in "abb"]
    assert store.inbox("asker", after=2) == [Receipt("claimed", question, "b")]
    assert store.inbox("a") == [Receipt("taken_over", question, "b")]
    assert store.inbox("b") == []


def test_renewals_and_tokens(store, question):
    won = store.claim(question, "a")
    store.advance(200)
    assert [store.renew(question, handle) for handle in ("a", "b", "asker")] == [True, False, False]
    held = store.claim(question, "a")
    assert (held, held.token) == (Held(won.claimed_at, won.expires_at + 200_000), won.token)
    store.advance(300)
    tokens = [won.token, store.claim(question, "b").token]
    assert not store.renew(question, "a") and not store.renew("nonsense", "b")
    store.release(question, "b")
    assert not store.renew(question, "b")
    assert [*tokens, store.claim(question, "b").token] == [1, 2, 3]


def test_a_token_is_no_positional_argument_and_is_not_compared():
    assert Claimed(1, 2, "q", None, "claimed") == Claimed(1, 2, "q", token=7)
    assert hash(Held(1, 2, "held")) == hash(Held(1, 2, token=7))
    assert Claimed.__match_args__[3:] == ("previous_holder", "outcome")


def test_refusals_and_release(store, question):
    for nonsense in (0, -1, question + 1, 2**63, "9" * 5000, "m1", "", "١", 1.0, True, None, [1]):
        assert store.claim(nonsense, "a") == store.release(nonsense, "a") == Refused("unknown")
    assert store.claim(store.dm("a", "b", "\0\ud800"), "a") == Refused("dm")
    assert store.claim(question, "asker") == Refused("own")
    assert store.release(question, "a") == Refused("not_claimed")
    store.claim(question, "a")
    store.leave("room", "a")
    assert store.claim(question, "a") == Refused("not_member")
    assert store.release(question, "b") == Refused("not_allowed")
    assert store.release(question, "a") == Released()
    assert store.claim(question, "b").previous_holder is None
    assert store.release(question, "asker") == Released()


def test_bad_arguments_are_rejections(store, question):
    calls = [
        *(lambda bad=bad: store.claim(question, bad) for bad in ("", None, "\0", "\ud800")),
        *(lambda bad=bad: store.advance(bad) for bad in (-1, "1", True, float("nan"), 1e30)),
        lambda: store.join("r" * 256, "a"),
        lambda: store.leave("room", 1),
        lambda: store.post("room", "a", b"text"),
        lambda: store.dm("a", None, "text"),
        lambda: store.inbox("a", after=-1),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="must be"):
            call()


def test_losing_is_one_read_and_waits_for_no_writer(sent, store, question, raw):
    store.claim(question, "a")
    if store.database == "sqlite":
        raw.execute("BEGIN IMMEDIATE")
    else:
        raw.execute("BEGIN")
        # This admits plain reads only: not a write, and not a row lock.
        raw.execute("LOCK dh_store, dh_message, dh_member, dh_claim IN EXCLUSIVE MODE")
    sent.clear()
    with ThreadPoolExecutor(1) as pool:
        try:
            assert pool.submit(store.claim, question, "b").result(20).holder == "a"
        finally:
            raw.execute("ROLLBACK")
    assert sent == ["SELECT"]


def test_threads_share_one_store(store):
    handles = list("abcdef")
    for handle in handles:
        store.join("room", handle)
    with ThreadPoolExecutor(len(handles)) as pool:
        for _ in range(10):
            message = store.post("room", "asker", "?")
            for _ in ("free", "expired"):
                outcomes = list(pool.map(store.claim, [message] * len(handles), handles))
                (winner,) = (
                    h for h, o in zip(handles, outcomes, strict=True) if type(o) is Claimed
                )
                assert {o.holder for o in outcomes if type(o) is not Claimed} == {winner}
                store.advance(300)
    assert len(store.inbox("asker")) == 20


def test_the_real_clock_expires_claims_and_cannot_be_moved(database_url):
    with Store(database_url, ttl=0.05) as store:
        store.join("room", "a")
        store.join("room", "b")
        message = store.post("room", "asker", "?")
        before = time.time() * 1000
        first = store.claim(message, "a")
        assert before - 2 <= first.claimed_at <= time.time() * 1000 + 2
        assert first.expires_at - first.claimed_at == 50
        while isinstance(second := store.claim(message, "b"), Lost):
            assert second.now < first.expires_at
        assert second.previous_holder == "a"
        assert second.claimed_at >= first.expires_at
        with pytest.raises(ValueError, match="test clock"):
            store.advance(1)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_cut_connection_fails_one_call(store, question, raw):
    raw.execute(
        "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    with pytest.raises(sa.exc.OperationalError) as failure:
        store.post("room", "asker", "CONFIDENTIAL")
    assert "CONFIDENTIAL" not in str(failure.value)
    assert store.claim(question, "a").outcome == "claimed"
