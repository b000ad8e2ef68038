"""One instance of a target, called from the process that holds it."""

from __future__ import annotations

import re
from typing import Any, Protocol, runtime_checkable

from ...models.errors import UsageError
from ...models.history import Error
from ...models.jsontext import describe
from ..target import Target

#: The result and no error, or None and the error.
Answer = tuple[Any, Error | None]

#: Some drivers quote a whole statement before its values, and those are searched for content.
MOST_ERROR_TEXT = 100_000
OUT_OF_CONNECTIONS = re.compile(
    "too many (clients already|connections for)|connection slots are reserved|Too many connections"
    "|max_user_connections"
)


class TargetDied(UsageError):
    """The target's process ended, or its service went away, in the middle of a call."""


class OutOfConnections(UsageError):
    """The server had no connection left for an operation, which says nothing of a contract."""

    op = ""


class Caller(Protocol):
    def call(self, op: str, args: dict[str, Any]) -> Answer:
        """Raises UsageError if the answer has the wrong shape."""


class Store(Caller, Protocol):
    def describe(self) -> dict[str, Any]:
        """What it declares about itself; `parse_profile` reads this."""

    def close(self) -> None: ...


@runtime_checkable
class ConcurrentStore(Protocol):
    def for_threads(self) -> Caller:
        """What several threads may call at once. The store itself is no longer called."""


class Borrowed:
    """A store as one of several threads has it, which may not close it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def describe(self) -> dict[str, Any]:
        return {}

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        return self._caller.call(op, args)

    def close(self) -> None:
        pass


def checked(target: Target, op: str, result: Any) -> Answer:
    if op == "describe":
        return result, None
    if (signature := target.operations[op]).result is None:
        return None, None
    try:
        signature.check_result(result)
    except ValueError as error:
        raise UsageError(f"{target.name}: {error}. Return that shape.") from None
    return result, None


def from_reply(target: Target, op: str, reply: dict[str, Any]) -> Answer:
    """Read a reply of the JSON protocol, which has `ok` or `error`."""
    error = reply.get("error")
    if error is None and "ok" in reply:
        return checked(target, op, reply["ok"])
    if not isinstance(error, dict) or error.get("kind") not in ("rejected", "failed"):
        raise UsageError(
            f'{target.name}: the error from {op} must be {{"kind": "rejected" or "failed", '
            f'"message": …}}, but it is {describe(error)}. Answer with that shape.'
        )
    return None, Error(error["kind"], str(error.get("message") or "")[:MOST_ERROR_TEXT])


def described(target: Target, answer: Answer) -> dict[str, Any]:
    declared, error = answer
    if error is not None or not isinstance(declared, dict) or "ops" not in declared:
        got = f"an error: {error.message}" if error else describe(declared)
        raise UsageError(
            f'{target.name}: describe must be answered with {{"ok": {{"ops": […]}}}}, but the '
            f"answer is {got}."
        )
    return declared
