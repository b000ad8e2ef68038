"""Which of an operation's values are sent together, and which such calls are raced."""

from itertools import combinations as pairs_of

import pytest

from deadheat.models.contracts import find_contract, parse_profile
from deadheat.models.custom.combinations import combinations
from deadheat.models.derivation import Derivation
from deadheat.models.errors import UsageError

BANK = """
from deadheat.models import operation

class Bank:
    def __init__(self):
        self.balance = dict.fromkeys("abcd", 2)

    @operation(source=list("abcd"), target=list("abcd"), amount=AMOUNTS)
    def transfer(self, source, target, amount):
        if source == target or self.balance[source] < amount:
            return False
        self.balance[source] -= amount
        self.balance[target] += amount
        return True

    @operation(account=list("abcd"))
    def show(self, account):
        return self.balance[account]
"""


def derive(tmp_path, amounts):
    (tmp_path / "bank.py").write_text(BANK.replace("AMOUNTS", amounts))
    contract = find_contract(f"{tmp_path}/bank.py:Bank")
    return Derivation(contract, parse_profile({"ops": list(contract.operations)}, "a test"))


@pytest.mark.parametrize(
    "sizes", [(3, 3), (3, 3, 2), (4, 4, 4), (2, 7, 1, 5), (2,) * 10, (3,) * 6, (9, 2, 9)], ids=str
)
def test_every_pair_of_values_is_sent_in_few_calls(sizes):
    rows = combinations(sizes)
    for one, other in pairs_of(range(len(sizes)), 2):
        wanted = {(a, b) for a in range(sizes[one]) for b in range(sizes[other])}
        assert {(row[one], row[other]) for row in rows} == wanted
    second, longest = sorted(sizes)[-2:]
    assert len(rows) <= max(2 * second * longest, 18)


def test_calls_that_meet_in_different_parameters_are_raced(tmp_path):
    firsts = [
        [script[0] for script in each.actors] for each in derive(tmp_path, "[1, 2, 3]").pairs()
    ]
    accounts = [
        [
            [value for name, value in call.args.items() if name not in ("key", "amount")]
            for call in two
        ]
        for two in firsts
        if two[0].args["key"] == two[1].args["key"]
    ]
    moves = [(one, other) for one, other in accounts if len(set(one)) == 2]
    # Two transfers in opposite directions deadlock a store that locks the source first.
    assert any(one == other[::-1] for one, other in moves)
    assert any(one[1] == other[0] and one[0] not in other for one, other in moves if other[1:])
    assert all(any(other == [one[side]] for one, other in moves) for side in (0, 1))


def test_too_many_pairs_of_values_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"bank\.py:\d+: the model's transfer takes 4,000 calls"):
        derive(tmp_path, "range(1000)")
