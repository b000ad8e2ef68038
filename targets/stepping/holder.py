"""The part of stepping that runs inside an actor."""

from __future__ import annotations

from typing import Literal

from ..channel import Channel

#: Whether a call's statements wait for the scheduler, and whether it also wants their rows counted.
Pace = Literal["free", "stepped", "traced"]


class StatementHolder:
    """Holds an actor's statements until the scheduler, at the other end of `channel`, lets them go.

    Only an embedded database needs a subclass. A server's statements are held by a proxy, outside
    the actor, so this class does nothing.
    """

    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        """`thread_name` is given for an actor that shares its process with others."""
        #: The URL that the actor must connect with.
        self.url = url

    def watch_open_connections(self) -> None:
        """The set-up is over: report any use of a connection whose statements cannot be held."""

    def begin_call(self, pace: Pace) -> None:
        """Called on the actor's own thread."""

    def end_call(self) -> None:
        pass

    def roll_back(self) -> None:
        """End the transactions that the actor has left open."""

    def close(self) -> None:
        pass
