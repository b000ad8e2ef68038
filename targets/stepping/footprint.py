"""What a step read and what it changed. Two steps commute unless one changes what the other uses.

Each database decides what its resources are, such as a table's committed rows or a lock. The search
only compares them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

#: The order of two readings of the database's clock shows in the times that they give.
CLOCK = "the clock"


class Footprint(NamedTuple):
    reads: frozenset[Hashable] = frozenset()
    writes: frozenset[Hashable] = frozenset()
    #: What it waited for. It must stay behind the earlier steps that used that, and would have
    #: waited just the same after any later ones that only read it.
    awaits: frozenset[Hashable] = frozenset()
    #: Set when the database cannot tell all that the step did. It then conflicts with every step.
    is_unknown: bool = False

    @classmethod
    def of(cls, reads: Iterable[Hashable] = (), writes: Iterable[Hashable] = ()) -> Footprint:
        return cls(frozenset(reads), frozenset(writes))

    def plus(self, other: Footprint) -> Footprint:
        if self.is_unknown or other.is_unknown:
            return UNKNOWN
        awaits = self.awaits | other.awaits
        return Footprint(self.reads | other.reads, self.writes | other.writes, awaits)


NOTHING, UNKNOWN = Footprint(), Footprint(is_unknown=True)


@lru_cache(maxsize=1 << 16)
def must_follow(later: Footprint, earlier: Footprint) -> bool:
    """Whether either step might have gone differently if they had been taken in the other order."""
    if later.is_unknown or earlier.is_unknown:
        return True
    used = earlier.reads | earlier.writes
    return bool(used & (later.writes | later.awaits) or earlier.writes & later.reads)
