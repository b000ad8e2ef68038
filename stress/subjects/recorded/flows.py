"""Which of a test command's requests to race, and with which.

Nothing tells where one test ends and the next begins. So a later request counts as part of an
earlier one's flow if it comes soon after, or if the two are about the same thing.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ....targets.recording.http_proxy import Exchange
from ....targets.rows import TableRows
from ....targets.snapshot import Snapshot
from ....targets.stepping.statements import parse_sql
from .command import Recorded, Served
from .common_writes import SAFE_METHODS, CommonWrites, note_on
from .request import (
    RecordedPair,
    RecordedRequest,
    Sighting,
    TablesTouched,
    likeness_of_pair,
    signature_of,
    values_in,
)
from .routes import most_general, route_of

#: So many requests after one are in its flow, whatever they are about.
_SOON = 5
_STREAM = "Its answer is a stream, which was passed through and not recorded."
_WHERE, _TEXT = re.compile(r"\bwhere\b", re.IGNORECASE), re.compile(r"'([^']*)'")


@dataclass
class _Seen:
    """What one request did."""

    served: Served
    number: int
    snapshot: Snapshot
    background: Sequence[str]
    stands_for_common_writes: bool = False

    @cached_property
    def sql(self) -> list[tuple[str, Sequence[str]]]:
        """Each statement, with its parameters."""
        return [
            (sql, values)
            for it in self.served.statements
            if it.parsed.outline not in self.background
            for sql, values in [(it.own_sql, it.parameters())]
            + [(each.sql, each.parameters) for each in it.followers]
        ]

    @cached_property
    def changes(self) -> dict[str, tuple[list[tuple[object, ...]], list[tuple[object, ...]]]]:
        """By table, the rows that it added and those that it removed."""
        before, after, changes = self.served.before.tables, self.served.after.tables, {}
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                old, new = _counted(before.get(name)), _counted(after.get(name))
                changes[name] = [*(new - old)], [*(old - new)]
        return {name: rows for name, rows in changes.items() if any(rows)}

    @property
    def changed_rows(self) -> set[tuple[str, str]]:
        """Each by its table and its first column, which is usually its key."""
        sides = ((name, rows) for name, both in self.changes.items() for rows in both)
        return {(name, str(row[0])) for name, rows in sides for row in rows[:50]}

    @cached_property
    def tables(self) -> TablesTouched:
        return TablesTouched.of(self.served.statements, self.changes, self.snapshot)

    @property
    def may_write(self) -> bool:
        """A request whose method says so may still write after its reply."""
        exchange = self.served.exchange
        says_so = exchange.method not in SAFE_METHODS and exchange.status < 300
        return bool(self.changes) or says_so or self.stands_for_common_writes

    @property
    def route(self) -> str:
        exchange, looked_up = self.served.exchange, {key for _, key in self.changed_rows}
        for sql, values in self.sql:
            head, *conditions = _WHERE.split(sql, 1)
            placeholders = len(re.findall(r"\$\d|\?|%s", head))
            for each in conditions:
                looked_up.update(_TEXT.findall(each), values[placeholders:])
        return route_of(exchange.method, exchange.target, looked_up)

    def request(self, route: str) -> RecordedRequest:
        exchange, statements = self.served.exchange, [parse_sql(sql) for sql, _ in self.sql]
        # Where its statements are not known, what they did takes their place.
        more = self.kinds_of_change() if self.tables.used is None else bool(self.changes)
        return RecordedRequest(
            name=route,
            method=exchange.method,
            path=exchange.target,
            headers=exchange.headers,
            content=exchange.body,
            expect=exchange.status,
            origin=f"request {self.number + 1} of record",
            signature=signature_of(route, exchange.status, statements, more),
            rows=self.served.before if self.may_write else None,
            wrote=bool(self.changes),
        )

    def kinds_of_change(self) -> list[tuple[str, int, Hashable]]:
        """For each table: whether it has grown or shrunk, and else which columns have changed."""
        return [
            (name, (len(new) > len(old)) - (len(new) < len(old)), _columns(new, old))
            for name, (new, old) in self.changes.items()
        ]

    def subjects(self, request: RecordedRequest) -> set[Hashable]:
        """What it is about: the rows that it changed, and the values that it names."""
        return {*self.changed_rows, *values_in(request), *(key for _, key in self.changed_rows)}


def _counted(table: TableRows | None) -> Counter[tuple[object, ...]]:
    return Counter(map(tuple, table.values() if table else ()))


def _columns(added: list[tuple[object, ...]], removed: list[tuple[object, ...]]) -> Hashable:
    """Those in which one row has changed."""
    pairs = zip(added[0], removed[0], strict=False) if len(added) == len(removed) else ()
    return tuple(place for place, (new, old) in enumerate(pairs) if new != old)


class Chosen(NamedTuple):
    #: Each request with itself first.
    pairs: list[RecordedPair]
    sightings: set[Sighting]
    notes: list[str]


def _without_common_writes(every: Sequence[_Seen], routes: Sequence[str]) -> set[str]:
    """Take them out of each request's changes, and return their tables."""
    common, kept = CommonWrites(), set[Hashable]()
    for seen, route in zip(every, routes, strict=True):
        common.add(seen.served.exchange.method, route, seen.kinds_of_change())
    tables = set()
    for seen in every:
        kinds = seen.kinds_of_change()
        for kind in (each for each in kinds if each in common):
            del seen.changes[kind[0]]
            tables.add(kind[0])
        if not (seen.changes or kept.issuperset(kinds)):
            seen.stands_for_common_writes = True
            kept.update(kinds)
    return tables


