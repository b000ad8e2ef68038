"""Where scratch databases come from: SQLite files, a private server, or the user's server."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..models.errors import UsageError
from .disk import full_folder, is_full, tells_of_a_full_disk
from .postgres import FAST, PrivateServer, private_server
from .secrets import hide
from .workspace import workspace

_SCHEMES = ("postgres", "postgresql")


@dataclass(frozen=True)
class Database:
    """One scratch database, empty when it is handed out."""

    kind: str
    #: What the store is given. Empty for a service, which has its own database.
    url: str
    #: Variables that the store's process needs beside it.
    environment: Mapping[str, str] = field(default_factory=dict)


class Databases(Protocol):
    """A source of scratch databases. Forked processes may use it too."""

    kind: str
    #: Set only if the server is ours, and so may be crashed.
    private: PrivateServer | None

    def scratch(self) -> AbstractContextManager[Database]: ...

    def outage(self, error: str | None = None) -> str | None:
        """What has gone wrong with the server or the disk, if anything. No store is to blame then.

        Given an `error` that something has met, it looks harder.
        """


class SqliteFiles:
    kind = "sqlite"
    private: PrivateServer | None = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def scratch(self) -> Iterator[Database]:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            yield Database("sqlite", f"sqlite:///{folder / 'scratch.db'}")
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def outage(self, error: str | None = None) -> str | None:
        if error is not None and (tells_of_a_full_disk(error) or is_full(self._folder)):
            return full_folder(self._folder.parent)
        return None


class ServiceDatabase:
    """Stands for the database behind an HTTP target, which we neither create nor drop."""

    private: PrivateServer | None = None

    def __init__(self, kind: str) -> None:
        self.kind = kind

    @contextmanager
    def scratch(self) -> Iterator[Database]:
        yield Database(self.kind, "")

    def outage(self, error: str | None = None) -> str | None:
        return None


def kind_of(choice: str) -> str:
    """`sqlite` or `postgres`, for any value of `--db`."""
    if choice == "sqlite":
        return choice
    if choice in _SCHEMES or ("://" in choice and choice.split("://")[0].split("+")[0] in _SCHEMES):
        return "postgres"
    raise UsageError(
        f"Unknown database {hide(choice)!r}. Use sqlite (a scratch file), postgres (a private "
        "server), or the postgresql://… URL of a server on which to create a scratch database."
    )


@contextmanager
def open_databases(choice: str, settings: Mapping[str, str] = FAST) -> Iterator[Databases]:
    """`choice` is a value of `--db`. `settings` apply to a private server alone."""
    if kind_of(choice) == "sqlite":
        with workspace(_in_memory() if settings is FAST else None) as folder:
            yield SqliteFiles(folder)
        return
    from .server import Server

    if "://" in choice:
        with Server(choice) as server:
            yield server
    else:
        with private_server(settings) as private, Server(private.url, private) as server:
            yield server


def _in_memory() -> Path | None:
    """Checks need real files and real locks, but no disk: syncing to one is most of their time."""
    shared = Path("/dev/shm")
    if "TMPDIR" in os.environ or not os.access(shared, os.W_OK):
        return None
    return shared if shutil.disk_usage(shared).free > 2**29 else None
