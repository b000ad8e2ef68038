"""Waiting on many sockets in one thread."""

from __future__ import annotations

import select
import time
from collections.abc import Callable


class Poller:
    """The sockets that the scheduler waits on, each with what to do when it is ready."""

    def __init__(self) -> None:
        self.readers: dict[int, Callable[[], None]] = {}
        self.writers: dict[int, Callable[[], None]] = {}

    def forget(self, descriptor: int) -> None:
        self.readers.pop(descriptor, None)
        self.writers.pop(descriptor, None)

    def poll(self, seconds: float) -> bool:
        """Handle what is ready within this time. False if nothing was."""
        # `poll` and `epoll` cannot wait for less than a millisecond, and `select` can.
        readable, writable, _ = select.select(self.readers, self.writers, (), seconds)
        for ready, handlers in ((readable, self.readers), (writable, self.writers)):
            # A handler may close a descriptor whose number is then reused, so compare handlers.
            for descriptor, handler in [(each, handlers.get(each)) for each in ready]:
                if handler is not None and handlers.get(descriptor) is handler:
                    handler()
        return bool(readable or writable)

    def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Handle what is ready until the condition holds. False if the time runs out first."""
        deadline = time.monotonic() + seconds
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.poll(left)
        return True
