"""The harness's own connections to PostgreSQL, and the URLs that it gives to stores."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg import sql

from ..scratch_database import Database
from ..secrets import hide
from ..server_source import cannot_connect
from ..variables import UNSET, hidden

#: What libpq and the drivers that imitate it read from the environment, apart from PGTZ, which
#: suits any server. Other names that begin with PG, such as PGRST_DB_URI, are an application's.
_CLIENT_VARIABLE = re.compile(
    r"PG(HOST|HOSTADDR|PORT|DATABASE|USER|USERNAME|PASSWORD|PASSFILE|SERVICE|SERVICEFILE|OPTIONS"
    r"|APPNAME|CONNECT_TIMEOUT|CLIENTENCODING|DATESTYLE|GEQO|SYSCONFDIR|LOCALEDIR|REALM"
    r"|CHANNELBINDING|TARGETSESSIONATTRS|LOADBALANCEHOSTS|(MIN|MAX)PROTOCOLVERSION"
    r"|(SSL|GSS|KRB|REQUIRE|OAUTH)[A-Z]*)"
)
#: A database or a role may have defaults that suit its application, and would stop our own work.
_OWN_SETTINGS = """
SELECT set_config(name, '0', false) FROM unnest(ARRAY[
    'statement_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout',
    'transaction_timeout', 'default_transaction_read_only'
]) AS name WHERE current_setting(name, true) NOT IN ('0', 'off')
"""


def loopback_environment() -> dict[str, str]:
    """For a client of the private server or the proxy. The user's variables describe another
    server, and Go's lib/pq panics at the sight of several. That driver also demands TLS by default.
    """
    theirs = filter(_CLIENT_VARIABLE.fullmatch, os.environ)
    return dict.fromkeys(theirs, UNSET) | {"PGSSLMODE": "disable"}


def connect(database: Database, **options: Any) -> psycopg.Connection[Any]:
    """Connect in autocommit. Only the user's own server is reached with the user's variables."""
    if database.environment:
        options |= {"sslmode": "disable", "gssencmode": "disable"}
    if "connect_timeout" not in database.url:
        options["connect_timeout"] = 10
    try:
        # Options cannot stand in for the variables: none of them turns PGSERVICE off.
        with hidden(loopback_environment() if database.environment else ()):
            connection = psycopg.connect(database.url, autocommit=True, **options)
        connection.execute(_OWN_SETTINGS)
        return connection
    except psycopg.Error as error:
        raise cannot_connect("PostgreSQL", hide(" ".join(str(error).split())[:400])) from None


def parameters_of(connection: psycopg.Connection[Any]) -> dict[str, str]:
    """All that libpq connected with, whether from the URL, a variable or a service file."""
    given = (each for each in connection.pgconn.info if each.val)
    return {each.keyword.decode(): os.fsdecode(each.val or b"") for each in given}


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
