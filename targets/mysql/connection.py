"""The sockets of a connection through the proxy. In MySQL's protocol the server speaks first."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from ..proxy.connection import ProxiedConnection
from .session import MysqlSession
from .upstream import Upstream


@dataclass(eq=False)
class MysqlConnection(ProxiedConnection):
    session: MysqlSession
    _upstream: Upstream

    def __post_init__(self) -> None:
        super().__post_init__()
        self._open_server()

    def cut(self) -> None:
        session = self.session
        with suppress(OSError):
            if self._client is not None and not session.logged_in:
                # It tells why the login was refused.
                self._client.send(session.to_client)
            elif self._client is not None and self._server is not None and not session.to_server:
                self._server.send(session.last_words())
        super().cut()

    def _flush(self) -> None:
        if (request := self.session.tls_request) and self._server is not None:
            self.session.tls_request = b""
            self._server = self._upstream.begin_tls(self._server, request)
            self._server.setblocking(False)
        super()._flush()
