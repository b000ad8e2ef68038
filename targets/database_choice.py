"""From a value of `--db` to a source of scratch databases."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ..models.errors import UsageError
from .databases import Databases
from .secrets import hide

_SCHEMES = ("postgres", "postgresql")


def kind_of(choice: str) -> str:
    """`sqlite` or `postgres`."""
    if choice == "sqlite":
        return choice
    if choice in _SCHEMES or ("://" in choice and choice.split("://")[0].split("+")[0] in _SCHEMES):
        return "postgres"
    raise UsageError(
        f"Unknown database {hide(choice)!r}. Use sqlite (a scratch file), postgres (a private "
        "server), or the postgresql://… URL of a server on which to create a scratch database."
    )


def open_databases(
    choice: str, durable: bool = False, connections: int | None = None
) -> AbstractContextManager[Databases]:
    """Unless they must be `durable`, databases of our own do not wait for the disk.

    `connections` is how many a server of our own must accept.
    """
    if kind_of(choice) == "sqlite":
        from .sqlite.files import open_files

        return open_files(durable)
    from .postgres.server import open_server

    return open_server(choice if "://" in choice else None, durable, connections)
