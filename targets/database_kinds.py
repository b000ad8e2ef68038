"""From a value of `--db` to a source of scratch databases. Only this file names their folders."""

from __future__ import annotations

from contextlib import AbstractContextManager
from importlib import import_module

from ..models.errors import UsageError
from .database_source import DatabaseSource
from .recording.drivers import Drivers
from .secrets import hide

#: For each kind of database, the module with its `open_databases`, and its servers' URL schemes.
#: A module is imported only when it is chosen, since a driver is slow to import.
KINDS = {
    "sqlite": (".sqlite.source", ()),
    "postgres": (".postgres.source", ("postgres", "postgresql")),
}


def kind_of(choice: str) -> str:
    scheme = choice.split("://")[0].split("+")[0] if "://" in choice else choice
    for kind, (_, schemes) in KINDS.items():
        if choice.lower() == kind or scheme.lower() in schemes:
            return kind
    raise UsageError(
        f"Unknown database {hide(choice)!r}. Use sqlite (a scratch file), postgres (a private "
        "server), or the postgresql://… URL of a server on which to create a scratch database."
    )


def open_databases(
    choice: str, durable: bool = False, connections: int | None = None
) -> AbstractContextManager[DatabaseSource]:
    """A bad URL is refused at once, but nothing is started until the result is entered.

    `durable` and `connections` apply to databases that deadheat runs itself: whether commits wait
    for the disk, and how many connections the server must accept.
    """
    module = import_module(KINDS[kind_of(choice)][0], __package__)
    opened: AbstractContextManager[DatabaseSource] = module.open_databases(
        choice if "://" in choice else None, durable, connections
    )
    return opened


def drivers_of(kind: str) -> type[Drivers]:
    """The hooks in its Python drivers, which lie beside its source."""
    folder = KINDS[kind][0].rpartition(".")[0]
    drivers: type[Drivers] = import_module(f"{folder}.drivers", __package__).DRIVERS
    return drivers


def scratch_url(server: str, name: str) -> str:
    """How to reach a scratch database that another host has made on this server."""
    url: str = import_module(KINDS[kind_of(server)][0], __package__).scratch_url(server, name)
    return url
