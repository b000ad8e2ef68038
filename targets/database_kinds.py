"""From a value of `--db` to a source of scratch databases. Only this file names their folders."""

from __future__ import annotations

from contextlib import AbstractContextManager
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from ..models.errors import NotInstalled, UsageError
from .database_source import DatabaseSource
from .recording.drivers import Drivers
from .secrets import hide
from .server_source import SCRATCH_NAME


class Kind(NamedTuple):
    #: Its `source` has `open_databases`, and its `drivers` has `DRIVERS`. They are imported only
    #: when needed, since a driver is slow to import.
    folder: str
    #: Those of its servers' URLs. Each is also another name for the kind.
    schemes: tuple[str, ...] = ()
    #: A driver that comes only with the extra that is named after the kind.
    optional_driver: str = ""


KINDS = {
    "sqlite": Kind(".sqlite"),
    "postgres": Kind(".postgres", ("postgres", "postgresql")),
    "mysql": Kind(".mysql", ("mysql", "mariadb"), "pymysql"),
}


def kind_of(choice: str) -> str:
    scheme = choice.split("://")[0].split("+")[0] if "://" in choice else choice
    for name, kind in KINDS.items():
        if choice.lower() == name or scheme.lower() in kind.schemes:
            return name
    raise UsageError(
        f"Unknown database {hide(choice)!r}. Use sqlite (a scratch file), postgres or mysql (a "
        "private server), or the postgresql://… or mysql://… URL of a server on which to create a "
        "scratch database."
    )


def names_a_server(choice: str) -> bool:
    """Whether it is the name of a kind of which a private server can be started."""
    return any(choice in kind.schemes for kind in KINDS.values())


def open_databases(
    choice: str, durable: bool = False, connections: int | None = None
) -> AbstractContextManager[DatabaseSource]:
    """A bad URL is refused at once, but nothing is started until the result is entered.

    `durable` and `connections` apply to databases that deadheat runs itself: whether commits wait
    for the disk, and how many connections the server must accept.
    """
    opened: AbstractContextManager[DatabaseSource] = _module_of(choice).open_databases(
        choice if "://" in choice else None, durable, connections
    )
    return opened


def drivers_of(kind: str) -> type[Drivers]:
    """The hooks in its Python drivers."""
    drivers: type[Drivers] = _module_of(kind, "drivers").DRIVERS
    return drivers


def scratch_url(server: str, name: str) -> str:
    """How to reach a scratch database that another host has made on this server."""
    if not SCRATCH_NAME.fullmatch(name):
        raise UsageError(f"{name!r:.60} is not one of deadheat's scratch databases.")
    url: str = _module_of(server).scratch_url(server, name)
    return url


def _module_of(choice: str, part: str = "source") -> ModuleType:
    kind = KINDS[name := kind_of(choice)]
    try:
        return import_module(f"{kind.folder}.{part}", __package__)
    except ModuleNotFoundError as error:
        if error.name != kind.optional_driver:
            raise
        raise NotInstalled(
            f"The driver for {name}, {error.name}, is not installed. Install it: "
            f"pip install 'deadheat[{name}]'"
        ) from None
