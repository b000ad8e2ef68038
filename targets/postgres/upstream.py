"""The proxy's two sides: its connections to the server, and the URL by which actors reach it."""

from __future__ import annotations

import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import psycopg

from ...models.errors import UsageError
from ..database import Database
from ..secrets import remember
from .admin import PLAIN_LOOPBACK
from .wire import SSL_REQUEST

#: The parts of a URL that are about the session. The rest are about getting there, which we do.
_FOR_THE_SESSION = ("options", "application_name", "client_encoding")


class Upstream:
    """Reaches the server the way that libpq did, for the harness's own connection."""

    def __init__(self, database: Database, connection: psycopg.Connection[Any]) -> None:
        info = connection.info
        self._host, self._address, self._port = info.host, info.hostaddr, info.port
        self._login = quote(info.user, safe="")
        if info.password:
            remember(info.password)
            self._login += ":" + quote(info.password, safe="")
        self._name = info.dbname
        query = parse_qsl(database.url.partition("?")[2])
        self._query = urlencode([kv for kv in query if kv[0] in _FOR_THE_SESSION], quote_via=quote)
        self._tls = None
        self.connections = 0
        if connection.pgconn.ssl_in_use:
            options = {o.keyword.decode(): (o.val or b"").decode() for o in connection.pgconn.info}
            self._tls = _context(options)

    def through(self, port: int) -> Database:
        url = f"postgresql://{self._login}@127.0.0.1:{port}/{self._name}"
        return Database("postgres", url + f"?{self._query}" * bool(self._query), PLAIN_LOOPBACK)

    def connect(self) -> socket.socket:
        self.connections += 1
        try:
            if self._host.startswith("/"):
                server = socket.socket(socket.AF_UNIX)
                server.connect(f"{self._host}/.s.PGSQL.{self._port}")
                return server
            server = socket.create_connection((self._address or self._host, self._port), 10)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls is None:
                return server
            server.sendall((8).to_bytes(4) + SSL_REQUEST.to_bytes(4))
            if server.recv(1) != b"S":
                raise ConnectionError("it no longer offers TLS")
            return self._tls.wrap_socket(server, server_hostname=self._host)
        except OSError as error:
            raise UsageError(
                f"The explorer's proxy cannot reach PostgreSQL: {error}. Check that the server is "
                "still running."
            ) from None


def _context(options: dict[str, str]) -> ssl.SSLContext:
    """As strict as libpq is with the same options."""

    def file(option: str, default: str) -> str | None:
        path = Path(options.get(option) or Path.home() / ".postgresql" / default)
        return str(path) if path.is_file() else None

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.get("sslmode") == "verify-full"
    if options.get("sslrootcert") == "system":
        context.load_default_certs()
    elif root := file("sslrootcert", "root.crt"):
        context.load_verify_locations(root)
    else:
        context.verify_mode = ssl.CERT_NONE
    if certificate := file("sslcert", "postgresql.crt"):
        key = file("sslkey", "postgresql.key")
        context.load_cert_chain(certificate, key, options.get("sslpassword") or "")
    return context
