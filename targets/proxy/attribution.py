"""Whose a statement on a shared connection is.

Once the program is idle, the statements that it has sent belong to whoever just moved, or to a call
that was waiting inside the program and has been woken.

A statement that arrives while nobody moves is background, such as a poller's, and is let through.
Its shape is remembered, without its lists of values. A later statement of that shape is a step only
if a call waits for it.
"""

from __future__ import annotations

from ..stepping.state import SchedulerState
from ..stepping.statements import Statement
from ..stepping.stepped_actor import SteppedActor
from .connection import ProxiedConnection
from .connection_table import ConnectionTable, held_order
from .moving_calls import MovingCalls
from .wire_session import WireSession

#: A lone call that stays silent for so long is waiting for the statement that is being held.
_NEEDS_IT = 0.5


class Attribution:
    def __init__(self, state: SchedulerState, table: ConnectionTable, calls: MovingCalls) -> None:
        self._state, self._connections = state, table
        self._calls, self._history = calls, calls.history
        #: The actors that have used their own URLs, and those whose URLs others have used.
        self._use_own_url: set[SteppedActor] = set()
        self._lend_url: set[SteppedActor] = set()
        #: The shapes that were given to a call in this schedule, and may have been background.
        self.suspects: set[str] = set()

    def learn_background(self, statement: Statement) -> None:
        if statement.parsed.kind != "end" and self._state.unseen.add_background(statement.parsed):
            self._history.forget(statement.parsed.outline)
            self._state.policy.found_background = True

    def assign(self, let_through: bool = True) -> bool:
        """Give the new statements their owners. True as soon as one has gone to the server."""
        new = [c for c in self._connections.all if c.session.held and not c.session.decided]
        known, calls = self._state.unseen.background, self._calls
        outlines = [held_order(each)[0] for each in new]

        def order(connection: ProxiedConnection) -> tuple[object, ...]:
            """A call takes one statement, so the one that is likeliest to be its own goes first."""
            shape = held_order(connection)[0]
            is_expected = any(self._history.sends_next(each, shape) for each in calls.movers)
            is_doubtful = shape in known and not self._continues_a_transaction(connection.session)
            return is_doubtful, is_doubtful and not is_expected, held_order(connection)

        new.sort(key=order)
        for connection in new:
            session = connection.session
            if (statement := session.held) is None or connection.delays_replies:
                continue
            shape, candidates = statement.parsed.outline, [*calls.still_waiting(), *calls.movers]
            if not candidates:
                self.learn_background(statement)
            is_sure = shape not in known
            if shape in known and self._continues_a_transaction(session):
                candidates, is_sure = [session.actor], True
            elif shape in known and statement.parsed.kind == "begin":
                # It takes no lock and no snapshot, and nothing would tell a poller's from a call's.
                candidates = []
            elif shape in known:
                candidates = [each for each in candidates if self._waits_for(each, shape)]
                # A lone call that is silent may yet turn out to be waiting for it.
                if not candidates and any(map(self._state.is_alone, calls.silent_movers())):
                    continue
            if candidates:
                actor = self._likeliest(candidates, session, shape)
                # A poller's statement of the same shape may be taken for the call's own.
                is_sure |= self._history.sends_next(actor, shape) and outlines.count(shape) == 1
                self._state.chance |= not is_sure
                self._give(session, actor, shape)
            elif let_through:
                session.give_to(None)
            else:
                continue
            if session.owner is None or not session.owner.stepping:
                connection.advance()
                return True
        return False

    def _continues_a_transaction(self, session: WireSession) -> bool:
        """Whether the next statement on it is in the transaction of a call that has just moved."""
        is_its_own = session.in_block and not session.mixes_calls
        return is_its_own and session.owner in self._calls.silent_movers()

    def _waits_for(self, actor: SteppedActor, shape: str) -> bool:
        """Whether a statement that looks like background is this actor's after all."""
        if not self._calls.may_send(actor):
            return False
        if actor.waits_in_client:
            return self._history.sends_next(actor, shape)
        if self._history.ever_sends(actor, shape):
            return True
        return self._state.is_alone(actor) and self._calls.silence() >= _NEEDS_IT

    def _likeliest(
        self, candidates: list[SteppedActor], session: WireSession, shape: str
    ) -> SteppedActor:
        opener = session.opener
        acting = {actor for actor in self._state.actors if actor.acting}
        has_own_url = opener in candidates or (opener in acting and acting <= self._use_own_url)
        if has_own_url and opener not in self._lend_url:
            return opener

        def likelihood(actor: SteppedActor) -> tuple[bool, ...]:
            expected = self._history.sends_next(actor, shape)
            in_its_transaction = session.in_block and session.owner is actor
            # Pools and connections serve their queues in order, and waiters come first in the list.
            return (
                expected,
                in_its_transaction and not session.mixes_calls,
                self._calls.is_silent(actor),
                expected or not actor.waits_in_client,
            )

        return max(candidates, key=likelihood)

    def _give(self, session: WireSession, actor: SteppedActor, shape: str) -> None:
        state = self._state
        if self._calls.may_send(actor):
            self._calls.note_progress(actor)
        else:
            # It may be a poller's that is not known yet, which a second run will not have here.
            shapes = [shape, *(held_order(each)[0] for each in self._connections.holding(actor))]
            if self._history.is_new_surplus(actor, shapes):
                state.disturbed = True
                self.suspects.update(set(shapes).difference(state.unseen.background))
        if self._calls.still_waiting():
            state.chance = True
        else:
            self._history.learn(actor, shape)
        if session.opener is actor:
            self._use_own_url.add(actor)
        else:
            self._lend_url.add(session.opener)
        actor.waits_in_client = False
        session.give_to(actor)
