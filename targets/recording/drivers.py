"""Seeing the SQL that a test's process sends, and leading a fork's connections elsewhere.

Each kind of database hooks its own Python drivers, and tells all to one `Watcher`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..rows import Queries, Rows


class Origin(NamedTuple):
    """The database that a connection of the tests leads to."""

    kind: str
    #: What tells it from their other databases of that kind.
    name: str
    #: As a value of `--db`: where a scratch database can be made that works as it does.
    server: str


class Sent(NamedTuple):
    """A statement that is about to be sent."""

    sql: str
    connection: Any
    origin: Callable[[], Origin]
    #: Gives what reads all rows as that connection sees them.
    read_rows: Callable[[], Queries[Rows]]


class Watcher:
    """By default it sees nothing, and changes nothing."""

    #: Whether it wants to be told of statements now.
    is_watching = False
    #: Whether `url_for` may have an answer.
    redirects = False

    def before(self, sent: Sent) -> Queries[None] | None:
        """The driver has the conversation, if there is one, on the same connection."""
        return None

    def after(self, changed_no_row: bool) -> None:
        """The statement has succeeded."""

    def url_for(self, kind: str, name: str) -> str | None:
        """Where a new connection to that database must lead instead."""
        return None


class Inherited:
    """Every object that a forked process has from its parent.

    While this lasts none is freed, so none can close a connection or remove a file that the parent
    still uses.
    """

    def __init__(self, objects: Iterable[object]) -> None:
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for each in objects:
            self._by_type[type(each)].append(each)

    def has(self, it: object) -> bool:
        return any(each is it for each in self._by_type.get(type(it), ()))

    def of(self, kind: type) -> Iterator[Any]:
        """`isinstance` would wake each lazy proxy."""
        for their_type, objects in list(self._by_type.items()):
            if kind in their_type.__mro__:
                yield from objects


class Drivers(ABC):
    """The Python drivers of one kind of database. Making this hooks those that are installed."""

    def __init__(self) -> None:
        self.watcher = Watcher()

    def open_connections(self) -> list[object]:
        """Those that would harm the database if a forked process closed them."""
        return []

    @abstractmethod
    def take_over(self, inherited: Inherited) -> None:
        """In a forked process: have the parent's pools and connections open new ones."""

    @staticmethod
    @abstractmethod
    def save_schema(origin: Origin, schema: str, file: Path) -> None:
        """For `DatabaseCopy.load`, the tables with no rows. `schema` is that of its `Rows`. It
        raises CopyError."""


def installed(module: str) -> ModuleType | None:
    with suppress(ImportError):
        return import_module(module)
    return None
