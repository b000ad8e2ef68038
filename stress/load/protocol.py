"""What the command tells the Locust process, and what master and workers say to each other."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from ...models import jsontext
from ...models.contract import Contract
from ...models.contracts import find_contract, recorded_contract, workloads_of
from ...models.profile import Profile
from ...models.workload import Round, Workload
from ...targets.target import Target

VERSION = 3
#: The types of our custom Locust messages: from the master, and to it.
ORDER, REPORT = "deadheat-order", "deadheat-report"

#: actor, op, args, start, end, result, (error kind, message), how late it started, and, if it was
#: sampled, how long it waited for the worker. Times are nanoseconds on the worker's own clock.
Record = tuple[str, str, dict[str, Any], int, int, Any, tuple[Any, str] | None, int, int | None]


class Plan(msgspec.Struct, tag=True, kw_only=True):
    """Begin a step."""

    #: Starts every id, so that no two steps share one.
    prefix: str
    contract: str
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

    def workload_of(self, contract: Contract) -> Workload:
        return workloads_of(contract)[self.workload](
            contract, self.profile, self.claimers, self.rate
        )


class Layout(msgspec.Struct, frozen=True):
    """What one Locust process tests, and where its master and workers are."""

    target: Target
    #: The location of the user's own contract, if there is one.
    contract: str = ""
    #: Workers to start here, and those to wait for, for `patience` seconds.
    processes: int = 1
    expected: int = 0
    patience: float = 120.0
    #: Where the master listens; port 0 is any free one.
    host: str = "127.0.0.1"
    port: int = 0
    #: The master is elsewhere, and `server` is how these workers reach the database server.
    joining: bool = False
    server: str | None = None

    @property
    def subject(self) -> str:
        """What a master and its workers must agree on. Each may know a service by another URL."""
        name = "a service" if self.target.kind == "http" else self.target.name
        return f"{name} with --contract {self.contract}" if self.contract else name

    def workload_of(self, plan: Plan) -> Workload:
        """A plan comes over the network, so it only names its contract and never loads code."""
        own = find_contract(self.contract) if self.contract else None
        return plan.workload_of(recorded_contract(plan.contract, own, "The master"))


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
    subject: str = ""
    #: Known only to the workers that the master forked.
    token: str = ""


class RoundDone(msgspec.Struct, tag=True):
    """All of a worker's users have finished a round."""

    number: int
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
Report = Hello | RoundDone | Status


def pack(message: Order | Report, records: bytes = b"") -> list[bytes]:
    return [jsontext.dumps(message), records]


def unpack(data: Any, expected: Any) -> tuple[Any, bytes]:
    """The message is None if it is not one of ours."""
    try:
        text, records = data
        return msgspec.convert(jsontext.loads(text), expected), bytes(records)
    except (TypeError, ValueError, AttributeError, msgspec.ValidationError):
        return None, b""
