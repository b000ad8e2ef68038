"""Each built-in contract's verdicts, against brute force over a second statement of it."""

import pytest
import waived_stores
from histories import Claims, Transcript, broken, brute_force, generated, judged
from waived_stores import WaivedClaims, WaivedTranscript, as_promised

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.transcript.contract import TRANSCRIPT

#: transcript/test_waivers.py has the test for these.
ABOUT_ORDER = ("stable-order", "contiguous-batch", "atomic-batch")


@pytest.mark.parametrize(("contract", "model"), [("claims", Claims), ("transcript", Transcript)])
def test_the_verdict_agrees_with_brute_force(contract, model):
    verdicts = []
    for seed in range(2500):
        history = generated(model, seed)
        legal = brute_force(model, history)
        found = broken(contract, model.opening() + history, ttl=10, promises=["exact-clock"])
        if legal or not model.leaves_open(history):
            assert legal == (not found), (seed, found, history)
            verdicts.append(legal)
    assert 200 < sum(verdicts) < len(verdicts) - 200


@pytest.mark.parametrize(
    ("contract", "model", "waived"),
    [("claims", WaivedClaims, name) for name in CLAIMS.invariants if name != "exact-clock"]
    + [
        ("transcript", WaivedTranscript, name)
        for name in TRANSCRIPT.invariants
        if name not in ABOUT_ORDER
    ],
)
def test_the_verdict_agrees_with_brute_force_under_each_waiver(contract, model, waived):
    verdicts = []
    for seed in range(700):
        history = waived_stores.generated(model, waived, seed)
        legal = waived_stores.brute_force(model(waived), list(as_promised(history, waived)))
        judgement = judged(contract, model.opening() + history, waived)
        if legal or not model.leaves_open(history):
            passed = not judgement.violations and judgement.undecided is None
            assert legal == passed, (seed, judgement, history)
            verdicts.append(legal)
    assert 30 < sum(verdicts) < len(verdicts) - 30
