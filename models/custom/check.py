"""Judging a history by the user's model, one key at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from ..history import Operation
from ..jsontext import fingerprint, loads
from ..judgement import Judgement
from ..linearizability import Block, Broken, Call, OrderSearch, search
from ..wording import Wording
from .model import REJECTED, Model, Outcome, State

_MISMATCH = Broken("matches-model", "")
#: Every key gets a short search first, so that a hard one does not hide a plain fault in another.
_EFFORTS = (0, 3_000_000)


class ModelCall(Call, gc=False, eq=False):
    source: Operation
    #: The operation with its arguments, equal for equal calls.
    request: bytes
    #: None if it is unknown.
    result: bytes | None


def check_history(model: Model, history: Sequence[Operation], judgement: Judgement) -> None:
    by_key = defaultdict(list)
    for operation in history:
        modelled = operation.op in model.methods
        if operation.error is not None and (operation.uncertain or not modelled):
            judgement.report_error(operation)
        if modelled:
            by_key[str(operation.args["key"])].append(_call_of(operation))
    if judgement.profile.partial:
        judgement.undecided = "A model cannot say what state a partial history began in."
        return
    for effort in _EFFORTS:
        for key, calls in list(by_key.items()):
            found = _KeySearch(model, calls).run(effort)
            if found.fits is False:
                _report(model, found.furthest, calls, judgement)
                return
            if found.fits and found.trail:
                answers = (call.result not in (None, b"null") for call in calls[1:])
                judgement.exercised["matches-model"] += sum(answers)
            if found.fits:
                del by_key[key]
    for key in islice(by_key, 1):
        judgement.give_up(f"key {key}")


def _call_of(operation: Operation) -> ModelCall:
    request = fingerprint([operation.op, operation.args])
    result = fingerprint(operation.ok) if operation.error is None else REJECTED
    known = not operation.uncertain
    return ModelCall(
        operation.start, operation.latest, known, operation, request, result if known else None
    )


class _KeySearch:
    def __init__(self, model: Model, calls: list[ModelCall]) -> None:
        self._model, self._calls = model, calls
        self._outcomes: dict[State, dict[bytes, list[Outcome]]] = defaultdict(dict)
        #: A call for each request and result that was seen to fit without changing the state.
        self._idle: dict[tuple[bytes, bytes | None], ModelCall] = {}

    def run(self, effort: int) -> OrderSearch[ModelCall, State]:
        """A call that fits and changes nothing is placed at once, which keeps the search short.

        That could miss an order in which the same call comes later and does change something, as
        a `put` of the present value would. So a failure stands only once no such call can change
        any state that the search reached.
        """
        while True:
            found = search(
                self._calls, self._model.initial, self._step, effort=effort, explain=True
            )
            if found.fits is not False:
                return found
            states = list(self._outcomes)
            writing = {
                kind
                for kind, call in self._idle.items()
                if call.eager
                and any(end != each for each in states for end in self._ends(each, call))
            }
            if not writing:
                return found
            for call in self._calls:
                call.eager &= (call.request, call.result) not in writing

    def _step(self, state: State, call: ModelCall) -> State | list[State] | Broken:
        ends = self._ends(state, call)
        if call.result is None:
            # Whether a call with an unknown outcome happened matters only if it changed something.
            return [end for end in ends if end != state] or _MISMATCH
        if ends == [state]:
            self._idle.setdefault((call.request, call.result), call)
            return state
        return ends or _MISMATCH

    def _ends(self, state: State, call: ModelCall) -> list[State]:
        known = self._outcomes[state]
        if call.request not in known:
            known[call.request] = self._model.outcomes(state, call.source.op, call.source.args)
        return [each.state for each in known[call.request] if call.result in (None, each.result)]


def _report(
    model: Model, block: Block[ModelCall, State], calls: list[ModelCall], judgement: Judgement
) -> None:
    call, operation, wording = block.call, block.call.source, Wording()
    # A model that is not deterministic must not be held against the store.
    outcomes, _ = model.examined(block.state, operation.op, operation.args)
    due = dict.fromkeys(
        "a rejection" if each.result == REJECTED else wording.json(loads(each.result))
        for each in outcomes
    )
    reason = (
        f"{operation.actor}'s {wording.call(operation.op, operation.args)} gave "
        f"{wording.ending(operation)}, which no order of the calls explains. In the closest, the "
        f"model gives {' or '.join(islice(due, 4))}{' or more' * (len(due) > 4)}."
    )
    placed = block.last_placed(5)
    racing = [each for each in calls if each.overlaps(call)]
    judgement.report("matches-model", reason, [each.source for each in (call, *placed, *racing)])
