"""How long an actor may run its own code, sending nothing, before the other actors go on.

It may be slow, and then they must wait, or schedules would be lost. Or it may be waiting for them,
on a lock in the client or for a notification, and then they must go on.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from .state import SchedulerState
from .stepped_actor import SteppedActor
from .unseen import CLIENT_WAIT

#: The limit in seconds while another actor is in an operation, and so may hold a client-side lock.
_BESIDE_OTHERS = 0.4
#: The limit while none is. An actor is then far likelier to be slow than to be waiting.
_ALONE = 2.0
#: The limit at a place in an operation where the actor has been seen to wait for the others.
_KNOWN_WAIT = 0.05
#: The limit for a program that is idle, at a place where it has never been seen to pause.
_IDLE = 0.001
#: The others wait for a silent actor for at most this share of the timeout.
_LONGEST_SILENCE = 0.7


class SilenceLimits:
    """Learns a limit for each place in an operation, from the silences seen there so far."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        #: For each place, the longest silence that ended while no other actor ran.
        self._slow: dict[Hashable, float] = {}
        self._waits: set[tuple[Hashable, bool]] = set()

    def ended_by_itself(self, place: Hashable, seconds: float) -> None:
        self._slow[place] = max(self._slow.get(place, 0), seconds)

    def note_client_wait(self, silent: list[SteppedActor]) -> None:
        """They have exceeded their limit, so they are taken to wait for the others."""
        for actor in silent:
            self._waits.add((actor.place, self._state.is_alone(actor)))
            actor.waits_in_client, actor.may_step, self._state.chance = True, False, True
        if not all(actor.waits_for for actor in silent):
            self._state.unseen.gap(CLIENT_WAIT)
            self._state.on_client_wait()

    def limit(self, silent: list[SteppedActor], is_idle: bool = False) -> float:
        """`is_idle` says that all threads of the program are known to be asleep."""
        if all(actor.done or actor in silent for actor in self._state.actors):
            return math.inf
        return max(self._limit_of(actor, is_idle) for actor in silent)

    def _limit_of(self, actor: SteppedActor, is_idle: bool) -> float:
        state, place = self._state, actor.place
        alone, slow = state.is_alone(actor), self._slow.get(place, 0)
        if is_idle and not (alone or state.waits_longest):
            is_known = place in self._slow or (place, False) in self._waits
            return min(_IDLE + 3 * slow if is_known else _KNOWN_WAIT, state.timeout / 2)
        if state.waits_longest and not actor.listens:
            limit = math.inf
        elif (place, alone) in self._waits:
            limit = _KNOWN_WAIT
        elif actor.listens:
            limit = _BESIDE_OTHERS
        else:
            limit = (_ALONE if alone else _BESIDE_OTHERS) + 2 * slow
        return min(limit, state.timeout * _LONGEST_SILENCE)
