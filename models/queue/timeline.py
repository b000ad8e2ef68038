"""What a history shows about time: the store's clock, and which calls ran alone.

All moments are the history's own, in nanoseconds. The store's clock is known only within bounds:
it has moved by at least the `advance` calls that were answered, and by at most all of them and the
real time that passed.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import attrgetter

from ..history import NEVER, Operation
from ..profile import Profile

SECOND = 10**9
#: Stores round their times to milliseconds.
_ROUNDING = 2_000_000
#: A call whose outcome is unknown is taken to be over this long after its caller gave up.
_LATE_LANDING = 60 * SECOND
#: A job may be held back for this many seconds before it is redelivered, or for a ttl if longer.
_LONGEST_BACK_OFF = 3600


def longest_back_off(profile: Profile) -> float:
    return max(profile.lifetime, _LONGEST_BACK_OFF)


class Timeline:
    def __init__(self, profile: Profile, advances: Sequence[Operation] = ()) -> None:
        """`advances` are those that were not rejected."""
        self.ttl = round(profile.lifetime * SECOND)
        #: Whether real time is sure to age an attempt. A store with `advance` may freeze its clock.
        self.ticks = not advances and "advance" not in profile.ops
        #: Whether the store said how long its attempts live. If not, they need never expire.
        self.expires = profile.ttl is not None or not self.ticks
        self._advance_starts = sorted(each.start for each in advances)
        answered = [each for each in advances if each.error is None]
        self._begun = _Total([(each.start, each) for each in advances])
        self._over = _Total([(self.end(each), each) for each in advances])
        self._surely_begun = _Total([(each.start, each) for each in answered])
        self._surely_over = _Total([(self.end(each), each) for each in answered])

    def end(self, operation: Operation) -> int:
        """The last moment at which it can have taken effect.

        If its outcome is unknown, that is at the latest before the next `advance`, which is called
        only while nothing is in flight.
        """
        if operation.end is not None and not operation.uncertain:
            return operation.end
        given_up = operation.start if operation.end is None else operation.end
        following = bisect_right(self._advance_starts, given_up)
        advance = self._advance_starts[following : following + 1]
        return min([given_up + _LATE_LANDING, *(start - 1 for start in advance)])

    def may_have_expired(self, began: int, now: int) -> bool:
        moved = self._begun.through(now) - self._over.through(began - 1)
        return now - began + moved >= self.ttl - _ROUNDING

    def surely_after(self, moment: int, duration: int) -> int:
        """The moment after which the store's clock has surely moved on by the duration."""
        if moment >= NEVER or not duration:
            return moment
        if self.ticks:
            return moment + duration + _ROUNDING
        return self._surely_over.reaches(self._surely_begun.through(moment) + duration + _ROUNDING)

    def alone(self, history: Sequence[Operation]) -> Iterator[Operation]:
        """In order, the answered calls during which no other was in flight, on any queue.

        A call on another queue counts, since a sweeper may lock the rows of every queue.
        """
        reach, candidate = -NEVER, None
        for operation in sorted(history, key=attrgetter("start")):
            if operation.start > reach:
                if candidate is not None:
                    yield candidate
                candidate = operation if operation.error is None else None
            else:
                candidate = None
            end = operation.end
            if end is None or operation.error is not None:
                end = self.end(operation)
            if end > reach:
                reach = end
        if candidate is not None:
            yield candidate


class _Total:
    """The running total of some `advance` calls, each counted from a moment of its own."""

    def __init__(self, advances: list[tuple[int, Operation]]) -> None:
        steps = sorted((at, round(each.args["seconds"] * SECOND)) for at, each in advances)
        self._moments = [at for at, _ in steps]
        self._totals = [0, *accumulate(amount for _, amount in steps)]

    def through(self, moment: int) -> int:
        return self._totals[bisect_right(self._moments, moment)]

    def reaches(self, total: int) -> int:
        count = bisect_left(self._totals, total)
        return self._moments[count - 1] if count < len(self._totals) else NEVER
