"""Marking the race in a finding's steps, and naming its kind.

This goes by the text of the SQL, so it is never part of a verdict. A wrong cause would send the
reader astray, so where several races could have done the harm, none is named.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...models.result import STALE_READ, Fault, Step
from ...targets.stepping.statements import Statement
from .accesses import Access, Call, calls_in
from .tables import is_bookkeeping

_CAME_BETWEEN = "this write comes in between"
_BUSY = re.compile("SQLITE_BUSY|database is locked")

_KINDS = {
    "check then write": (
        "{a} reads at step {read}, {b} writes at step {between}, and {a} then acts on what it "
        "read. Let one statement decide (a unique key with ON CONFLICT, or the condition in the "
        "write's WHERE), or lock before reading: FOR UPDATE on a row that exists, or BEGIN "
        "IMMEDIATE on SQLite."
    ),
    "lost update": (
        "{a} reads at step {read}, {b} changes that at step {between}, and {a} writes over it. "
        "Compute the value in the UPDATE, repeat what was read in its WHERE, or read FOR UPDATE."
    ),
    "write skew": (
        "{a} and {b} each read what the other writes (steps {read} and {between}), and write "
        "different rows, so neither waits. Lock one row that both need, add a constraint, or use "
        "SERIALIZABLE and retry."
    ),
    "read before the write lock": (
        "{a}'s transaction reads at step {read} and then cannot wait for the write lock, which {b} "
        "takes at step {between}. Begin it with BEGIN IMMEDIATE, and set a busy timeout."
    ),
    "lock order": (
        "Each holds a lock that another wants. Take the locks in one order everywhere, such as "
        "sorted by key, or retry the transaction that loses."
    ),
    "retry after a commit": (
        "The commit went through and only its reply was lost, so the retry met its own first "
        "attempt. Give the write a key that a retry repeats, and look for that key first."
    ),
    "split transaction": (
        "Part of the call was committed at step {commit}, and the rest never was. Make its writes "
        "one transaction."
    ),
}


class Clues(NamedTuple):
    """What the serial orders tell about a schedule."""

    #: The tables that are wrong.
    harmed: Collection[str] = ()
    #: By actor, the step from which it sends other statements than when it comes last.
    departures: Mapping[str, int] = {}


class _Race(NamedTuple):
    """A read, and another's write to its rows that it missed and that precedes its call's end."""

    call: Call
    read: Access
    other: Call
    between: Access


def mark_cause(
    steps: Sequence[Step],
    deadlock: bool,
    fault: Fault | None = None,
    clues: Clues | None = None,
    statements: Mapping[int, Statement] = {},
) -> str:
    """Sets the steps' marks. Returns the kind of race in words, or "" if that is not certain.

    The steps' `statements`, by their numbers, have what the database has told of them.
    """
    sent = statements.values()
    calls = calls_in(steps, {number for number, it in statements.items() if it.commits_implicitly})
    texts = _KINDS | {kind: text for each in sent for kind, text in each.causes.items()}

    def sentence(kind: str, **places: object) -> str:
        return f"Likely cause: {kind}. " + texts[kind].format(**places)

    if deadlock:
        return sentence(next((each.deadlock for each in sent if each.deadlock), "lock order"))
    if fault is not None:
        return _after_a_fault(steps, calls, fault, sentence)
    if (race := _harmful(list(_races(calls)), clues)) is None:
        return ""
    call, read, other, between = race
    read.step.mark, between.step.mark = STALE_READ, _CAME_BETWEEN
    places = {"a": call.actor, "b": other.actor, "read": read.number, "between": between.number}
    return sentence(_kind(*race), **places)


def _after_a_fault(
    steps: Sequence[Step], calls: Sequence[Call], fault: Fault, sentence: Callable[..., str]
) -> str:
    if fault.kind == "lose-reply" and not steps[-1].returned.startswith("unknown"):
        return sentence("retry after a commit")
    visible = [write.moment for call in calls for write in call.writes() if write.moment]
    return sentence("split transaction", commit=min(visible)) if visible else ""


def _races(calls: Sequence[Call]) -> Iterator[_Race]:
    for call in calls:
        last_write = max((each.number for each in call.writes()), default=0)
        reads = [each for each in call.reads() if each.number < last_write]
        # SQLite fixes a transaction's snapshot at its first read.
        for read in reads[:1] if _is_busy(call) else reads:
            for other in (each for each in calls if each.actor != call.actor):
                for write in other.writes():
                    missed = (write.moment or other.end) > read.moment and write.number < call.end
                    result = write.step.result
                    took_effect = result != "0 rows" and not result.startswith("error")
                    if missed and took_effect and (_is_busy(call) or not write.is_apart_from(read)):
                        yield _Race(call, read, other, write)
                        break


def _harmful(races: list[_Race], clues: Clues | None) -> _Race | None:
    """The call that ends last has had the most time to go stale, and its latest read is the
    nearest. That is enough for a store's few statements, which come with no clues."""
    races.sort(key=lambda each: (each.call.end, each.read.number), reverse=True)
    if clues is None or len({frozenset(each.between.tables) for each in races}) == 1:
        return next(iter(races), None)
    for table in sorted(clues.harmed, key=is_bookkeeping)[:1]:
        for race in races:
            if table in race.between.tables and _kind(*race) == "lost update":
                return race
    for race in races:
        # Had it seen the other's write, the call would have gone another way just after this read.
        departure = clues.departures.get(race.call.actor, 0)
        before = [each for each in race.call.accesses if each.number < departure]
        is_aside = any(map(is_bookkeeping, race.between.tables.difference(clues.harmed)))
        wrote_since = any(each.verb and each.number > race.read.number for each in before)
        if race.read in before and not (is_aside or wrote_since):
            return race
    harmful = [each for each in races if not each.between.tables.isdisjoint(clues.harmed)]
    return harmful[0] if len({frozenset(each.between.tables) for each in harmful}) == 1 else None


def _is_busy(call: Call) -> bool:
    return any(_BUSY.search(each.step.result) for each in call.writes())


def _kind(call: Call, read: Access, other: Call, between: Access) -> str:
    if _is_busy(call):
        return "read before the write lock"
    writes = [each for each in call.writes() if each.number > read.number]
    if any(each.overwrites(between) for each in writes):
        return "lost update"
    are_apart = all(each.is_apart_from(theirs) for each in writes for theirs in other.writes())
    is_mutual = any(
        not each.is_apart_from(theirs) and (each.moment or call.end) > theirs.moment
        for each in writes
        for theirs in other.reads()
    )
    return "write skew" if are_apart and is_mutual else "check then write"
