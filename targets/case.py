"""One playing of a scenario: its names stand for ids that no other case has used."""

from __future__ import annotations

import itertools
import os
import re
import secrets
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from ..models.contracts import Profile
from ..models.history import Error, Operation
from ..models.scenario import NO_SUCH_MESSAGE, Request
from .actor import Reply
from .ids import accepts, numbered_id

#: Makes calls in sequence in one instance of the store, up to one that never ends.
Instance = Callable[[list[tuple[str, dict[str, Any]]]], Iterable[Reply]]

_NAMES = frozenset({"handle", "room", "author", "to", "chat", "message_id"})
_HANDLES = ("holder", "previous_holder")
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

    def __init__(self, profile: Profile) -> None:
        #: At most 16 characters, which leaves 48 for a name.
        self.tag = f"{_process_tag(os.getpid())}{next(_numbers):05x}-"
        self.history: list[Operation] = []
        #: For a sticky store: the instance that makes each handle's calls, if one has to.
        self.homes: dict[str, Instance] = {}
        self._profile, self._posts = profile, "post" in profile.ops
        #: For names that the store's `ids` would not accept: their ids, and the way back.
        self._made_up: dict[str, str] = {}
        self._stands_for: dict[str, str] = {}
        self._ids: dict[str, Any] = {}
        self._names: dict[str, str] = {}

    def calls(self, requests: Iterable[Request]) -> list[tuple[Request, dict[str, Any]]]:
        """Each request that can be made, with the arguments to send."""
        return [(each, args) for each in requests if (args := self._arguments(each)) is not None]

    def _arguments(self, request: Request) -> dict[str, Any] | None:
        """None if the request is about a message whose post failed."""
        args = dict(request.args)
        for key, value in args.items():
            if key in _NAMES:
                args[key] = self._id(value)
            elif key == "finalize_ids":
                args[key] = list(map(self._id, value))
            elif key == "messages":
                args[key] = [self._fresh(message) for message in value]
            elif key == "message" and "chat" in args:
                args[key] = self._fresh(value)
            elif key == "message":
                if value not in self._ids and self._posts:
                    return None
                args[key] = self._ids[value] if value in self._ids else self._id(value)
        return args

    def record(self, actor: str, request: Request, reply: Reply) -> Operation:
        operation = Operation(actor, request.op, request.args, reply.start, reply.end)
        if reply.error is not None:
            operation.error = Error(reply.error.kind, self.plain(reply.error.message))
        else:
            operation.ok = self._named(request, reply.ok)
        self.history.append(operation)
        return operation

    def plain(self, text: str) -> str:
        if text in self._stands_for:
            return self._stands_for[text]
        for made_up, name in self._stands_for.items():
            text = text.replace(made_up, name)
        return text.replace(self.tag, "")

    def _id(self, name: str) -> str:
        if accepts(self._profile, tagged := self.tag + name):
            return tagged
        while name not in self._made_up:
            made_up = numbered_id(self._profile, next(_id_numbers(os.getpid())))
            if accepts(self._profile, made_up):
                self._made_up[name], self._stands_for[made_up] = made_up, name
        return self._made_up[name]

    def _fresh(self, message: Any) -> Any:
        key = message.get("id") if isinstance(message, dict) else None
        return {**message, "id": self._id(key)} if key and isinstance(key, str) else message

    def _named(self, request: Request, result: Any) -> Any:
        if request.gives is not None:
            self._ids[request.gives], self._names[str(result)] = result, request.gives
            if NO_SUCH_MESSAGE not in self._ids:
                self._ids[NO_SUCH_MESSAGE] = _unused_like(result)
            return request.gives
        if request.op == "claim" and isinstance(result, dict):
            result.update({key: self.plain(result[key]) for key in _HANDLES if result.get(key)})
        elif request.op == "inbox":
            for receipt in result:
                message = str(receipt["message"])
                receipt["message"] = self._names.get(message) or self.plain(message)
                receipt["by"] = self.plain(receipt["by"])
        elif request.op == "read":
            for row in result:
                if isinstance(key := row["message"].get("id"), str):
                    row["message"]["id"] = self.plain(key)
        return result


def _unused_like(posted: int | str) -> int | str:
    """An id of the store's own kind, so that it is refused as unknown and not as malformed."""
    number = 2_000_000_000 + secrets.randbelow(100_000_000)
    if isinstance(posted, int):
        return number
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", posted, re.IGNORECASE):
        return str(uuid.uuid4())
    if re.fullmatch(r"\D*\d{1,10}", posted):
        return posted.rstrip("0123456789") + str(number)
    return posted[:-9] + str(number)[1:]
