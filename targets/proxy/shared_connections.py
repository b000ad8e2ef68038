"""The policy for calls that share a URL, a pool or a connection.

A connection no longer tells whose a statement is. So only one thing moves at a time: a call starts,
a held statement goes to the server, or a call that was blocked gets its answer. Once the program is
idle, `Attribution` gives the new statements their owners.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from ..actor import Reply
from ..stepping.idle_detection import SILENCE
from ..stepping.interceptor import Interceptor
from ..stepping.policy import Policy
from ..stepping.silences import SilenceLimits
from ..stepping.state import SchedulerState
from ..stepping.statements import Statement
from ..stepping.stepped_actor import SteppedActor
from .attribution import Attribution
from .connection import ProxiedConnection
from .connection_table import LONGEST_BACKGROUND, ConnectionTable
from .moving_calls import MovingCalls
from .wire_session import AUTOCOMMIT

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.005
#: How long a statement may go unanswered before the server is asked whether it is blocked.
_MAY_BE_BLOCKED = 0.0006
#: How long a program gets to become idle, and how long after `_NEVER_IDLE` failures in a row.
_TO_BE_IDLE, _IF_NEVER_IDLE, _NEVER_IDLE = 2.0, 0.02, 3
#: The most background statements that are let through after a step. A poller may never pause.
_MOST_PASSED = 8
#: After a disturbed schedule: how long to listen for a poller, and how many times at most.
_LISTEN_SECONDS, _LISTENS = 1.2, 2


class SharedConnections(Policy):
    shares_connections = True

    def __init__(self, state: SchedulerState, proxy: Interceptor, table: ConnectionTable) -> None:
        self._state, self._poller, self._proxy = state, state.poller, proxy
        self._connections, self._limits = table, SilenceLimits(state)
        self._calls = MovingCalls(table, self._limits)
        self._attribution = Attribution(state, table, self._calls)
        self._listens_left = _LISTENS
        #: How often in a row the program has not become idle.
        self._times_not_idle = 0

    def before_schedule(self) -> None:
        self._connections.let_background_finish()
        suspects, self._attribution.suspects = self._attribution.suspects, set()
        if suspects and self._listens_left:
            self._listens_left -= 1
            background = self._state.unseen.background
            self._poller.until(lambda: not suspects.isdisjoint(background), _LISTEN_SECONDS)
            self._connections.let_background_finish()
        self.found_background = self._state.disturbed = False

    def before_step(self) -> None:
        self._poller.poll(0)
        while self._attribution.assign():
            pass

    def before_call(self, actor: SteppedActor) -> None:
        if not self._calls.movers:
            self._poller.poll(0)
        self._calls.movers.append(actor)
        actor.last_outline = ""

    def on_move(self, actor: SteppedActor, sent: Statement | None = None) -> None:
        if actor.acting and actor not in self._calls.movers:
            self._calls.movers.append(actor)
        if sent is not None and sent.parsed is not AUTOCOMMIT:
            actor.last_outline = sent.parsed.outline

    def on_unstepped(self, statement: Statement) -> None:
        if not self._state.housekeeping and not any(actor.acting for actor in self._state.actors):
            self._attribution.learn_background(statement)

    def on_reply(self, actor: SteppedActor, reply: Reply) -> None:
        if actor.alive:
            self._calls.note_progress(actor)
            self._calls.replies[actor] = reply
            self.on_move(actor)
        else:
            self._end_call(actor, self._calls.replies.pop(actor, reply))

    def _end_call(self, actor: SteppedActor, reply: Reply) -> None:
        self._state.note_reply(actor, reply)
        self._calls.movers = [each for each in self._calls.movers if each is not actor]
        self._proxy.on_end(actor)

    def _end_finished_calls(self) -> None:
        for actor in [each for each in self._calls.replies if not self._calls.has_statement(each)]:
            if actor.stepping and actor.late_sql_seconds:
                self._calls.history.end(actor)
            self._end_call(actor, self._calls.replies.pop(actor))

    def wait_until(self, moved: Callable[[], bool], settle: Callable[[], None]) -> bool:
        deadline = time.monotonic() + self._state.timeout
        while (left := deadline - time.monotonic()) > 0:
            if self._poller.poll(left):
                settle()
            if moved():
                return True
        return False

    def settle(self) -> bool:
        deadline, passed = time.monotonic() + self._state.timeout, 0
        calls, assign = self._calls, self._attribution.assign
        while is_idle := self._await_idle(deadline):
            if (passed < _MOST_PASSED or calls.silent_movers()) and assign():
                passed += 1
            elif assign(let_through=False) or self._await_silent_movers():
                continue
            elif not (self._await_late_sql() or self._wake_one()):
                self._end_finished_calls()
                break
        calls.movers, calls.silent_since = [], None
        return is_idle

    def _await_idle(self, deadline: float) -> bool:
        """Wait until the program sleeps and the server runs nothing. False at the deadline."""
        start = last_message = time.monotonic()
        pause = _FIRST_PAUSE
        while (now := time.monotonic()) < deadline:
            busy = [each for each in self._connections.all if each.busy]
            if now - start > LONGEST_BACKGROUND:
                busy = [each for each in busy if each.session.owner or not each.session.logged_in]
            quiet = now - last_message
            if quiet >= SILENCE and (not busy or (quiet > _MAY_BE_BLOCKED and self._blocked(busy))):
                is_idle = self._state.processes.are_idle()
                limit = _IF_NEVER_IDLE if self._times_not_idle >= _NEVER_IDLE else _TO_BE_IDLE
                if is_idle or now - start > min(limit, self._state.timeout / 4):
                    if not self._poller.poll(0):
                        self._times_not_idle = 0 if is_idle else self._times_not_idle + 1
                        return True
                    last_message = time.monotonic()
                    continue
            if self._poller.poll(max(pause, _MAY_BE_BLOCKED * bool(busy))):
                last_message, pause = time.monotonic(), _FIRST_PAUSE
            else:
                pause = min(pause * 2, _LONGEST_PAUSE)
        return False

    def _blocked(self, busy: list[ProxiedConnection]) -> bool:
        if not self._connections.are_blocked(busy):
            return False
        for connection in busy:
            # The step that frees it also answers its own call, and the two must not move at once.
            connection.delays_replies |= connection.session.owner is not None
        return True

    def _wake_one(self) -> bool:
        """Give one call the answer to a statement that was blocked."""
        woken = [each for each in self._connections.all if each.delays_replies and not each.busy]
        if not woken:
            return False
        connection = min(woken, key=lambda each: each.session.actor.name)
        actor = connection.session.actor
        self._end_finished_calls()
        self._calls.movers, connection.delays_replies = [actor] * actor.acting, False
        connection.advance()
        return True

    def _await_late_sql(self) -> bool:
        """A call may sleep after its reply, and then go on. False once none is likely to."""
        calls = self._calls
        late = [each.late_sql_seconds for each in calls.movers if calls.may_send_late_sql(each)]
        return bool(late) and self._poll_within(max(late))

    def _await_silent_movers(self) -> bool:
        """A mover may sleep, or call another service. False once none is worth waiting for."""
        if not (silent := self._calls.silent_movers()):
            return False
        if self._poll_within(self._limits.limit(silent, is_idle=not self._times_not_idle)):
            return True
        self._calls.waiters = [*self._calls.still_waiting(), *silent]
        self._limits.note_client_wait(silent)
        self._calls.silent_since = None
        return False

    def _poll_within(self, longest_silence: float) -> bool:
        """False, at once, if the movers have been silent for that long."""
        if (left := longest_silence - self._calls.silence()) > 0:
            self._poller.poll(min(left, LONGEST_BACKGROUND))
        return left > 0
