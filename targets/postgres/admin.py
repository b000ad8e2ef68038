"""The harness's own connections to PostgreSQL."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import psycopg
from psycopg import sql

from ...models.errors import UsageError
from ..database import Database
from ..secrets import hide
from ..stores.store import OUT_OF_CONNECTIONS

#: Overrides what a user's environment may say about their own servers.
PLAIN_LOOPBACK = {
    "PGSSLMODE": "disable",
    "PGSSLNEGOTIATION": "postgres",
    "PGGSSENCMODE": "disable",
    "PGCHANNELBINDING": "disable",
    "PGHOSTADDR": "127.0.0.1",
}


def connect(database: Database, **options: Any) -> psycopg.Connection[Any]:
    """The harness's own connection, in autocommit."""
    if database.environment:
        options |= {"hostaddr": "127.0.0.1", "sslmode": "disable", "sslnegotiation": "postgres"}
        options |= {"gssencmode": "disable", "channel_binding": "disable", "options": ""}
        if psycopg.pq.version() < 170000:
            del options["sslnegotiation"]
    if "connect_timeout" not in database.url:
        options["connect_timeout"] = 10
    try:
        return psycopg.connect(database.url, autocommit=True, **options)
    except psycopg.Error as error:
        reason = hide(" ".join(str(error).split())[:400])
        remedy = "Check that the server is running, and the URL's host, port, user and password."
        if OUT_OF_CONNECTIONS.search(reason):
            remedy = "The target may be leaking connections; close those that a call opens."
        raise UsageError(f"Cannot connect to PostgreSQL: {reason}. {remedy}") from None


def hasten_deadlocks(database: Database, milliseconds: int) -> None:
    """Takes a superuser; without one, a deadlock just costs the server's usual second."""
    with connect(database) as admin, suppress(psycopg.Error):
        name = sql.Identifier(admin.info.dbname)
        admin.execute(
            sql.SQL("ALTER DATABASE {} SET deadlock_timeout = {}").format(name, milliseconds)
        )
