"""With shared connections: which calls have just moved, which wait, and which have replied."""

from __future__ import annotations

import time

from ..actor import Reply
from ..stepping.silences import SilenceLimits
from ..stepping.stepped_actor import SteppedActor
from .call_history import CallHistory
from .connection_table import ConnectionTable


class MovingCalls:
    def __init__(self, connections: ConnectionTable, limits: SilenceLimits) -> None:
        self._connections, self._limits = connections, limits
        self.history = CallHistory()
        self.movers: list[SteppedActor] = []
        #: The actors that wait inside the program, in the order in which they began to.
        self.waiters: list[SteppedActor] = []
        #: A call has ended only when the statements that follow its reply have run too.
        self.replies: dict[SteppedActor, Reply] = {}
        #: Since when the program has been idle with a mover that has sent nothing.
        self.silent_since: float | None = None

    def has_statement(self, actor: SteppedActor) -> bool:
        return any(
            (c.session.held and c.session.decided) or c.session.running or c.delays_replies
            for c in self._connections.owned_by(actor)
        )

    def is_silent(self, actor: SteppedActor) -> bool:
        going = actor.acting and not actor.paused and actor not in self.replies
        return going and not self.has_statement(actor)

    def may_send_late_sql(self, actor: SteppedActor) -> bool:
        if not actor.late_sql_seconds or actor not in self.replies or self.has_statement(actor):
            return False
        return not (actor.stepping and self.history.always_ends_here(actor))

    def may_send(self, actor: SteppedActor) -> bool:
        return self.is_silent(actor) or self.may_send_late_sql(actor)

    def silent_movers(self) -> list[SteppedActor]:
        return [each for each in self.movers if not each.waits_in_client and self.is_silent(each)]

    def still_waiting(self) -> list[SteppedActor]:
        return [actor for actor in self.waiters if actor.waits_in_client]

    def silence(self) -> float:
        """How long the movers have been silent. The first call starts the clock."""
        self.silent_since = self.silent_since or time.monotonic()
        return time.monotonic() - self.silent_since

    def note_progress(self, actor: SteppedActor) -> None:
        if actor in self.movers and not actor.waits_in_client:
            self._limits.ended_by_itself(actor.place, self.silence())
            self.silent_since = None
