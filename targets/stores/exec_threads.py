"""Several requests in flight to one program, which tells them apart by their ids."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from ...models import jsontext
from ...models.errors import UsageError
from ..target import Target
from .store import Answer, from_reply


class ExecThreads:
    def __init__(
        self, target: Target, requests: IO[bytes], read: Callable[[], list[dict[str, Any]]]
    ) -> None:
        """`read` waits for the program's next output, and returns the replies in it."""
        self._target, self._requests, self._read = target, requests, read
        self._ids = itertools.count(1)
        self._waiting: dict[int, SimpleQueue[dict[str, Any] | UsageError]] = {}
        self._failure: UsageError | None = None
        self._writing = threading.Lock()
        os.set_blocking(requests.fileno(), True)
        threading.Thread(target=self._pass_replies_on, daemon=True).start()

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        number = next(self._ids)
        replies = self._waiting[number] = SimpleQueue()
        unsent = jsontext.dumps({"id": number, "op": op, "args": args}) + b"\n"
        with self._writing, suppress(BrokenPipeError):
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]
        reply = self._failure or replies.get()
        if isinstance(reply, UsageError):
            raise type(reply)(str(reply))
        return from_reply(self._target, op, reply)

    def _pass_replies_on(self) -> None:
        try:
            while True:
                for reply in self._read():
                    number = reply.get("id")
                    if type(number) is not int or number not in self._waiting:
                        raise UsageError(
                            f'{self._target.name} says that it is concurrent, but the "id" of a '
                            "reply is that of no request in flight. Repeat each request's id."
                        )
                    self._waiting.pop(number).put(reply)
        except UsageError as failure:
            self._failure = failure
            for replies in list(self._waiting.values()):
                replies.put(failure)
