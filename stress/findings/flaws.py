"""What is wrong with a trial, how bad that is, and whether it is news."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

from ...models.result import RACE, DifferingRows


class Rank(IntEnum):
    """The worst first."""

    #: A contract's invariants are not ranked against each other.
    NONE = 0
    #: Rows or notifications that no serial order leaves, or a check that fails.
    ROWS = 1
    #: Answers that no serial order gives, such as two winners.
    ANSWERS = 2
    #: A 500, a leaked exception or a call that never ends.
    CRASH = 3
    #: A call that only reads saw another one half done.
    HALF_DONE = 4


@dataclass(frozen=True)
class Flaw:
    rank: Rank
    #: Writes the text for the reader, whose first line says what harm was done. Most flaws are
    #: repetitions, and are never shown.
    describe: Callable[[], str]
    #: What is wrong, in words that are the same for every schedule that shows this flaw: tables
    #: and columns, the calls whose answers differ, or errors.
    harms: frozenset[str]
    #: Orders the flaws of one rank, the worst first.
    mildness: tuple[int, ...] = ()
    invariant: str = RACE
    #: Gives the rows that differ from a serial order's, the most important table first.
    rows: Callable[[], list[DifferingRows]] = list

    @property
    def severity(self) -> tuple[int, ...]:
        """A key that sorts flaws, the worst first."""
        return (self.rank, *self.mildness)

    def is_like(self, other: Flaw) -> bool:
        """Whether the other one counts as this one's repetition, as any worse one does."""
        shares_a_harm = other.rank == self.rank and bool(self.harms & other.harms)
        return shares_a_harm or other.rank < self.rank

    def adds_to(self, known: Iterable[Flaw]) -> bool:
        """False if it is one of the known flaws, or several of them at once."""
        alike = [each for each in known if each.rank == self.rank]
        parts = [each.harms for each in alike if each.harms <= self.harms]
        if len(alike) >= _MOST_COMBINATIONS:
            parts = [each.harms for each in alike]
        return not self.harms <= frozenset().union(*parts)


#: Past this many flaws of one rank, a new one must have a harm that none of them has.
_MOST_COMBINATIONS = 4
