"""How long a call's replies lay unread, because the worker was running other users.

That time is in the call's latency, and is not the store's. Watching a call slows the worker a
little, so only a sample is watched, one at a time.
"""

from __future__ import annotations

import random
import select
from time import monotonic_ns
from typing import Any

import greenlet  # type: ignore[import-untyped]
from gevent import get_hub, monkey  # type: ignore[import-untyped]

_NANOSECONDS_BETWEEN_SAMPLES = 2_000_000
#: gevent's own would switch to other greenlets.
_new_poll = monkey.get_original("select", "poll")


class _WaitSampler:
    def __init__(self) -> None:
        #: The greenlet whose call is being watched.
        self.watched: Any = None
        self.users = 0
        self._random = random.Random(0)
        self._due = self._to_skip = self._waited = self._looked = self._ready_since = 0
        self._poll: select.poll | None = None
        self._earlier_tracer: Any = None

    def begin(self) -> bool:
        """Watch the call that this greenlet is about to make, if a sample is due."""
        if self.watched is not None or monotonic_ns() < self._due:
            return False
        # Users often start together, and the first of them is not typical.
        self._to_skip -= 1
        if self._to_skip >= 0:
            return False
        self._to_skip = self._random.randrange(self.users or 1)
        self.watched, self._waited, self._poll = greenlet.getcurrent(), 0, None
        self._earlier_tracer = greenlet.settrace(self._on_switch)
        return True

    def replies_come_on(self, descriptor: int | None) -> None:
        self._poll = None
        if descriptor is not None:
            self._poll = _new_poll()
            self._poll.register(descriptor, select.POLLIN)

    def end(self) -> int:
        """The nanoseconds that the watched call waited for the worker."""
        greenlet.settrace(self._earlier_tracer)
        self.watched, self._due = None, monotonic_ns() + _NANOSECONDS_BETWEEN_SAMPLES
        return self._waited

    def _on_switch(self, _: str, greenlets: tuple[Any, Any]) -> None:
        (origin, target), now = greenlets, monotonic_ns()
        if target is self.watched:
            self._waited += now - self._ready_since if self._ready_since else 0
            self._ready_since = 0
        elif self._poll is not None and not self._ready_since and self._poll.poll(0):
            # It came while `origin` ran. The hub may have been asleep, and then it has just come.
            just_now = origin is get_hub() or origin is self.watched
            self._ready_since = now if just_now else (self._looked + now) // 2
        self._looked = now


#: One for the process, as greenlet has one tracer for a thread.
WAIT_SAMPLER = _WaitSampler()
