"""Scratch databases on a PostgreSQL server. We write to no database that we did not create."""

from __future__ import annotations

import re
import secrets
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ..models.errors import UsageError
from .databases import Database
from .disk import full_folder, tells_of_a_full_disk
from .postgres import PrivateServer
from .secrets import hide, remember
from .store import OUT_OF_CONNECTIONS

_SCRATCH = re.compile(r"(deadheat_[0-9a-f]{16})_[0-9a-f]{8}")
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


def backends(database: Database) -> list[int]:
    with connect(database) as admin:
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        return [pid for (pid,) in admin.execute(f"{others} AND pid <> pg_backend_pid()")]


class Server:
    kind = "postgres"

    def __init__(self, url: str, private: PrivateServer | None = None) -> None:
        self.private = private
        self._run = f"deadheat_{secrets.token_hex(8)}"
        self._lost: str | None = None
        self._environment = PLAIN_LOOPBACK if private else {}
        url = "postgresql://" + url.split("://", 1)[1]
        if "@" in url:
            written = url[len("postgresql://") :].rpartition("@")[0].partition(":")[2]
            remember(written)
            remember(unquote(written))
        try:
            # An unescaped @ or / in a password would move part of it to where errors quote it.
            if url.partition("?")[0].count("@") > 1 or re.match(r"\w+://[^@]*/[^?]*@", url):
                raise psycopg.ProgrammingError
            self._parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            raise UsageError(
                "The database URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/"
                "DATABASE, with any of @ / : % ? in the password percent-encoded."
            ) from None
        remember(self._parts.get("password"))
        remember(self._parts.get("sslpassword"))
        self._entry = Database("postgres", url, self._environment)

    def __enter__(self) -> Self:
        # While a session with this name lasts, other runs leave our scratch databases alone.
        self._presence = connect(self._entry, application_name=self._run)
        with suppress(psycopg.Error):
            self._presence.execute("SET idle_session_timeout = 0")
        self._parts.setdefault("user", self._presence.info.user)
        with suppress(psycopg.Error):
            self._sweep(self._presence)
        return self

    def __exit__(self, *_: object) -> None:
        self._presence.close()
        if self.private is None:
            with suppress(psycopg.Error, UsageError), connect(self._entry) as admin:
                # A worker that was stopped may have left its CREATE DATABASE running.
                admin.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                    " WHERE application_name = %s",
                    [self._run],
                )
                self._sweep(admin)

    @contextmanager
    def scratch(self) -> Iterator[Database]:
        name = f"{self._run}_{secrets.token_hex(4)}"
        with connect(self._entry, application_name=self._run) as admin:
            self._create(admin, name)
        try:
            yield Database("postgres", self._url(name), self._environment)
        finally:
            with suppress(psycopg.Error, UsageError), connect(self._entry) as admin:
                _drop(admin, name)

    def outage(self, error: str | None = None) -> str | None:
        what = self._lost = self._lost or self._ended_our_session() or self._refuses(error)
        log = self.private.last_lines() if what and self.private else ""
        if tells_of_a_full_disk(f"{error} {log}"):
            return full_folder(self.private.place) if self.private else "The server's disk is full."
        return what and (
            f"The PostgreSQL server stopped or restarted, through no fault of the target ({what}). "
            + (f"The end of its log:\n{log}" if self.private else "Its own log will say why.")
        )

    def _ended_our_session(self) -> str | None:
        """A crash of any backend ends all sessions. An idle one hears nothing else of note."""
        try:
            if select.select([self._presence], [], [], 0)[0]:
                self._presence.execute("SELECT")
        except psycopg.Error as error:
            return hide(str(error).partition("\n")[0])
        return None

    def _refuses(self, error: str | None) -> str | None:
        """One that is shutting down keeps its sessions, and takes no new ones."""
        if error is None:
            return None
        try:
            connect(self._entry).close()
        except UsageError as refusal:
            if not OUT_OF_CONNECTIONS.search(str(refusal)):
                return str(refusal).partition(". Check")[0]
        return None

    def _create(self, admin: psycopg.Connection[Any], name: str) -> None:
        create = sql.SQL("CREATE DATABASE {} TEMPLATE template0").format(sql.Identifier(name))
        try:
            try:
                admin.execute(create + sql.SQL(" ENCODING 'UTF8'"))
            except psycopg.errors.InvalidParameterValue:
                admin.execute(create + sql.SQL(" ENCODING 'UTF8' LOCALE 'C'"))
        except psycopg.errors.InsufficientPrivilege:
            role = sql.Identifier(admin.info.user).as_string(admin)
            raise UsageError(
                f"The role {role} may not create the scratch database that deadheat works in. "
                f"Have a superuser grant that: ALTER ROLE {role} CREATEDB;"
            ) from None
        except psycopg.Error as error:
            raise UsageError(
                f"Cannot create a scratch database: {hide(str(error))}. Use a server that takes "
                "writes, reached directly and not through a pooler."
            ) from None

    def _url(self, name: str) -> str:
        """Built anew, so that nothing in the user's URL can point a store at their database."""
        parts = {key: value for key, value in self._parts.items() if key != "dbname"}
        login = quote(parts.pop("user"), safe="")
        if "password" in parts:
            login += ":" + quote(parts.pop("password"), safe="")
        address = ""
        if re.fullmatch(r"[\w.:-]+", host := parts.get("host", "")):
            address = f"[{host}]" if ":" in parts.pop("host") else host
            address += f":{parts.pop('port')}" if "port" in parts else ""
        query = f"?{urlencode(parts, quote_via=quote)}" if parts else ""
        return f"postgresql://{login}@{address}/{name}{query}"

    def _sweep(self, admin: psycopg.Connection[Any]) -> None:
        """Drop this role's scratch databases whose run has ended."""
        names = admin.execute(
            "SELECT datname FROM pg_database WHERE pg_get_userbyid(datdba) = current_user"
        ).fetchall()
        live = {row[0] for row in admin.execute("SELECT application_name FROM pg_stat_activity")}
        for (name,) in names:
            if (match := _SCRATCH.fullmatch(name)) and (
                match[1] not in live or (match[1] == self._run and self._presence.closed)
            ):
                with suppress(psycopg.Error):
                    _drop(admin, name)


def _drop(admin: psycopg.Connection[Any], name: str) -> None:
    admin.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))
