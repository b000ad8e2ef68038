"""The policy for actors with a URL each, where a statement is that of its connection's actor."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..actor import Reply
from .interceptor import Interceptor
from .policy import Policy
from .silences import SilenceLimits
from .state import SchedulerState
from .stepped_actor import SteppedActor

#: How long, after each step, an actor that waits in its own code is given to go on.
_RESUME_SECONDS = 0.02
#: How long a statement may go unanswered before the server is asked whether it is blocked.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0004, 0.02


class OwnConnections(Policy):
    def __init__(self, state: SchedulerState, interceptor: Interceptor) -> None:
        self._state, self._interceptor, self._limits = state, interceptor, SilenceLimits(state)

    def on_reply(self, actor: SteppedActor, reply: Reply) -> None:
        self._state.note_reply(actor, reply)
        self._interceptor.on_end(actor)

    def wait_until(self, moved: Callable[[], bool], settle: Callable[[], None]) -> bool:
        if has_moved := self._state.poller.until(moved, self._state.timeout):
            settle()
        return has_moved

    def settle(self) -> bool:
        state, activity = self._state, self._interceptor.activity
        start = last_message = time.monotonic()
        pause, waiters = _FIRST_PAUSE, [actor for actor in state.actors if actor.waits_in_client]
        while True:
            running, silent = activity()
            silent = [actor for actor in silent if not actor.paused]
            if not running and not silent:
                break
            if pause > _FIRST_PAUSE and self._is_stalled(running, silent, last_message):
                break
            # An actor that is silent while no other runs is just slow, so its time is recorded.
            lone = pause == _LONGEST_PAUSE and len(silent) == 1 and state.is_alone(silent[0])
            place = silent[0].place if lone else None
            # A short timeout makes select slower, so it is used only if a statement may be blocked.
            if state.poller.poll(pause if running and not silent else _LONGEST_PAUSE):
                if lone:
                    self._limits.ended_by_itself(place, time.monotonic() - last_message)
                last_message, pause = time.monotonic(), _FIRST_PAUSE
            else:
                pause = min(pause * 2, _LONGEST_PAUSE)
            if time.monotonic() - start > state.timeout and any(activity()):
                return False
        if not waiters:
            return True
        # The step may have freed a lock in the client, so its waiters get time to go on.
        state.chance = True
        if state.poller.until(lambda: not all(w.waits_in_client for w in waiters), _RESUME_SECONDS):
            return self.settle()
        return True

    def _is_stalled(self, running: bool, silent: list[SteppedActor], last_message: float) -> bool:
        """Whether every actor that has not answered is waiting, in the database or the client."""
        if running and not self._interceptor.all_blocked():
            return False
        if not silent:
            return True
        if time.monotonic() - last_message < self._limits.limit(silent):
            return False
        self._limits.note_client_wait(silent)
        return True
