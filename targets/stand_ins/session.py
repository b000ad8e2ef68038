"""One connection to a stand-in. To the proxy it is a session with no server behind it."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Protocol

from ..proxy.connection import ProxiedConnection
from ..proxy.wire_session import WireSession
from ..stepping.state import SchedulerState
from ..stepping.statements import Statement
from ..stepping.stepped_actor import SteppedActor
from .conversation import Conversation, OutsideCall


class Recorder(Protocol):
    def step_for(self, call: OutsideCall) -> Statement | None:
        """None for a call that is answered at once."""

    def record(self, call: OutsideCall, step: Statement | None, owner: SteppedActor | None) -> None:
        """It has been made."""


class StandInSession(WireSession):
    has_server = busy = False

    def __init__(
        self,
        state: SchedulerState,
        opener: SteppedActor,
        conversation: Conversation,
        recorder: Recorder,
    ) -> None:
        super().__init__(state, opener)
        self.conversation, self._recorder, self.logged_in = conversation, recorder, True
        self.to_client = conversation.to_client
        #: The call that waits for its turn.
        self._call: OutsideCall | None = None

    def from_client(self, data: bytes) -> None:
        self.conversation.receive(data)
        self.advance()

    def advance(self) -> None:
        while call := self._call or self.conversation.next_call():
            step, self._call, self.held = self.held or self._recorder.step_for(call), call, None
            # Only the policy for shared connections can tell whose a call is, and so hold it.
            if step and self._state.shares_connections and not self._take_turn(step):
                return
            self._call = self.running = None
            self._recorder.record(call, step, self.owner)
            result = self.conversation.answer()
            if step:
                step.result = result

    def client_left(self) -> None:
        """A client that does not wait for the answer has made its call all the same."""
        if self._call is not None:
            self._recorder.record(self._call, self._recorder.step_for(self._call), None)
            self._call = None

    def from_server(self, data: bytes) -> None: ...

    def server_closed(self) -> None: ...


class StandInConnection(ProxiedConnection):
    session: StandInSession

    def __init__(self, client: socket.socket, session: StandInSession, state: SchedulerState):
        no_server: Callable[[], socket.socket] = socket.socket
        super().__init__(client, no_server, session, state.poller)

    def _read_client(self) -> None:
        super()._read_client()
        if self.closed:
            self.session.client_left()

    def _flush(self) -> None:
        super()._flush()
        if self._client and self.session.conversation.has_ended and not self.session.to_client:
            self.close()
