"""Which findings of a race of requests show one fault.

One fault shows in every pair of requests that its route is part of, and often in several ways, such
as wrong rows in one schedule and two winners in another. Like a cause, this goes by the SQL's text
and lines, and is no part of a verdict.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from ...models.result import STALE_READ, Finding
from ...targets.stepping.statements import parse_sql
from .accesses import Access, calls_in
from .flaws import Rank

_CALLER = ", from "


def pair_name(routes: Sequence[str]) -> str:
    """The same in either order. A route that is raced with itself goes by its own name."""
    return " with ".join(sorted(set(routes)))


class Blame:
    """What a finding's steps tell of where its fault is."""

    def __init__(self, finding: Finding) -> None:
        self.finding, self.routes = finding, sorted(set(finding.routes.values()))
        self.pair = pair_name(self.routes)
        #: The read that goes stale, and the next write of the same call.
        self._read: Access | None = None
        self._write: Access | None = None
        for call in calls_in(finding.steps):
            for read in (each for each in call.reads() if each.step.mark == STALE_READ):
                later = (each for each in call.writes() if each.number > read.number)
                self._read, self._write = read, next(later, None)
        #: The route of that call.
        self.reader = finding.routes[self._read.step.actor] if self._read else None

    @property
    def culprit(self) -> str | None:
        """The route at fault, if that is certain. Of two different routes, both may have read
        before the other wrote, and only a write that undoes the other's singles one out."""
        if len(self.routes) == 1:
            return self.routes[0]
        return self.reader if "lost update" in self.finding.cause else None

    @property
    def source(self) -> str:
        steps = self.finding.steps
        telling = [steps[number - 1] for number in self.finding.key_steps]
        first = [self._read.step] if self._read else []
        failed = [each for each in telling if each.result.startswith("error")]
        return next((it.source for it in (*first, *failed, *telling, *steps) if it.source), "")

    @cached_property
    def places(self) -> set[Hashable]:
        """Keys for its stale read. Two findings that share one have gone wrong in the same code."""
        if self._read is None:
            return set()
        read, write = self._read.step, (self._write or self._read).step
        outlines = parse_sql(read.sql).outline, parse_sql(write.sql).outline
        places: set[Hashable] = {(self.reader, read.source, outlines[0])}
        (reads_at, _, caller), (writes_at, _, other) = (
            each.source.partition(_CALLER) for each in (read, write)
        )
        if caller == other and reads_at != writes_at:
            # One function both reads and writes, so the fault is in it, whichever route calls it.
            places.add((reads_at, writes_at, outlines))
        elif read.source != write.source:
            # No line of the route's own is among them, as when a middleware saves a session.
            places.add((read.source, write.source, outlines))
        return places

    @property
    def _is_a_bare_crash(self) -> bool:
        """As when a second check in the code fails, after the first has passed on a stale read."""
        has_failed = any(each.result.startswith("error") for each in self.finding.steps)
        return self.finding.rank == Rank.CRASH and not (self._read or has_failed)

    def is_like(self, other: Blame) -> bool:
        """Whether it shows the fault of the other one, which is of a simpler pair or is worse."""
        ours, theirs = self.finding, other.finding
        if self.places & other.places:
            return True
        is_same_pair = self.routes == other.routes
        suspects = [self.culprit] if self.culprit else self.routes
        if not (is_same_pair or other.culprit in suspects):
            return False
        if self._read and other._read and self._read.tables & other._read.tables and is_same_pair:
            # Two routes that both check a row go stale by turns, and so do one route's checks.
            is_milder = ours.rank > theirs.rank
            return len(self.routes) > 1 or is_milder or bool(set(ours.harms) & set(theirs.harms))
        if is_same_pair and (self._is_a_bare_crash or other._is_a_bare_crash):
            return bool(self._read or other._read)
        if ours.rank in (Rank.ANSWERS, Rank.HALF_DONE):
            # Wrong answers have no harm of their own to tell them apart by.
            is_unexplained = self._read is None or self.culprit is None
            return is_unexplained and theirs.rank <= ours.rank
        return bool(set(ours.harms) & set(theirs.harms))


def folded_by_fault(findings: Sequence[Finding]) -> list[Finding]:
    """`findings` have the worst first, and so has the answer. Each fault's worst finding is
    followed by the others of that fault, which are folded under it. All get their names."""
    blames = list(map(Blame, findings))
    groups: list[list[Blame]] = []
    # A route that goes wrong with itself explains its pairs with others, and not the reverse.
    for blame in sorted(blames, key=lambda each: len(each.routes)):
        same = [it for it in groups if any(blame.places & each.places for each in it)]
        same += [it for it in groups if any(map(blame.is_like, it))]
        if same:
            same[0].append(blame)
        else:
            groups.append([blame])
    for group in groups:
        group.sort(key=blames.index)
    groups.sort(key=lambda group: blames.index(group[0]))
    names: list[str] = []
    for group in groups:
        for blame in group:
            finding = blame.finding
            names.append(name := f"{blame.pair}: {', '.join(finding.harms)}")
            finding.name = name + f" ({names.count(name)})" * (names.count(name) > 1)
            finding.source = blame.source
            finding.folded_under = "" if blame is group[0] else group[0].finding.name
    return [blame.finding for group in groups for blame in group]
