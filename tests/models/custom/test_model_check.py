"""Histories judged by a user's model, against the definition of linearizability."""

import copy
import random

import pytest

from deadheat.models import operation
from deadheat.models.custom.contract import ModelContract
from deadheat.models.history import Error, Operation
from deadheat.models.profile import Profile


class Register:
    """A `put` of the present value changes nothing, yet the same call may change it later."""

    def __init__(self):
        self.value = 0

    @operation(value=[0, 1, 2])
    def put(self, value):
        self.value = value

    @operation(value=[0, 1])
    def bump(self, value):
        if self.value != value:
            raise ValueError("stale")
        self.value += 1
        return self.value

    @operation()
    def get(self):
        return self.value


class Bag:
    def __init__(self):
        self.items = []

    @operation(value=[1, 2])
    def put(self, value):
        self.items = sorted({*self.items, value})

    @operation()
    def take(self, choose):
        item = choose([None, *self.items])
        self.items = [each for each in self.items if each != item]
        return item


CALLS = {
    Register: [("get", {}), *((op, {"value": v}) for op in ("put", "bump") for v in (0, 1))],
    Bag: [("take", {}), ("take", {}), ("put", {"value": 1}), ("put", {"value": 2})],
}


def ways(instance, op, args):
    """Each result of one call, with the instance afterwards."""
    for pick in range(len(instance.items) + 1 if op == "take" else 1):
        after = copy.deepcopy(instance)
        more = {"choose": lambda options, pick=pick: options[pick]} if op == "take" else {}
        try:
            yield getattr(after, op)(**args, **more), after
        except ValueError:
            yield "rejected", instance


def fits(instance, history):
    due = [each.end for each in history if not each.uncertain]
    for call in (each for each in history if due and each.start <= min(due)):
        args = {name: value for name, value in call.args.items() if name != "key"}
        said = "rejected" if call.error else call.ok
        rest = [each for each in history if each is not call]
        for result, after in ways(instance, call.op, args):
            if (call.uncertain or result == said) and fits(after, rest):
                return True
    return not due


def recorded(model, chance):
    """A correct run, in which one answer may then be changed and some are lost."""
    instance, history = model(), []
    for moment in range(0, 60, 10):
        op, args = chance.choice(CALLS[model])
        result, instance = chance.choice(list(ways(instance, op, args)))
        if op != "put" and chance.random() < 0.25:
            result = chance.choice([0, 1, 2])
        span = moment - chance.randrange(25), moment + chance.randrange(25)
        history.append(call := Operation(f"at{moment}", op, {"key": "k", **args}, *span, result))
        if result == "rejected" or chance.random() < 0.1:
            call.error = Error("rejected" if result == "rejected" else "unknown")
    return history


@pytest.mark.parametrize("model", CALLS)
def test_the_verdict_is_that_of_trying_every_order(model):
    contract, verdicts = ModelContract(model, ""), []
    for seed in range(600):
        history = recorded(model, random.Random(seed))
        judgement = contract.judge(Profile(), history)
        verdicts.append(fits(model(), history))
        assert (not judgement.violations, judgement.undecided) == (verdicts[-1], None), seed
    assert 100 < sum(verdicts) < 500


def in_sequence(*calls):
    return [
        Operation("a", op, {"key": key, **args}, 10 * n, 10 * n + 1, result)
        for n, (key, op, args, result) in enumerate(calls)
    ]


def test_keys_are_judged_alone_and_values_need_not_be_listed():
    contract = ModelContract(Register, "")
    calls = [("k", "put", {"value": {"n": 7}}, None), ("j", "get", {}, 0)]
    good = contract.judge(Profile(), in_sequence(*calls, ("k", "get", {}, {"n": 7.0})))
    assert (good.violations, good.exercised["matches-model"]) == ({}, 1)
    bad = contract.judge(Profile(), in_sequence(*calls, ("k", "get", {}, 0)))
    assert 'the model gives {"n": 7}' in bad.violations["matches-model"].reason


def test_true_is_not_one():
    history = in_sequence(("k", "put", {"value": 1}, None), ("k", "get", {}, True))
    assert set(ModelContract(Register, "").judge(Profile(), history).violations) == {
        "matches-model"
    }


def test_reads_of_an_untouched_key_prove_nothing():
    history = in_sequence(("k", "get", {}, 0), ("k", "get", {}, 0))
    assert "matches-model" not in ModelContract(Register, "").judge(Profile(), history).exercised
