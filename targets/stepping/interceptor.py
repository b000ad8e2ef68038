"""What the scheduler needs of a database: to hold statements, and to tell who is blocked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from ..scratch_database import Database
from .policy import Policy
from .state import SchedulerState
from .statements import Statement
from .stepped_actor import SteppedActor


class Interceptor(ExitStack, ABC):
    """An embedded database has a subclass of its own. A server's is a subclass of `Proxy`."""

    def __init__(self, state: SchedulerState) -> None:
        super().__init__()
        self._state = state

    @abstractmethod
    def connection_for(self, actor: SteppedActor) -> Database:
        """How a new process of this actor is to reach the database."""

    @abstractmethod
    def held(self, actor: SteppedActor) -> Statement | None:
        """The statement that waits for this actor's turn."""

    @abstractmethod
    def release(self, actor: SteppedActor) -> None:
        """Let the actor's held statement go, if it may step or is no longer being stepped."""

    @abstractmethod
    def activity(self) -> tuple[bool, list[SteppedActor]]:
        """Whether the database is running any statement, and the silent actors: those in an
        operation with no statement held or running, and not known to wait in the client."""

    @abstractmethod
    def on_end(self, actor: SteppedActor) -> None:
        """The actor's operation has ended, or its process has."""

    def on_message(self, actor: SteppedActor, message: tuple[Any, ...]) -> None:
        actor.answer = message

    def after_settling(self) -> None: ...

    def all_blocked(self) -> bool:
        """Whether each running statement waits for a lock that only a later step can free."""
        return True

    def retry_waiters(self) -> bool:
        """No actor can be given a turn. True if a blocked one was made to try again."""
        return False

    def shared_policy(self) -> Policy:
        """The policy for calls that share connections, if the database allows that."""
        raise NotImplementedError

    def begin_schedule(self) -> None: ...

    def end_schedule(self) -> bool:
        """Whether the schedule has shown that earlier ones had too few steps, or footprints that
        were too small."""
        return False

    def cut(self, actor: SteppedActor) -> bool:
        """Break the actor's connections. False if the database is embedded, and so has none."""
        return False

    def lose_reply(self, actor: SteppedActor) -> bool:
        """Run the held statement and keep its answer from the actor. False if that cannot be."""
        return False

    def reuse_sessions(self) -> None:
        """From now on, give the session that an actor closes to its next connection, as if new.

        Sessions that were kept before are dropped, as they may predate a change of settings.
        """

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        """Between schedules: end the transactions that actors have left open on a server.

        With `forget_ids`, sessions also drop the ids that they have cached, and with `unlock` the
        locks that outlast a transaction.
        """

    def hear_notifications(self) -> None:
        """Before any actor connects: collect what they send to listeners, for `notifications`."""

    def notifications(self) -> list[tuple[str, str]]:
        """The channel and payload of each that has been delivered since this was last asked."""
        return []

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        """Whether anything but the actors and the sessions `ours` has connected to the server."""
        return False
