"""Saving a whole scratch database in a file, so that a later run can start from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path


class CopyError(Exception):
    """Its text completes "… since"."""


class DatabaseCopy(ABC):
    #: Gives the server's version, and all that a set-up could depend on or change there and that a
    #: copy does not hold.
    surroundings: str

    def __init__(self, variables: Mapping[str, str]) -> None:
        """`variables` are those with which a command reaches the database."""
        self._variables, self._url = variables, variables["DATABASE_URL"]

    @abstractmethod
    def save(self, file: Path) -> None: ...

    @abstractmethod
    def load(self, file: Path) -> None:
        """Into the empty database. If that fails, it stays empty."""

    @abstractmethod
    def lines(self, file: Path) -> Iterator[tuple[str, str]]:
        """All that the file holds as text, each line with its table's name if it is a row."""
