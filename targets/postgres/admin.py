"""The harness's own connections to PostgreSQL, and the URLs that it gives to stores."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg import sql

from ...models.errors import UsageError
from ..database import Database
from ..secrets import hide
from ..stores.store import OUT_OF_CONNECTIONS

#: For the private server and the proxy. The user's environment may demand TLS or another host.
PLAIN_LOOPBACK = {
    "PGSSLMODE": "disable",
    "PGSSLNEGOTIATION": "postgres",
    "PGGSSENCMODE": "disable",
    "PGCHANNELBINDING": "disable",
    "PGHOSTADDR": "127.0.0.1",
}


def connect(database: Database, **options: Any) -> psycopg.Connection[Any]:
    """Connect in autocommit. Options stand in for `PLAIN_LOOPBACK`, where that applies."""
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


def url_of(user: str, dbname: str, password: str = "", **options: str) -> str:
    """A URL from libpq's parameters. A socket folder or a list of hosts goes in the query."""
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    address = ""
    if re.fullmatch(r"[\w.:-]+", host := options.get("host", "")):
        address = f"[{host}]" if ":" in options.pop("host") else host
        address += f":{options.pop('port')}" if "port" in options else ""
    query = f"?{urlencode(options, quote_via=quote)}" if options else ""
    return f"postgresql://{login}@{address}/{dbname}{query}"


def set_deadlock_timeout(database: Database, milliseconds: int) -> None:
    """Only a superuser may. For other roles, detecting a deadlock takes the default second."""
    with connect(database) as admin, suppress(psycopg.Error):
        name = sql.Identifier(admin.info.dbname)
        admin.execute(
            sql.SQL("ALTER DATABASE {} SET deadlock_timeout = {}").format(name, milliseconds)
        )
