"""`deadheat verify`, on histories as people record them."""

import gzip
import json
import resource

import pytest
from histories import Claims, Transcript, body, broken, generated, op, rows, said

from deadheat.models.contracts import OPERATIONS

CLAIMS = {"format": 1, "contract": "claims", "ttl": 60}
TRANSCRIPT = {"format": 1, "contract": "transcript"}
NOW = 1_790_000_000


def lines(*documents):
    return "".join(f"{json.dumps(each)}\n" for each in documents)


def claim(who, at, ok=True, end=None):
    args = {"message": "m", "handle": who}
    return {"actor": who, "op": "claim", "args": args, "start": at, "end": end or at, "ok": ok}


@pytest.fixture
def verify(deadheat, tmp_path):
    def run(*documents):
        (tmp_path / "history").write_text(lines(*documents))
        return deadheat("verify", "history")

    return run


@pytest.mark.parametrize(
    ("unit", "first", "early", "late"),
    [
        ("us", 10**6, 60 * 10**6, 62 * 10**6),
        ("ms", NOW * 1000, NOW * 1000 + 59_000, NOW * 1000 + 61_000),
        ("s", NOW + 0.5, NOW + 60.25, NOW + 60.75),
        ("s", NOW, NOW + 59, NOW + 60),
        ("ns", "1000000000", "60000000000", "62000000000"),
        (None, "2026-03-01T12:00:00.5Z", "2026-03-01T13:01:00.4+01:00", "2026-03-01T12:01:00.6Z"),
        (None, "2026-03-01 12:00:00", "2026-03-01 12:00:59", "2026-03-01 12:01:00"),
    ],
)
def test_times_in_any_unit(verify, unit, first, early, late):
    header = CLAIMS | {"unit": unit}
    assert verify(header, claim("a", first), claim("b", early)).code == 1
    assert verify(header, claim("a", first), claim("b", late)).code == 0


def test_an_iso_time_keeps_its_nanoseconds(verify):
    times = [f"2026-03-01T12:00:00.00000000{n}Z" for n in (1, 2)]
    assert verify(CLAIMS, claim("a", times[1]), claim("b", times[0], False)).code == 1


@pytest.mark.parametrize(
    ("header", "times", "code", "words"),
    [
        ({}, (NOW, NOW + 1), 0, '"unit": "s"'),
        ({}, (NOW * 1000, NOW * 1000 + 1), 0, '"unit": "ms"'),
        ({}, (0.25, 0.5), 3, '"unit"'),
        ({"waives": [], "Unit": "s"}, (1, 2), 0, 'Did you mean "waive"'),
        ({"unit": "sec"}, (1, 2), 2, "ns, us, ms or s"),
        ({"unit": "s"}, (NOW * 10**9, 2), 2, "line 2: its times exceed 64 bits"),
        ({}, ("2026-03-01T12:00:00Z", "2026-03-01T12:00:01"), 2, "line 3: some times have"),
        ({}, ("noon", 2), 2, "'noon' is no ISO 8601 time"),
    ],
)
def test_a_likely_slip_is_named(verify, header, times, code, words):
    done = verify(CLAIMS | header, claim("a", times[0]), claim("b", times[1], False))
    assert (done.code, words in done.out + done.err) == (code, True)


def test_an_id_of_the_wrong_type_is_called_that(verify):
    args = {"chat": "c", "messages": [{"id": 7, "role": "user"}]}
    done = verify(TRANSCRIPT, claim("a", 1) | {"op": "persist", "args": args})
    assert "whose id is of type int, not a string" in done.out
    assert "must be a string, but it is of type int" in verify(CLAIMS, claim(7, 1)).err


def test_a_history_that_tests_no_invariant_is_inconclusive(verify):
    assert verify(CLAIMS, claim("a", 1)).code == 3
    alone = verify(CLAIMS, claim("a", 1), claim("b", 2, False) | {"actor": "a"})
    assert (alone.code, "nothing contended" in alone.out.splitlines()[-1]) == (0, True)


def test_parts_are_one_history_however_they_come(deadheat, tmp_path):
    one, other = lines(CLAIMS, claim("a", 10**9)), lines(CLAIMS | {"unit": "s"}, claim("b", 2.5))
    (tmp_path / "one.gz").write_bytes(gzip.compress(one.encode("utf-8-sig")))
    (tmp_path / "other").write_text(other)
    (tmp_path / "bare").write_text(lines(claim("b", 10**9)))
    for arguments, given in (
        (["one.gz", "other"], ""),
        (["one.gz", "bare"], ""),
        (["-", "one.gz"], other),
        (["-"], one + other),
    ):
        assert deadheat("verify", "--json", *arguments, input=given).violated == {"one-winner"}
    assert "another ttl" in deadheat("verify", "one.gz", "-", input=lines(CLAIMS | {"ttl": 5})).err
    (tmp_path / "cut.gz").write_bytes(gzip.compress(one.encode())[:-9])
    assert "Cannot unpack" in deadheat("verify", "cut.gz").err


def test_running_out_of_memory_blames_no_store(deadheat, tmp_path):
    line = lines(claim("a", 1) | {"args": {"message": "m" * 2**20, "handle": "a"}}).encode()
    (tmp_path / "huge.gz").write_bytes(
        gzip.compress(lines(CLAIMS).encode()) + gzip.compress(line) * 900
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))

    done = deadheat("verify", "huge.gz", preexec_fn=limit)
    assert (done.code, done.err.startswith("deadheat: out of memory")) == (2, True)


@pytest.mark.parametrize(("contract", "model"), [("claims", Claims), ("transcript", Transcript)])
def test_the_end_of_a_legal_history_is_legal_as_a_partial_one(contract, model):
    ends, declared = 0, {"ttl": 10, "promises": ["exact-clock"], "ops": [*OPERATIONS]}
    for seed in range(2500):
        history = sorted(generated(model, seed, size=9), key=lambda each: each.start)
        if broken(contract, model.opening() + history, **declared):
            continue
        for cut in range(9):
            if all(each.latest < history[cut].start for each in history[:cut]):
                ends += 1
                found = broken(contract, history[cut:], **declared, partial=True)
                assert not found, (seed, cut)
    assert ends > 2000


def lost_to(holder, start):
    return op("claim", start, start + 1, "m", "z", ok=said("lost", holder=holder))


def read(start, keys):
    return op("read", start, start + 1, "c", ok=rows(*keys))


def persist(start, keys):
    return op("persist", start, start + 1, "c", [body(key) for key in keys])


@pytest.mark.parametrize(
    ("invariant", "history"),
    [
        ("one-winner", [lost_to("a", 0), lost_to("b", 2)]),
        ("expiry", [lost_to("a", 0), op("advance", 2, 3, 11), lost_to("a", 4)]),
        ("release-rights", [lost_to("a", 0), op("release", 2, 3, "m", "b", ok=True)]),
        ("no-lost-write", [persist(0, "c"), read(2, "ab")]),
        ("no-lost-write", [read(0, "ab"), read(2, "abc")]),
        ("stable-order", [read(0, "ab"), read(2, "ba")]),
        ("contiguous-batch", [read(0, "a"), persist(2, "bc"), read(4, "acb")]),
    ],
)
def test_what_follows_the_first_state_is_judged(invariant, history):
    contract = "claims" if history[0].op == "claim" else "transcript"
    assert invariant in broken(contract, history, ttl=10, partial=True)
