"""The proxy's two sides: its connections to the server, and the URL by which actors reach it."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg

from ...models.errors import UsageError
from ..proxy.connection import MOST_BYTES
from ..proxy.relay import start_relay
from ..proxy.wire_session import WireError
from ..scratch_database import Database
from ..secrets import remember
from . import wire
from .admin import connect, loopback_environment, parameters_of, url_of

#: The parameters that actors keep. The others say how to reach the server, which the proxy does.
_SESSION_PARAMETERS = ("options", "application_name", "client_encoding")


class Upstream:
    """Reaches the server by the address and the TLS settings that libpq used for `connection`."""

    def __init__(self, database: Database, connection: psycopg.Connection[Any]) -> None:
        info = connection.info
        self._kind = database.kind
        self._host, self._address, self._port = info.host, info.hostaddr, info.port
        remember(info.password)
        given = parameters_of(connection)
        self._parameters = {key: given[key] for key in _SESSION_PARAMETERS if key in given}
        self._parameters |= {"user": info.user, "password": info.password, "dbname": info.dbname}
        self._tls = _tls_context(given) if connection.pgconn.ssl_in_use else None
        self._environment = loopback_environment()
        self.connections = 0

    def through_proxy(self, port: int) -> Database:
        url = url_of(**self._parameters, host="127.0.0.1", port=str(port))
        return Database(self._kind, url, self._environment)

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
            server.sendall((8).to_bytes(4) + wire.SSL_REQUEST.to_bytes(4))
            if server.recv(1) != b"S":
                raise ConnectionError("it no longer offers TLS")
            return self._tls.wrap_socket(server, server_hostname=self._host)
        except OSError as error:
            raise UsageError(
                f"The explorer's proxy cannot reach PostgreSQL: {error}. Check that the server is "
                "still running."
            ) from None


def open_relay(database: Database, may_log_in_to: Callable[[str], bool]) -> Database:
    """See `Database.relay`."""
    with closing(connect(database)) as admin:
        upstream, scratch = Upstream(database, admin), admin.info.dbname

    def log_in(client: socket.socket) -> socket.socket:
        name = wire.database_in(startup := _read_startup(client))
        if name not in (None, scratch) and not may_log_in_to(name):
            raise WireError("a login to another database")
        server, head = upstream.connect(), b""
        server.settimeout(None)
        server.sendall(startup)
        while len(head) < 5 or len(head) <= int.from_bytes(head[1:5]):
            if not (data := server.recv(MOST_BYTES)):
                server.close()
                raise ConnectionError
            head += data
        end = 1 + int.from_bytes(head[1:5])
        first = wire.without_channel_binding(head[:end]) if head[:1] == b"R" else head[:end]
        client.sendall(first + head[end:])
        return server

    return upstream.through_proxy(start_relay(log_in))


def _read_startup(client: socket.socket) -> bytes:
    frames = wire.Frames(startup=True)
    while data := client.recv(MOST_BYTES):
        for message in frames.feed(data):
            if wire.startup_code(message) not in (wire.SSL_REQUEST, wire.GSS_REQUEST):
                return message
            client.sendall(b"N")
    raise ConnectionError


def _tls_context(options: dict[str, str]) -> ssl.SSLContext:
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
