"""One playing of a scenario: its names stand for ids that no other case has used."""

from __future__ import annotations

import itertools
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from ..models.contract import Contract
from ..models.history import Error, Operation
from ..models.profile import Profile
from ..models.scenario import Request
from ..models.setup import SETUP
from .actor import Reply
from .ids import accepts, numbered_id

#: Makes calls in sequence in one instance of the store, up to one that never ends.
Instance = Callable[[list[tuple[str, dict[str, Any]]]], Iterable[Reply]]

_numbers = itertools.count()


@cache
def _process_tag(pid: int) -> str:
    return f"h{secrets.token_hex(4)}"


@cache
def _id_numbers(pid: int) -> Iterator[int]:
    """From a random start, since a service keeps the ids of earlier runs."""
    return itertools.count(secrets.randbits(256))


class Case:
    """The store sees fresh ids. The history has the scenario's own names, so that it reads well."""

    def __init__(self, contract: Contract, profile: Profile) -> None:
        #: At most 16 characters, which leaves 48 for a name.
        self.tag = f"{_process_tag(os.getpid())}{next(_numbers):05x}-"
        self.profile = profile
        self.given: dict[str, Any] = {}
        self.history: list[Operation] = []
        #: For a sticky store: the instance that makes each caller's calls, if one has to.
        self.instances: dict[str | None, Instance] = {}
        #: Whether an operation never ended. Each further one would cost a timeout too.
        self.stuck = False
        self.contract = contract
        #: For names that the store's `ids` would not accept: their ids, and the way back.
        self._made_up: dict[str, str] = {}
        self._stands_for: dict[str, str] = {}

    def calls(self, requests: Iterable[Request]) -> list[tuple[Request, dict[str, Any]]]:
        """Each request that can be made, with the arguments to send."""
        made: list[tuple[Request, dict[str, Any]]] = []
        for each in requests:
            args = {} if each == SETUP else self.contract.with_ids(each, self)
            if args is None and made:
                args = self.contract.following(made[-1][0], each, self)
            if args is not None:
                made.append((each, args))
        return made

    def record(self, actor: str, request: Request, reply: Reply) -> Operation:
        operation = Operation(actor, request.op, request.args, reply.start, reply.end)
        if (args := self.contract.named_arguments(request, self)) is None:
            operation.error = Error("rejected", "not made, as the call before it gave nothing")
            return operation
        operation.args = args
        if reply.error is not None:
            operation.error = Error(reply.error.kind, self.plain(reply.error.message))
            self.stuck |= reply.error.kind == "stuck"
        else:
            operation.ok = self.contract.with_names(request, reply.ok, self)
        self.history.append(operation)
        return operation

    def plain(self, text: str) -> str:
        if text in self._stands_for:
            return self._stands_for[text]
        for made_up, name in self._stands_for.items():
            text = text.replace(made_up, name)
        return text.replace(self.tag, "")

    def fresh(self, name: str) -> str:
        if accepts(self.profile, tagged := self.tag + name):
            return tagged
        while name not in self._made_up:
            made_up = numbered_id(self.profile, next(_id_numbers(os.getpid())))
            if accepts(self.profile, made_up):
                self._made_up[name], self._stands_for[made_up] = made_up, name
        return self._made_up[name]
