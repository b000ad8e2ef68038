"""The calls that the user's model lists, and where the model says that each leads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ..calls import Calls, Transition, walk
from ..jsontext import fingerprint
from ..scenario import NAMES, Request
from ..wording import Wording
from .model import REJECTED, Model, State

#: How many reads an actor makes after its write, and how many writes a last look makes.
_MOST_WITNESSES, _MOST_PROBES = 2, 6


class ModelCalls(Calls):
    def __init__(self, contract: str, model: Model) -> None:
        self.contract, self.initial, self._model = contract, model.initial, model
        self.key, self.creates = "k1", False
        self._listed = [
            (op, args) for op, each in model.methods.items() for args in each.examples()
        ]
        self._transitions: dict[Hashable, Transition] = {}
        self.states = walk(self).states
        steps = (
            (each, self.step(at.state, each)) for at in self.states for each in self.moves(at.state)
        )
        #: The operations that were seen to change a state.
        self.writers = {request.op for request, step in steps if step.wrote}

    def choices(self, state: Any, actor: str) -> list[Request]:
        return [Request(op, {"key": self.key, **args}) for op, args in self._listed]

    def step(self, state: State, request: Request) -> Transition:
        known = (state, request.op, fingerprint(_without_key(request)))
        if known not in self._transitions:
            outcomes, lines = self._model.examined(state, request.op, request.args)
            after = next((each.state for each in outcomes if each.state != state), state)
            # A store often has one statement for a key's first write, and another for the rest.
            case = (
                lines,
                frozenset(_kind(each.result) for each in outcomes),
                after != state,
                state == self.initial,
            )
            results = frozenset(each.result for each in outcomes)
            self._transitions[known] = Transition(after, after != state, case, results)
        return self._transitions[known]

    def look(self) -> list[Request]:
        return [each for each in self.moves(None) if each.op not in self.writers]

    def opening(self, requests: Sequence[Request]) -> list[Request]:
        return [Request("create", {"key": self.key})] * self.creates

    def closing(self, requests: Sequence[Request]) -> list[Request]:
        """The reads may not show all of the state, so the results of more writes show the rest."""
        writes = [each for each in self.moves(None) if each.op in self.writers]
        writes.sort(key=lambda each: each not in requests)
        return [*self.look(), *writes[:_MOST_PROBES], *self.look()]

    def witnesses(self, request: Request, actor: str) -> list[list[Request]]:
        return [self.look()[:_MOST_WITNESSES]]

    def shared(self, one: Request, other: Request) -> Hashable:
        """Also between different parameters: a transfer may end where another one begins."""
        ours, theirs = _without_key(one).items(), _without_key(other).items()
        return frozenset(
            (name, other_name)
            for name, value in ours
            for other_name, other_value in theirs
            if value == other_value and type(value) is type(other_value)
        )

    def title(self, request: Request) -> str:
        return Wording().call(request.op, _without_key(request))

    def sequences(self) -> Iterator[list[Request]]:
        """Each listed call, in each of its cases. Then keys that are easy to confuse."""
        seen = set()
        for at in self.states:
            for request in self.moves(at.state):
                if (case := (self.title(request), self.step(at.state, request).case)) not in seen:
                    seen.add(case)
                    yield [*self.opening([]), *at.path, request, *self.closing([request])]
        script = [*self.opening([]), *self.closing([])]
        yield [Request(each.op, each.args | {"key": key}) for each in script for key in NAMES]


def _without_key(request: Request) -> dict[str, Any]:
    return {name: value for name, value in request.args.items() if name != "key"}


def _kind(result: bytes) -> bytes:
    """A result that says yes or no is its own kind. Of the others, only the type counts."""
    if result in (REJECTED, b"true", b"false", b"null", b"[]", b"{}", b'""'):
        return result
    return result[:1] if result[:1] in b'[{"' else b"0"