def chosen_from(recorded: Recorded, snapshot: Snapshot, background: Sequence[str]) -> Chosen:
    every = [_Seen(it, number, snapshot, background) for number, it in enumerate(recorded.served)]
    routes = [each.route for each in every]
    known = {route for each, route in zip(every, routes, strict=True) if each.sql or each.changes}
    routes = [route if route in known else most_general(route, known) for route in routes]
    tables = _without_common_writes(every, routes)
    sightings = {Sighting(route_of(it.method, it.target), True, _STREAM) for it in recorded.streams}
    requests = []
    for seen, route in zip(every, routes, strict=True):
        exchange = seen.served.exchange
        sightings.add(Sighting(route, 0 < exchange.status < 400, _problem_with(exchange, seen)))
        if 0 < exchange.status < 500:
            requests.append((seen, seen.request(route)))
    writers = {it.likeness: it for seen, it in reversed(requests) if seen.may_write}
    twice = [(it, it) for _, it in requests if writers.get(it.likeness) is it]
    notes = [note_on(f"write to {each}") for each in sorted(tables)]
    return Chosen([*twice, *_pairs_in_flows(requests)], sightings, notes)


def _problem_with(exchange: Exchange, seen: _Seen) -> str:
    has_crashed = exchange.status >= 500 and bool(seen.changes)
    return exchange.problem or f"It wrote, and the test got {exchange.status}." * has_crashed


def _pairs_in_flows(requests: Sequence[tuple[_Seen, RecordedRequest]]) -> Iterator[RecordedPair]:
    """Of all pairs that are alike, the one that has most in common, and the closest pairs first."""
    #: By a subject and a likeness, the last request that wrote.
    about: dict[Hashable, dict[str, int]] = defaultdict(dict)
    best: dict[str, tuple[tuple[int, ...], RecordedPair]] = {}
    subjects = [seen.subjects(request) for seen, request in requests]
    rows = [seen.changed_rows for seen, _ in requests]
    for index, (seen, later) in enumerate(requests):
        related = {number for each in subjects[index] for number in about[each].values()}
        for number in related.union(range(max(index - _SOON, 0), index)):
            first, earlier = requests[number]
            is_rival = first.changes and first.tables.conflicts_with(seen.tables)
            if is_rival and (both := likeness_of_pair((earlier, later))):
                distance = (
                    rows[number].isdisjoint(rows[index]),
                    subjects[number].isdisjoint(subjects[index]),
                    index - number,
                )
                if both not in best or distance < best[both][0]:
                    best[both] = distance, (earlier, later)
        for each in subjects[index] if seen.changes else ():
            about[each][later.likeness] = index
    return (pair for _, pair in sorted(best.values(), key=lambda each: each[0]))
