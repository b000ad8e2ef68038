"""One playing of a scenario: its names stand for ids that no other case has used."""

from __future__ import annotations

import itertools
import os
import re
import secrets
import uuid
from collections.abc import Iterable
from functools import cache
from typing import Any

from ..models.history import Error, Operation
from ..models.scenario import NO_SUCH_MESSAGE, Request
from .actor import Reply

_NAMES = frozenset({"handle", "room", "author", "to", "chat", "message_id"})
_HANDLES = ("holder", "previous_holder")
_numbers = itertools.count()


@cache
def _process_tag(pid: int) -> str:
    return f"h{secrets.token_hex(4)}"


class Case:
    """The store sees fresh ids. The history has the scenario's own names, so that it reads well."""

    def __init__(self, posts: bool) -> None:
        #: At most 16 characters, which leaves 48 for a name.
        self.tag = f"{_process_tag(os.getpid())}{next(_numbers):05x}-"
        self.history: list[Operation] = []
        self._posts = posts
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
                args[key] = self.tag + value
            elif key == "finalize_ids":
                args[key] = [self.tag + name for name in value]
            elif key == "messages":
                args[key] = [self._fresh(message) for message in value]
            elif key == "message" and "chat" in args:
                args[key] = self._fresh(value)
            elif key == "message":
                if value not in self._ids and self._posts:
                    return None
                args[key] = self._ids.get(value, self.tag + value)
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
        return text.replace(self.tag, "")

    def _fresh(self, message: Any) -> Any:
        key = message.get("id") if isinstance(message, dict) else None
        return {**message, "id": self.tag + key} if key and isinstance(key, str) else message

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
