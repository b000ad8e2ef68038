"""An actor that is one of several threads, which all call one instance of the target."""

from __future__ import annotations

import socket
from contextlib import suppress

from .actor import Actor
from .channel import Channel


class ThreadActor(Actor):
    """A thread cannot be killed alone, so ending one ends the process, and all the others."""

    def __init__(self, name: str, owner: Actor, barrier: int | None = None) -> None:
        """`owner` has been told to open the store. `expect` waits until the thread runs."""
        self._owner, self._ended = owner, False
        ours, theirs = zip(Channel.pair(), Channel.pair(), strict=True)
        super().__init__(name, ours[0], ours[1], None)
        self.what = owner.what
        descriptors = [end.fileno() for end in theirs] + ([] if barrier is None else [barrier])
        owner.tell("add_thread")
        # If the owner is dead, the next read will say so.
        with suppress(OSError):
            socket.send_fds(owner.channel.socket, [b"\0"], descriptors)
        for end in theirs:
            end.close()

    @property
    def alive(self) -> bool:
        return self._owner.alive and not self._ended

    @alive.setter
    def alive(self, alive: bool) -> None:
        self._ended = not alive

    def end(self) -> None:
        self._owner.end()
        self._ended, self._status, self._log = True, self._owner._status, self._owner._log
        self.channel.close()
        self._side.close()
