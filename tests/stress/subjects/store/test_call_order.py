"""A played schedule stands for another only if its answers are right in that order of calls too."""

from types import SimpleNamespace

from deadheat.models.contracts import CONTRACTS
from deadheat.models.history import Operation
from deadheat.models.profile import Profile
from deadheat.stress.search.schedule import Schedule
from deadheat.stress.search.tree import Turn
from deadheat.stress.subjects.store.call_order import CallOrders
from deadheat.targets.case import Case
from deadheat.targets.stepping.footprint import NOTHING
from deadheat.targets.stepping.statements import Statement, parse_sql
from deadheat.targets.stepping.stepped_actor import Entry


def turns(order):
    """Each of the actors a and b makes one call of two steps."""
    numbers = ["ab".index(name) for name in order]
    firsts = [number not in numbers[:at] for at, number in enumerate(numbers)]
    return [
        Turn(number, (0, 1), None, starts_a_call=first, returned=() if first else (number,))
        for number, first in zip(numbers, firsts, strict=True)
    ]


def won_by_a(order, value="the same each time"):
    case = Case(CONTRACTS["claims"], Profile(ops=frozenset(["claim"])))
    for name in "ab":
        args, span = {"message": "m", "handle": name}, (order.index(name), order.rindex(name))
        case.history.append(Operation(name, "claim", args, *span, ok=name == "a"))
    sql = "select holder from lease where since < ?"
    statement = Statement(sql, parse_sql(sql), (value,), footprint=NOTHING)
    return SimpleNamespace(
        case=case,
        operations={each.actor: [each] for each in case.history},
        log=[Entry(name, 0, statement) for name in "ab"],
        schedule=Schedule(turns(order)),
    )


def holds(trials, order):
    orders = CallOrders(sees_values=True)
    for trial in trials:
        orders.add(trial)
    return orders.holds(trials[0], turns(order))


def test_a_loser_cannot_return_before_the_winner_starts():
    trials = [won_by_a("abab"), won_by_a("aabb")]
    assert [holds(trials, order) for order in ("aabb", "baab", "bbaa")] == [True, True, False]


def test_calls_that_may_have_sent_the_time_keep_the_order_of_their_starts():
    trials = [won_by_a("abab", "10:00:01"), won_by_a("aabb", "10:00:02")]
    assert [holds(trials, order) for order in ("abba", "baab")] == [True, False]
