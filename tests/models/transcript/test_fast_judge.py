"""The fast judge, and the verdict built on it, against brute force over the specification."""

import pytest
from histories import UNKNOWN, Transcript, body, op, plain_search
from hypothesis import given, settings
from hypothesis import strategies as st

from deadheat.models.profile import Profile
from deadheat.models.transcript.chat import Chat, call_of
from deadheat.models.transcript.contract import TRANSCRIPT
from deadheat.models.transcript.fast_judge import search_fast
from deadheat.models.transcript.specification import EMPTY, Specification

BODIES = st.builds(
    body, st.sampled_from("wxyz"), st.sampled_from(["user", "tool"]), n=st.integers(1, 2)
)
BATCHES = st.lists(BODIES, min_size=1, max_size=3, unique_by=lambda each: each["id"])
WRITES = st.one_of(
    BATCHES.map(lambda sent: ("persist", "c", sent)),
    BATCHES.map(lambda sent: ("persist_turn", "c", sent, [each["id"] for each in sent[:2]])),
    BODIES.map(lambda sent: ("append_once", "c", sent)),
    BODIES.map(lambda sent: ("finalize", "c", sent["id"], sent["role"], sent)),
)
REQUESTS = st.sampled_from(
    [WRITES, WRITES, WRITES, *[st.just(("read", "c"))] * 2, st.just(("count_user_messages", "c"))]
).flatmap(lambda strategy: strategy)


@st.composite
def histories(draw):
    """A correct store's answers, with at most one of them, or one call's time, then changed."""
    store, history = Transcript(), []
    for moment, (name, *args) in enumerate(draw(st.lists(REQUESTS, min_size=3, max_size=7))):
        operation = op(name, moment, moment + draw(st.integers(0, 3)), *args)
        operation.ok = store.apply(name, operation.args)
        if TRANSCRIPT.writes(operation) and draw(st.integers(0, 7)) == 7:
            operation.error = UNKNOWN
        history.append(operation)
    history.append(op("read", 20, 21, "c", ok=store.apply("read", {})))
    changed = draw(st.sampled_from(history))
    if draw(st.booleans()):
        changed.start = changed.end = draw(st.integers(0, 10))
    elif changed.op == "read":
        shuffled = draw(st.permutations(changed.ok))
        changed.ok = draw(st.sampled_from([shuffled, shuffled[1:], shuffled[1:] + shuffled[1:2]]))
    elif changed.ok is not None:
        changed.ok = type(changed.ok)(draw(st.integers(0, 1)))
    return sorted(history, key=lambda each: each.start)


def chat_of(history):
    chat = Chat("c")
    for each in history:
        kinds = {"read": chat.reads, "count_user_messages": chat.counts}
        kinds.get(each.op, chat.writes).append(call_of(each))
    return chat


@pytest.mark.parametrize("waive", [(), ("stable-order", "contiguous-batch")])
def test_the_fast_judge_agrees_with_the_specification(waive):
    profile, verdicts = Profile(waive=frozenset(waive)), []

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(histories())
    def compare(history):
        chat = chat_of(history)
        specification = Specification(profile, chat)
        fits = plain_search(chat.calls(), EMPTY, specification.step)
        assert search_fast(chat, specification.ordered, effort=10_000).fits == fits
        judgement = TRANSCRIPT.judge(profile, history)
        assert judgement.undecided is None
        # With order waived, order.py still holds a chat to more than the specification does.
        assert bool(judgement.violations) != fits or (fits and waive)
        verdicts.append(fits)

    compare()
    assert min(verdicts.count(True), verdicts.count(False)) > 40
