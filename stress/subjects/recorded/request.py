"""A request that a test has made, with the rows that it met."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from ....targets.rows import Rows
from ....targets.snapshot import Snapshot
from ....targets.stepping.statements import ParsedSql, Statement
from ..service.race_file import Call
from .routes import segments_of


class TablesTouched(NamedTuple):
    """The tables of a request, by their plain names. None stands for all."""

    used: frozenset[str] | None = None
    changed: frozenset[str] | None = None

    @classmethod
    def of(
        cls, statements: Iterable[Statement], changed: Iterable[str] | None, snapshot: Snapshot
    ) -> TablesTouched:
        parts = list(map(snapshot.tables_used, statements))
        used = frozenset(name for part in parts for name in part or ())
        # Of `"Billing"."Invoice"`, the name that a statement's words would have.
        names = (re.findall(r"\w+", table.lower())[-1:] for table in changed or ())
        return cls(
            None if None in parts or not parts else used,
            None if changed is None else frozenset(name for each in names for name in each),
        )

    def conflicts_with(self, other: TablesTouched) -> bool:
        return self._affects(other) or other._affects(self)

    def _affects(self, other: TablesTouched) -> bool:
        if self.changed is None or (self.changed and other.used is None):
            return True
        return not self.changed.isdisjoint({*(other.used or ()), *(other.changed or ())})


class RecordedRequest(Call, kw_only=True):
    """Its `name` is its route, and `expect` the status that the test got."""

    content: bytes = b""
    #: The test that made it, or its place among a command's requests.
    origin: str = ""
    #: The same for requests with one route, one status and the same statements.
    signature: str = ""
    #: What it met, if it may have written.
    rows: Rows | None = None
    #: Whether it is known to have written.
    wrote: bool = False
    #: What the process that made it knows it by, if it was made in process.
    number: int = 0

    @property
    def label(self) -> str:
        return self.name

    @property
    def file_name(self) -> str:
        return "_".join(re.findall(r"\w+", self.route, re.ASCII))[:60]

    @property
    def likeness(self) -> str:
        return self.signature

    @property
    def route(self) -> str:
        return self.name.removesuffix(_ANOTHER)


#: The earlier request, and the later one. A request that is raced with itself is there twice.
RecordedPair = tuple[RecordedRequest, RecordedRequest]
_ANOTHER = " (another)"
#: A value in a JSON body, a form or a query string.
_VALUE = re.compile(r'(?::\s*"?|=)([\w.@-]{1,80})')


def starting_from(pair: RecordedPair, rows: Rows) -> RecordedPair:
    """Both with these rows, and with names that tell them apart."""
    first = msgspec.structs.replace(pair[0], rows=rows)
    if pair[0] is pair[1]:
        return first, first
    name = pair[1].name + _ANOTHER * (pair[1].name == first.name)
    return first, msgspec.structs.replace(pair[1], rows=rows, name=name)


def values_in(request: RecordedRequest) -> set[str]:
    """The ids in its path, and the values of its query and its body."""
    ids = set(segments_of(request.path)) - {"", *request.route.split("/")}
    text = f"{request.path} {request.content[:2000].decode(errors='replace')}"
    return ids.union(_VALUE.findall(text))


def likeness_of_pair(pair: RecordedPair) -> str | None:
    """Pairs that share it are raced once. None if this is just a request that a test repeats.

    Two like requests that differ may race where one sent twice does not, as two people do for the
    last seat. If they name the same things in another order, they may also deadlock.
    """
    earlier, later = pair
    key = " ".join(sorted((earlier.likeness, later.likeness)))
    if earlier is later:
        return earlier.likeness
    ours, theirs = ((it.path, it.content, it.headers) for it in pair)
    if ours == theirs and earlier.method == later.method:
        return None
    if earlier.likeness != later.likeness:
        return key
    words = (re.findall(rb"\w+", each.path.encode() + b" " + each.content[:2000]) for each in pair)
    changes = {(old, new) for old, new in zip(*words, strict=False) if old != new}
    return key + " swapped" * any(each[::-1] in changes for each in changes)


def signature_of(route: str, status: int, statements: Iterable[ParsedSql], *more: object) -> str:
    """How often a statement is sent, and in which order, may depend on just the number of rows."""
    outlines = sorted({each.outline for each in statements if each.kind in ("read", "data")})
    text = repr((route, status, outlines, more))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Sighting(msgspec.Struct, frozen=True):
    """What is kept of each request, raced or not, for the list of routes."""

    route: str
    #: Whether it was answered with a status below 400.
    succeeded: bool
    #: Why it cannot be raced, whatever it writes.
    problem: str = ""
    sent_sql: bool = True
