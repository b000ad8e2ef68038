"""Under pytest-django, `race` points Django's own connections at a copy of the test database.

A copy, so that the test's rows are there in every schedule, and are untouched afterwards.
"""

# mypy: disable-error-code="import-untyped, import-not-found"
from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pytest
from asgiref.sync import SyncToAsync, async_to_sync
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created

from ..models.errors import UsageError
from ..stress.subjects.calls.verdicts import Inconclusive
from ..stress.subjects.functions.subject import Framework

#: These say how to reach the server, which the proxy does for the functions. A pool would be one
#: for all threads, where Django otherwise gives each its own connection.
_SERVER_OPTIONS = (
    *("ssl", "gss", "channel_binding", "service", "passfile", "host", "port"),
    *("user", "password", "dbname", "pool", "passwd", "db", "database", "unix_socket"),
)


class Django(Framework, ExitStack):
    """While it is open, no connection of Django's leads to the test database."""

    def __init__(self, own: Any) -> None:
        """`own` is the test's connection, which an async test could not look up."""
        ExitStack.__init__(self)
        if own.in_atomic_block:
            raise UsageError(
                "The test is inside a transaction, so the functions could not see its rows. Call "
                "race() outside atomic(), in a test with @pytest.mark.django_db(transaction=True)."
            )
        if own.vendor not in _SERVER_OF:
            raise UsageError(
                f"race() needs Django on PostgreSQL, MySQL or SQLite, not on {own.vendor}."
            )
        self.template = str(own.settings_dict["NAME"])
        #: The default database and its mirrors.
        self._settings = {
            alias: each
            for alias, each in connections.settings.items()
            if alias == DEFAULT_DB_ALIAS or each["TEST"].get("MIRROR") == DEFAULT_DB_ALIAS
        }
        self._original = {alias: dict(each) for alias, each in self._settings.items()}
        self._others: set[str] = set()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
            self.server = _SERVER_OF[own.vendor](own)
            # PostgreSQL copies a database only while nobody is connected to it.
            own.close()
            getattr(own, "close_pool", lambda: None)()
        self._forget_async_connections()
        connection_created.connect(self._on_connection)
        self.callback(self._put_back)

    def point_at(self, url: str) -> None:
        # In place, since threads that the functions start make their connections from these.
        for alias, settings in self._settings.items():
            settings.update(_settings_for(url, self._original[alias]))

    def call(self, job: Callable[[], Any], url: str) -> Any:
        """As in a request, the thread has connections of its own, which are closed at the end."""
        for alias in self._settings:
            connections[alias].settings_dict = _settings_for(url, self._original[alias])
        try:
            result = job()
            # This sends the async ORM's SQL from this thread. Otherwise all would share one.
            return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result
        finally:
            for alias in self._settings:
                connections[alias].close()

    def refuse_unstepped_sql(self) -> None:
        if self._others:
            raise Inconclusive(
                f"The code also uses Django's database {min(self._others)!r}, and race() steps "
                "and restores only the default one. Make it a test mirror of the default, or "
                "route those models there."
            )

    def _on_connection(self, connection: Any, **_: Any) -> None:
        if connection.alias not in self._settings:
            self._others.add(connection.alias)

    def _put_back(self) -> None:
        connection_created.disconnect(self._on_connection)
        self._forget_async_connections()
        for alias, settings in self._settings.items():
            settings.update(self._original[alias])

    def _forget_async_connections(self) -> None:
        """Outside `async_to_sync`, all async ORM calls run on one thread, which stays connected."""

        def forget() -> None:
            for each in connections.all(initialized_only=True):
                each.close()
                del connections[each.alias]

        # Not waited for without end, since a function that is stuck may occupy that thread.
        wait([SyncToAsync.single_thread_executor.submit(forget)], timeout=5)


def django_for_this_thread() -> Callable[[], Django]:
    return partial(Django, connections[DEFAULT_DB_ALIAS])


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _postgres_url(connection: Any) -> str:
    """Of the `postgres` database, from which Django too creates its test database."""
    connection.ensure_connection()
    info, options = connection.connection.info, connection.settings_dict["OPTIONS"]
    parts = {key: value for key, value in options.items() if key.startswith("ssl")}
    parts |= {key: getattr(info, key) for key in ("host", "port", "user", "password")}
    query = urlencode({key: value for key, value in parts.items() if value}, quote_via=quote)
    return f"postgresql:///postgres?{query}"


def _mysql_url(connection: Any) -> str:
    given = connection.get_connection_params()
    files = {f"ssl_{key}": path for key, path in (given.get("ssl") or {}).items()}
    options: dict[str, Any] = {
        key: files[key] for key in ("ssl_ca", "ssl_cert", "ssl_key") if key in files
    }
    with connection.cursor() as cursor:
        cursor.execute("SELECT USER(), @@socket")
        account, servers_socket = cursor.fetchone()
    # To the C library, `localhost` means the server's socket.
    if (host := given.get("host", "localhost")) == "localhost":
        options["unix_socket"] = given.get("unix_socket") or servers_socket
    login = (account.rpartition("@")[0], given.get("password", ""))
    address = f"{f'[{host}]' if ':' in host else host}:{given.get('port', 3306)}"
    query = urlencode({key: value for key, value in options.items() if value}, quote_via=quote)
    return f"mysql://{':'.join(quote(each, safe='') for each in login)}@{address}/?{query}"


#: By Django's name for a database, what gives a value of `db` for the server of a connection.
_SERVER_OF: dict[str, Callable[[Any], str]] = {
    "sqlite": lambda connection: "sqlite",
    "postgresql": _postgres_url,
    "mysql": _mysql_url,
}


def _settings_for(url: str, original: dict[str, Any]) -> dict[str, Any]:
    parts = urlsplit(url)
    if parts.hostname is None:
        return original | {"NAME": url.partition(":///")[2]}
    # The URL has what PGOPTIONS said, which is itself hidden while the functions run.
    options = {key: value for key, value in parse_qsl(parts.query) if key == "options"}
    options |= original["OPTIONS"]
    return original | {
        "NAME": unquote(parts.path[1:]),
        "USER": unquote(parts.username or ""),
        "PASSWORD": unquote(parts.password or ""),
        "HOST": parts.hostname,
        "PORT": parts.port,
        "OPTIONS": {
            k: v
            for k, v in options.items()
            if k == "ssl_disabled" or not k.startswith(_SERVER_OPTIONS)
        },
    }
