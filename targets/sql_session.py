"""A session of the harness's own, for SQL that the user has written into a file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from .scratch_database import Database


class SqlError(Exception):
    """Its text is the first line of the database's error."""


class SqlSession(ABC):
    #: As `Snapshot.sessions`.
    sessions: Collection[int] = ()

    @abstractmethod
    def __init__(self, database: Database) -> None: ...

    @abstractmethod
    def run_script(self, sql: str) -> None:
        """Run any number of statements, and commit."""

    @abstractmethod
    def read(self, query: str) -> list[tuple[Any, ...]]:
        """It may not write."""

    @abstractmethod
    def has_tables(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...
