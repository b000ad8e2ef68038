"""A policy says whose statement this is, and when a step is over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..actor import Reply
from .statements import Statement
from .stepped_actor import SteppedActor


class Policy(ABC):
    #: Whether the actors may share connections, and with them a process and its memory.
    shares_connections = False
    #: Whether this schedule has shown more statements to be background.
    found_background = False

    @abstractmethod
    def settle(self) -> bool:
        """Wait until nothing runs. False if that takes longer than the timeout."""

    @abstractmethod
    def wait_until(self, moved: Callable[[], bool], settle: Callable[[], None]) -> bool:
        """Wait for an actor to go on by itself, and settle. False at the timeout."""

    @abstractmethod
    def on_reply(self, actor: SteppedActor, reply: Reply) -> None:
        """End the actor's operation, now or once its last statements have run."""

    def before_schedule(self) -> None: ...

    def before_step(self) -> None: ...

    def before_call(self, actor: SteppedActor) -> None: ...

    def on_move(self, actor: SteppedActor, sent: Statement | None = None) -> None:
        """The actor has been let go on, so the next statement may be its own."""

    def on_unstepped(self, statement: Statement) -> None:
        """A shared connection has sent this while no actor was being stepped."""
