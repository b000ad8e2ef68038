"""What the master and its workers say to each other, inside Locust's custom messages."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from ...models import jsontext
from ...models.profile import Profile

VERSION = 1
ORDER, REPORT = "deadheat-order", "deadheat-report"
#: These workloads go in rounds, which all workers begin together.
IN_ROUNDS = ("herd", "churn", "hot-chat")

#: actor, op, args, start, end, result, (error kind, message), and how late it started.
#: Times are nanoseconds on the worker's own clock.
Record = tuple[str, str, dict[str, Any], int, int, Any, tuple[Any, str] | None, int]


class Plan(msgspec.Struct, tag=True, kw_only=True):
    """Begin a step."""

    #: Starts every id, so that no two steps share one.
    prefix: str
    workload: str
    profile: Profile
    database: str
    #: Empty for a worker that must bring its own credentials, and find the database by `scratch`.
    url: str
    scratch: str = ""
    environment: dict[str, str] = {}
    #: Whether each store needs a process, and what to import once for all of those.
    isolated: bool
    modules: list[str] = []
    timeout: float
    claimers: int
    rate: float | None = None
    worker: int = 0
    #: How many users this worker starts, and the first one's place among all claimers.
    users: int = 0
    first: int = 0


class Round(msgspec.Struct, tag=True):
    number: int = 0
    #: The messages that all go for, in this order, or the chat that all write to.
    subjects: list[Any] = []
    #: Chores, for whoever is free first: subjects to make, seconds to advance, chats to read.
    make: int = 0
    advance: float = 0
    look: list[str] = []


class Poll(msgspec.Struct, tag=True):
    #: The master's clock, which comes back in the `Status`.
    asked: int
    #: Ends the step. An operation still in flight is recorded with this kind of error.
    close: Literal["unknown", "stuck"] | None = None


class Stop(msgspec.Struct, tag=True):
    """Start no more of the workload's operations."""


class Refusal(msgspec.Struct, tag=True):
    reason: str


class Hello(msgspec.Struct, tag=True):
    version: int
    target: str = ""
    #: Known only to the workers that the master forked.
    token: str = ""


class Arrival(msgspec.Struct, tag=True):
    """All of a worker's users have finished a round."""

    number: int
    users: int
    made: list[Any]


class Problem(msgspec.Struct):
    message: str
    #: The user's mistake, as opposed to something that died.
    usage: bool = False


class Status(msgspec.Struct, tag=True):
    """Answers a `Poll`, and travels with the records made since the last one."""

    asked: int
    clock: int
    prefix: str = ""
    #: Records made in this step so far.
    records: int = 0
    users: int = 0
    #: For how long the oldest operation in flight has been so.
    oldest: int = 0
    #: Nanoseconds in which the process ran or wanted to.
    busy: int = 0
    idle: bool = False
    closed: bool = False
    problem: Problem | None = None


Order = Plan | Round | Poll | Stop | Refusal
Report = Hello | Arrival | Status


def pack(message: Order | Report, records: bytes = b"") -> list[bytes]:
    return [jsontext.dumps(message), records]


def unpack(data: Any, expected: Any) -> tuple[Any, bytes]:
    """The message is None if it is not one of ours."""
    try:
        text, records = data
        return msgspec.convert(jsontext.loads(text), expected), bytes(records)
    except (TypeError, ValueError, AttributeError, msgspec.ValidationError):
        return None, b""
