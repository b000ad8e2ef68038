"""One session through the proxy. A subclass speaks the protocol, and asks here for each turn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from urllib.parse import urlsplit

from ..stepping.state import SchedulerState
from ..stepping.statements import ParsedSql, Statement
from ..stepping.stepped_actor import SteppedActor

#: The commit of an autocommit statement, which is a step of its own.
AUTOCOMMIT = ParsedSql("(autocommit)", "end", False)
_TIMEOUT = (
    "A timeout on a lock or a statement ran out behind an actor that the explorer was slowing "
    "down. A call that gave up for that was not blamed."
)


class WireError(Exception):
    """The client has sent something for which its connection is cut."""


class WireSession(ABC):
    """It does no I/O. Bytes come in through `from_client` and `from_server`, and go out in
    `to_client` and `to_server`."""

    #: False for a stand-in's session, which has nothing to reset.
    has_server = True

    def __init__(self, state: SchedulerState, opener: SteppedActor) -> None:
        self._state = state
        self.to_client, self.to_server = bytearray(), bytearray()
        #: The server's id for the session, or 0 until the server has told it.
        self.pid = 0
        #: The statement that waits for a turn, and the one that is with the server.
        self.held: Statement | None = None
        self.running: Statement | None = None
        #: A statement that has had its turn to be prepared, and is still to be executed.
        self._preparing: Statement | None = None
        #: Whether the login is over, and whether the client has a transaction open.
        self.logged_in = self.in_block = False
        #: Whether the server waits for more from the client, as for the rows of a COPY.
        self.awaits_rows = False
        #: The actor whose URL it was opened with.
        self.opener = opener
        #: Whose its latest statement is. None stands for the background.
        self.owner = None if state.shares_connections else opener
        #: Whether `owner` is that of the held statement, and not of the one before.
        self.decided = not state.shares_connections
        #: Whether one call has been seen to send a statement into another's transaction.
        self.mixes_calls = False
        self._is_used = False

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether the server owes an answer."""

    @abstractmethod
    def from_client(self, data: bytes) -> None: ...

    @abstractmethod
    def from_server(self, data: bytes) -> None: ...

    @abstractmethod
    def advance(self) -> None:
        """Forward the client's messages until one must wait for a turn or for the server."""

    @abstractmethod
    def server_closed(self) -> None:
        """Pass on the server's last messages, such as why it ended the session."""

    @property
    def actor(self) -> SteppedActor:
        return self.owner or self.opener

    @property
    def _stepping(self) -> bool:
        if self._state.policy.shares_connections:
            return any(actor.stepping for actor in self._state.actors)
        return self.opener.stepping

    @property
    def _is_in_a_call(self) -> bool:
        return self.owner is not None and (self._state.shares_connections or self.owner.acting)

    def give_to(self, owner: SteppedActor | None) -> None:
        if self.in_block and self.owner and owner and self.owner is not owner:
            self.mixes_calls = self._state.calls_share_sessions = True
        self.owner, self.decided = owner, True

    def _check_login(self, database: str) -> None:
        is_scratch = urlsplit(self._state.database.url).path == f"/{database}"
        if not is_scratch and not self._state.may_log_in_to(database):
            raise WireError("a login to another database")

    def _take_turn(self, statement: Statement, executes: bool = True) -> bool:
        """Whether the statement may go to the server now. If not, it is held.

        On a shared connection, it is also held until the policy has decided whose it is.
        """
        if statement.parsed.kind == "session":
            # A setting that is made on connecting is the same in all of a pool's sessions.
            if self._is_used and self._stepping and statement.parsed.changes_a_setting:
                self._state.calls_share_sessions |= self._state.shares_connections
            return True
        self._is_used = True
        if not self._state.policy.shares_connections:
            return self._take_turn_of(self.opener, statement, executes)
        if not self._stepping:
            self._state.policy.on_unstepped(statement)
            self.owner = None
        elif not (self.decided or self._has_the_same_owner(statement)):
            self.held = statement
            return False
        owner = self.owner
        goes = not (owner and owner.stepping) or self._take_turn_of(self.actor, statement, executes)
        self.decided = not goes
        return goes

    def _has_the_same_owner(self, statement: Statement) -> bool:
        """Whether it can only be from whoever sent the statement before."""
        if statement.parsed is AUTOCOMMIT:
            return True
        if self._preparing is not None and self._preparing.sql == statement.sql:
            return True
        return self.owner is None and self.in_block and statement.parsed.kind == "end"

    def _take_turn_of(self, actor: SteppedActor, statement: Statement, executes: bool) -> bool:
        """Preparing can take locks and a snapshot, and drivers do it only now and then. So
        preparing takes the turn, and the execution that follows shares that turn."""
        if not actor.stepping:
            if not actor.acting and actor.process.doing != "starting":
                self._state.unseen.stray(actor.name, statement)
            return True
        if self._preparing is not None and self._preparing.sql == statement.sql:
            self._preparing.values = statement.values
            statement = self._preparing
        else:
            actor.waits_in_client = False
            if not actor.may_step:
                self.held = statement
                return False
            self._state.note_sent(actor, statement)
        self.running, self._preparing = statement, None if executes else statement
        return True

    def _note_answer(self, statement: Statement) -> None:
        """The server has finished the statement that was running."""
        state, actor = self._state, self.actor
        if statement.timed_out:
            state.chance = True
            if actor.sent_during_others:
                actor.timed_out = True
                state.unseen.gap(_TIMEOUT)
        if actor.waits_for:
            # If one commit wakes several waiters, timing decides which of them goes first.
            state.chance |= any(other.waits_for for other in state.actors if other is not actor)
            actor.waits_for = ()
            state.note(actor, statement=statement, resumed=True)
