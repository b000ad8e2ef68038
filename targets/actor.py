"""The harness's handle on an actor: one process that holds one instance of the target."""

from __future__ import annotations

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..models.errors import UsageError
from ..models.history import Error
from .channel import Channel
from .launcher import Launcher
from .processes import end_of_log, ending_of
from .scratch_database import Database, Pace
from .secrets import hide
from .stores.store import OUT_OF_CONNECTIONS, OutOfConnections, TargetDied
from .target import Target

#: Importing a large package, or compiling a program, may take this many timeouts.
START_TIMEOUTS = 3


class Reply(NamedTuple):
    ok: Any
    error: Error | None
    start: int
    end: int | None


class Actor:
    def __init__(
        self, name: str, channel: Channel, side: Channel, lifeline: Channel | None
    ) -> None:
        """Closing `lifeline` makes the launcher kill the process. A thread has none."""
        self.name = name
        self.channel = channel
        self.alive = True
        self._side, self._lifeline = side, lifeline
        self._status, self._log = 0, ""
        #: For errors, which read "`what` crashed while `doing`".
        self.what = "the target"
        self.doing = "starting"
        self._since = 0

    @classmethod
    def launch(cls, launcher: Launcher, name: str, barrier: int | None = None) -> Actor:
        return cls(name, *launcher.launch(barrier))

    def tell(self, *message: Any) -> None:
        """If the actor is dead, the next read will say so."""
        self._since = time.monotonic_ns()
        with suppress(OSError):
            self.channel.send(*message)

    def open(self, target: Target, database: Database, stepped: bool = False) -> None:
        """Begin to create the store; `expect` waits until that is done."""
        self.what, self.doing = target.name, "starting"
        self.tell("open", target, database, stepped)

    def expect(self, timeout: float) -> Any:
        """The answer to anything other than an operation."""
        return self.unwrap(self.await_start(timeout))[1]

    def await_start(self, timeout: float) -> tuple[Any, ...]:
        if not self.channel.ready(timeout * START_TIMEOUTS):
            raise self.too_slow_to_start(timeout)
        return self.channel.receive()

    def too_slow_to_start(self, timeout: float) -> UsageError:
        duty = "A program must answer describe with one line, and flush it"
        if self.what.startswith("serve:"):
            duty = "A service must listen on the port in $PORT"
        return UsageError(
            f"{self.what} timed out while {self.doing}, after {timeout * START_TIMEOUTS:g} s"
            f"{self._at()}. {duty}. If it is just slow, raise --timeout.{self._ending()}"
        )

    def begin(self, op: str, args: dict[str, Any], pace: Pace = "free") -> None:
        self.doing = f"in {op}"
        self.tell("call", op, args, pace)

    def calls(self, calls: list[tuple[str, dict[str, Any]]], timeout: float) -> Iterator[Reply]:
        """Make the calls in sequence. One that outlasts the timeout ends the actor."""
        self.tell("calls", calls)
        for op, _ in calls:
            self.doing = f"in {op}"
            if not self.channel.ready(timeout):
                yield self.give_up(f"It was given {timeout:g} s")
                return
            yield self.reply(self.channel.receive())

    def reply(self, message: tuple[Any, ...]) -> Reply:
        _, ok, error, start, end = self.unwrap(message)
        self._since = end
        if error is not None and OUT_OF_CONNECTIONS.search(error.message):
            full = OutOfConnections(
                f"The database ran out of connections while {self.what} was {self.doing}. Either "
                "it is leaking them, or its pools need more than the server has: close them, or "
                "lower --actors."
            )
            full.op = self.doing.removeprefix("in ")
            raise full
        return Reply(ok, error and Error(error.kind, hide(error.message)), start, end)

    def unwrap(self, message: tuple[Any, ...]) -> tuple[Any, ...]:
        """Raise if the message says that the target is dead or unusable."""
        if message[0] == "fatal":
            raise UsageError(hide(message[1]) + self._ending())
        if message[0] == "died":
            raise TargetDied(hide(message[1]) + self._ending())
        if message[0] == "gone":
            ending = self._ending()
            raise TargetDied(f"{self.what} {ending_of(self._status)} while {self.doing}.{ending}")
        return message

    def give_up(self, why: str, more: str = "") -> Reply:
        """End an actor whose operation is stuck."""
        return self.abandon(Error("stuck", f"{why}{self._at()}.{more}{self._ending()}"))

    def abandon(self, error: Error) -> Reply:
        """End the actor, and with it the operation in flight."""
        self.end()
        return Reply(None, error, self._since, time.monotonic_ns())

    def where(self) -> str:
        """`file:line` of where a Python store is at this moment, if that can be had."""
        with suppress(OSError):
            while self.alive and self._side.ready(0):
                if self._side.receive() == ("gone",):
                    return ""
            self._side.send("where")
            if self._side.ready(1) and (answer := self._side.receive()) != ("gone",):
                return str(answer[0])
        return ""

    def end(self) -> None:
        """Kill its process and any that it started, and wait until it is gone."""
        if not self.alive:
            return
        self.alive = False
        if self._lifeline is not None:
            with suppress(OSError):
                self._lifeline.socket.shutdown(socket.SHUT_WR)
            if self._lifeline.ready(30) and len(last := self._lifeline.receive()) == 2:
                self._status, self._log = last
            self._lifeline.close()
        self.channel.close()
        self._side.close()

    def _at(self) -> str:
        return f", and was at {place}" if (place := self.where()) else ""

    def _ending(self) -> str:
        self.end()
        return end_of_log(self._log)


def dismiss(actors: Iterable[Actor]) -> None:
    """Give each store a moment to close itself, then end them all."""
    living = [actor for actor in actors if actor.alive]
    for actor in living:
        actor.tell("close")
    deadline = time.monotonic() + 0.5
    for actor in living:
        actor.channel.ready(deadline - time.monotonic())
        actor.end()
