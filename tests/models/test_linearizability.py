"""The search, on a register."""

import random

from histories import plain_search

from deadheat.models.history import NEVER
from deadheat.models.linearizability import Broken, Call, search


class Register(Call):
    value: int = 0


def register(state, call):
    if call.eager:
        return state if state == call.value else Broken("register", "")
    return call.value


def test_the_fast_search_agrees_with_the_plain_one():
    verdicts = set()
    for seed in range(3000):
        rng, calls = random.Random(seed), []
        for _ in range(7):
            start, reads = rng.randint(0, 20), rng.random() < 0.5
            end = NEVER if not reads and rng.random() < 0.2 else start + rng.randint(0, 8)
            calls.append(Register(start, end, reads, rng.randint(0, 2)))
        verdicts.add(fits := plain_search(calls, 0, register))
        assert search(calls, 0, register).fits == fits, seed
    assert verdicts == {True, False}


def test_a_search_that_runs_out_of_steps_gives_no_verdict():
    calls = [Register(0, 9, False, n) for n in range(1, 25)] + [Register(10, 11, True, 0)]
    assert search(calls, 0, register, effort=1000).fits is None
