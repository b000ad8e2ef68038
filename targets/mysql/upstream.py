"""The proxy's two sides: its connections to the server, and the URL by which actors reach it."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...models.errors import UsageError
from ..scratch_database import Database
from .admin import LOOPBACK_ENVIRONMENT, Admin

_TLS_SECONDS = 10


class Upstream:
    """Reaches the server as `admin` did, with TLS or without."""

    def __init__(self, database: Database, admin: Admin) -> None:
        self._kind, self._address = database.kind, admin.address
        cipher = admin.ask("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
        self.uses_tls = any(value for _, value in cipher)
        self._tls = self._address.tls_context() if self.uses_tls else None

    def through_proxy(self, port: int) -> Database:
        """The other options say how to reach the server, which the proxy does."""
        kept = {key: value for key, value in self._address.options.items() if key == "charset"}
        address = replace(self._address, host="127.0.0.1", port=port, options=kept)
        return Database(self._kind, address.url, LOOPBACK_ENVIRONMENT)

    def connect(self) -> socket.socket:
        with _reaching_the_server():
            return self._address.open_socket()

    def begin_tls(self, server: socket.socket, request: bytes) -> socket.socket:
        assert self._tls is not None
        with _reaching_the_server():
            server.settimeout(_TLS_SECONDS)
            server.sendall(request)
            return self._tls.wrap_socket(server, server_hostname=self._address.host)


@contextmanager
def _reaching_the_server() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The explorer's proxy cannot reach MySQL: {error}. Check that the server is still "
            "running."
        ) from None
