"""How long an actor may run its own code, sending nothing, before the other actors go on.

It may be slow, and then they must wait, or schedules would be lost. Or it may be waiting for them,
on a lock in the client or for a notification, and then they must go on.
"""

from __future__ import annotations

from collections.abc import Hashable

#: The limit in seconds while another actor is in an operation, and so may hold a client-side lock.
_BESIDE_OTHERS = 0.4
#: The limit while none is. An actor is then far likelier to be slow than to be waiting.
_ALONE = 2.0
#: The limit at a place in an operation where the actor has been seen to wait for the others.
_KNOWN_WAIT = 0.05
#: The limit for a program that is asleep, at a place where it has never been seen to pause.
_AT_REST = 0.001


class SilenceLimits:
    """Learns a limit for each place in an operation, from the silences seen there so far."""

    def __init__(self) -> None:
        #: For each place, the longest silence that ended while no other actor ran.
        self._slow: dict[Hashable, float] = {}
        self._waits: set[tuple[Hashable, bool]] = set()

    def ended_by_itself(self, place: Hashable, seconds: float) -> None:
        self._slow[place] = max(self._slow.get(place, 0), seconds)

    def exceeded(self, place: Hashable, alone: bool) -> None:
        self._waits.add((place, alone))

    def limit_at_rest(self, place: Hashable) -> float:
        """For an actor that is beside others, in a program that is known to be asleep."""
        if place in self._slow or (place, False) in self._waits:
            return _AT_REST + 3 * self._slow.get(place, 0)
        return _KNOWN_WAIT

    def limit(self, place: Hashable, alone: bool, listens: bool) -> float:
        if (place, alone) in self._waits:
            return _KNOWN_WAIT
        usual = _ALONE if alone and not listens else _BESIDE_OTHERS
        return usual + 2 * self._slow.get(place, 0) * (not listens)
