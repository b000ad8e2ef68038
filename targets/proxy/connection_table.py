"""The proxy's open connections: whose each is, and which of them wait for which."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..stepping.state import SchedulerState
from ..stepping.stepped_actor import SteppedActor
from .connection import ProxiedConnection

#: Long enough for a new waiter's deadlock check. If that check is over before the next step, the
#: victim is always the transaction that closes the cycle.
_DEADLOCK_CHECK_SECONDS = 0.01
#: A background statement that takes longer than this, such as a long poll, is not waited for.
LONGEST_BACKGROUND = 0.05


class ConnectionTable:
    def __init__(self, state: SchedulerState, blockers: Callable[[int], set[int]]) -> None:
        """`blockers` asks the server which sessions block the one with this id."""
        self._state, self._blockers = state, blockers
        # The lists are replaced and never changed, so a connection may close during a loop.
        self.by_opener: dict[SteppedActor, list[ProxiedConnection]] = {}
        self.all: list[ProxiedConnection] = []
        #: The server's ids for the sessions that have been closed.
        self.past_pids: set[int] = set()

    def add(self, connection: ProxiedConnection) -> None:
        opener = connection.session.opener
        self.by_opener[opener] = [*self.by_opener[opener], connection]
        self.all = [each for own in self.by_opener.values() for each in own]

    def remove(self, connection: ProxiedConnection) -> None:
        opener = connection.session.opener
        self.past_pids.add(connection.session.pid)
        self.by_opener[opener] = [each for each in self.by_opener[opener] if each is not connection]
        self.all = [each for each in self.all if each is not connection]

    def close(self) -> None:
        for connection in self.all:
            connection.close()

    def owned_by(self, actor: SteppedActor) -> list[ProxiedConnection]:
        if self._state.policy.shares_connections:
            return [each for each in self.all if each.session.owner is actor]
        return self.by_opener[actor]

    def owners(self) -> dict[int, SteppedActor]:
        return {each.session.pid: each.session.owner for each in self.all if each.session.owner}

    def holding(self, actor: SteppedActor) -> list[ProxiedConnection]:
        held = [c for c in self.owned_by(actor) if c.session.held and c.session.decided]
        # A pool gives out its connections in any order, and a schedule must repeat all the same.
        if len(held) > 1 and self._state.shares_connections:
            held.sort(key=held_order)
        return held

    def let_background_finish(self) -> None:
        def is_idle() -> bool:
            return not any(c.busy or (c.session.in_block and not c.session.owner) for c in self.all)

        self._state.poller.until(is_idle, LONGEST_BACKGROUND)

    def are_blocked(self, busy: list[ProxiedConnection]) -> bool:
        """Whether each waits for a lock that only a later step can free. If so, that is logged."""
        waits = self._wait_graph(busy)
        # The sessions are asked about one after another, so only two equal answers are trusted.
        if waits is None or (len(busy) > 1 and waits != self._wait_graph(busy)):
            return False
        owners = self.owners()
        # A session cannot go on if it is a call's and idle, if its statement is held, or if all
        # that block it cannot go on.
        held = {each.session.pid for each in self.all if each.session.held}
        stopped = (owners.keys() | held) - waits.keys()
        while blocked := {pid for pid in waits.keys() - stopped if waits[pid] <= stopped}:
            stopped |= blocked
        # What is left is a cycle, which the server will break, or waits for an outside session.
        if not stopped >= waits.keys():
            return False
        for pid, blockers in waits.items():
            if (actor := owners.get(pid)) is None:
                continue
            names = sorted({owners[by].name if by in owners else "background" for by in blockers})
            if actor.acting and not actor.waits_for:
                (actor.entry or self._state.note(actor)).waits_for = names
                if self._state.pins_deadlock_victim:
                    time.sleep(_DEADLOCK_CHECK_SECONDS)
            actor.waits_for = names if actor.acting else ()
        return True

    def _wait_graph(self, busy: list[ProxiedConnection]) -> dict[int, set[int]] | None:
        """For each connection's session, the sessions that block it. None if one is not blocked."""
        waits = {}
        for session in (connection.session for connection in busy):
            if not (session.pid and session.busy and (by := self._blockers(session.pid))):
                return None
            waits[session.pid] = by
        return waits


def held_order(connection: ProxiedConnection) -> tuple[str, int]:
    held = connection.session.held
    return (held.parsed.outline, len(held.values)) if held else ("", 0)
