"""A store in any language: a child process that speaks JSON lines."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from ...models import jsontext
from ...models.errors import UsageError
from ..processes import Program
from ..scratch_database import ProgramRunner
from ..target import Target
from .store import Answer, Caller, TargetDied, described, from_reply

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_LOOKS_LIKE_A_REPLY = re.compile(rb'\s*\{\s*"(ok|error)"\s*:')


class Replies:
    """Splits a child's output, however it arrives, into replies and log lines."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._overlong = False

    def feed(self, data: bytes) -> list[dict[str, Any] | bytes]:
        """Raises ValueError for a reply that is too long or too deep to read."""
        *ends, rest = data.split(b"\n")
        found: list[dict[str, Any] | bytes] = []
        for end in ends:
            line = bytes(self._partial + end) if self._partial else end
            found.append(line if self._overlong else _reply_or_log(line))
            self._partial.clear()
            self._overlong = False
        self._partial += rest
        if len(self._partial) > jsontext.MAX_BYTES:
            if not self._overlong:
                _reply_or_log(bytes(self._partial))
            self._partial.clear()
            self._overlong = True
        return found


def _reply_or_log(line: bytes) -> dict[str, Any] | bytes:
    text = line.removeprefix(b"\xef\xbb\xbf")
    if text.lstrip()[:1] != b"{":
        return line
    try:
        reply = jsontext.loads(text)
    except jsontext.TooLarge:
        if _LOOKS_LIKE_A_REPLY.match(text):
            raise
        return line
    except ValueError:
        return line
    return reply if "ok" in reply or "error" in reply else line


class ExecStore:
    def __init__(self, target: Target, url: str, runner: ProgramRunner) -> None:
        self._target, self._runner = target, runner
        self._replies = Replies()
        self._unread: list[dict[str, Any]] = []
        words, environment = shlex.split(target.location), dict(os.environ)
        while len(words) > 1 and _ASSIGNMENT.match(words[0]):
            name, _, value = words.pop(0).partition("=")
            environment[name] = value
        try:
            # It stays in the actor's process group, and so is killed with the actor.
            self._child = runner.start_program(
                lambda env: Program(words, own_group=False, env=env, stdout=subprocess.PIPE),
                environment | {"DATABASE_URL": url},
            )
        except OSError as error:
            raise UsageError(
                f"Cannot run {words[0]}: {error.strerror}. Check the command in {target.name}."
            ) from None
        self._input, self._output = self._child.input, self._child.output
        os.set_blocking(self._input.fileno(), False)
        # Its first answer shows that it is up, so that starting does not count as an operation.
        self._declared = described(target, self._ask({"op": "describe"}))

    @property
    def reply_descriptor(self) -> int:
        return self._output.fileno()

    def describe(self) -> dict[str, Any]:
        return self._declared

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        number = {"id": 0} if self._declared.get("concurrent") is True else {}
        return self._ask({**number, "op": op, "args": args})

    def for_threads(self) -> Caller:
        def read() -> list[dict[str, Any]]:
            self._read("a request")
            replies, self._unread = self._unread, []
            return replies

        return ExecThreads(self._target, self._input, read)

    def _ask(self, request: dict[str, Any]) -> Answer:
        op, unsent = request["op"], jsontext.dumps(request) + b"\n"
        if self._unread:
            raise UsageError(
                f"{self._target.name} answered one request twice. Write one reply per request, "
                'and no other line of JSON with an "ok" or "error" key.'
            )
        while not self._unread:
            if unsent:
                try:
                    unsent = unsent[self._input.write(unsent) or 0 :]
                except BrokenPipeError:
                    unsent = b""
            readable, writable = self._runner.select(
                [self._output], [self._input] if unsent else [], 0.5
            )
            if readable:
                self._read(op)
            elif not writable and self._child.ending():
                raise self._died(op)
        return from_reply(self._target, op, self._unread.pop(0))

    def _read(self, op: str) -> None:
        data = self._output.read(1 << 16)
        if not data:
            raise self._died(op)
        try:
            items = self._replies.feed(data)
        except ValueError as error:
            raise UsageError(
                f"{self._target.name}: cannot read its reply to {op}: {error}."
            ) from None
        self._unread += [item for item in items if isinstance(item, dict)]
        if log := b"".join(item[-4000:] + b"\n" for item in items if isinstance(item, bytes)):
            with suppress(OSError):
                os.write(sys.stderr.fileno(), log)

    def _died(self, op: str) -> TargetDied:
        how = self._child.ending(2) or "closed its output"
        return TargetDied(f"{self._target.name} {how} before it answered {op}.")

    def close(self) -> None:
        self._input.close()
        self._runner.select([self._output], [], 0.2)
        self._child.stop(grace=0.05)
        self._output.close()


class ExecThreads:
    """Several requests in flight to one program, which tells them apart by their ids."""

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
