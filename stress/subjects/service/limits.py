"""Finding the edge of a limit: "three resets a day" can be broken only by racing for the third."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

from ...oracles.serial.answers import Answer
from ..calls.trial import CallsTrial
from .client import parsed

#: A call is repeated until it has been made this many times, and once more.
_HIGHEST_LIMIT = 20
_MOST_EDGES = 3


def edges_in(repeats: Iterable[CallsTrial], sees_sql: bool, sees_writes: bool) -> list[int]:
    """`repeats` makes one call again and again, on the rows that it left the time before.

    For each time that the call goes in a new way, this gives the number of calls after which the
    next two are the last of the old kind and the first of the new. It leaves out 0, since every
    pair is raced from there.
    """
    seen: list[Hashable] = []
    edges: list[int] = []
    earlier: CallsTrial | None = None
    for count, trial in enumerate(itertools.islice(repeats, _HIGHEST_LIMIT + 1)):
        # Many a limit is silent: the answer stays the same, and only the write is left out. The
        # call's own SQL tells that best, since background work may change tables too.
        writes = _writes(trial) | (set() if sees_sql else _changed_tables(trial, earlier))
        if count > 1 and (_kind_of_answer(trial), writes) not in seen[1:]:
            edges.append(count - 1)
        seen.append((_kind_of_answer(trial), writes))
        # If the rows are as they were, every further call will go as this one did.
        if trial.stuck or (sees_writes and not writes) or len(edges) == _MOST_EDGES:
            break
        earlier = trial
    return edges


def _writes(trial: CallsTrial) -> frozenset[str]:
    writes = (each for each in trial.statements() if each.parsed.may_write and each.rows)
    return frozenset(each.parsed.outline for each in writes if trial.wrote("a"))


def _changed_tables(trial: CallsTrial, earlier: CallsTrial | None) -> set[str]:
    before = earlier.changes if earlier else {}
    tables = trial.changes.keys() | before.keys()
    return {table for table in tables if trial.changes.get(table) != before.get(table)}


def _kind_of_answer(trial: CallsTrial) -> Hashable:
    answer = trial.results["a"]
    return (answer.status, _form(parsed(answer))) if isinstance(answer, Answer) else str(answer)


def _form(value: Any) -> Hashable:
    """A JSON value without its numbers, texts and lists, which may change with every call."""
    if isinstance(value, dict):
        return frozenset((key, _form(each)) for key, each in value.items())
    return value if isinstance(value, bool) else value is None
