"""How long an actor may be silent in its own code before the others are let go on.

It may be slow, and then they must wait, or schedules would be lost. Or it may be waiting for them,
on a lock in the client or for a notification, and then they must go on.
"""

from __future__ import annotations

from collections.abc import Hashable

#: While another actor is in an operation, and so may hold a lock in the client.
_BESIDE_OTHERS = 0.4
#: While none is. Waiting for an actor that has not started is rare, and being slow is not.
_ALONE = 2.0
#: At a place where it has been seen to wait for the others.
_KNOWN = 0.05


class Silences:
    def __init__(self) -> None:
        #: For each place in an operation, the longest silence that ended with nobody's help.
        self._slow: dict[Hashable, float] = {}
        self._waits: set[tuple[Hashable, bool]] = set()

    def ended_by_itself(self, place: Hashable, seconds: float) -> None:
        self._slow[place] = max(self._slow.get(place, 0), seconds)

    def outlasted_patience(self, place: Hashable, alone: bool) -> None:
        self._waits.add((place, alone))

    def patience(self, place: Hashable, alone: bool, listens: bool) -> float:
        if (place, alone) in self._waits:
            return _KNOWN
        usual = _ALONE if alone and not listens else _BESIDE_OTHERS
        return usual + 2 * self._slow.get(place, 0) * (not listens)
