"""Server sessions that outlive their client, for functions that connect on every call.

Starting a backend and filling its caches costs several times what a small schedule does. So when a
client disconnects, its session is reset and kept for the next client with the same startup message.
"""

from __future__ import annotations

import hmac
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..proxy.connection import ProxiedConnection, receive
from . import wire
from .stored_code import SESSION_DEFAULTS, leaves_a_trace

_TERMINATE, _IDLE = b"X\0\0\0\4", b"Z\0\0\0\5I"
_LOGGED_IN, _ASK_PASSWORD = b"R\0\0\0\x08\0\0\0\0", b"R\0\0\0\x08\0\0\0\3"
_RESET = wire.query(b"ROLLBACK") + wire.query(b"DISCARD ALL")
_RESET_DONE = b"DISCARD ALL\0"
_MOST_SPARES = 12


class SessionPool:
    def __init__(self, password: str, ask: Callable[[str], list[Any]]) -> None:
        """`ask` runs a query in a session of our own."""
        self.password, self._ask = password.encode(), ask
        #: The client's first message, the server's greeting, and the socket.
        self.spares: list[tuple[bytes, bytes, socket.socket]] = []
        #: A text that stands for what the last new session began with. None if the database has
        #: code that rules out using a session again.
        self.defaults: str | None = None

    def check_defaults(self) -> None:
        """Bring `defaults` up to date, and drop the spares if they began with others."""
        [(defaults,)] = self._ask(SESSION_DEFAULTS)
        if defaults != self.defaults:
            self.close()
        self.defaults = defaults

    def close(self) -> None:
        for _, _, server in self.spares:
            server.close()
        self.spares.clear()


@dataclass(eq=False)
class PooledConnection(ProxiedConnection):
    """Takes a session from the pool if one matches, and replays that session's login."""

    pool: SessionPool
    _startup = _greeting = _received = b""
    _logging_in = _awaits_password = _idle = _unresettable = False
    _defaults: str | None = field(default=None, init=False)

    def _flush(self) -> None:
        session = self.session
        if self._client is None:
            return
        if session.to_server and not self._startup:
            self._start()
        elif session.to_server and self._awaits_password:
            given, self._awaits_password = bytes(session.to_server[5:-1]), False
            session.to_server.clear()
            if not hmac.compare_digest(given, self.pool.password):
                self.cut()
                return
            session.from_server(self._greeting)
        if session.to_client:
            self._idle = session.to_client[-6:-1] == _IDLE[:-1]
            if self._logging_in:
                self._greeting += session.to_client
                self._logging_in = not self._idle
        if session.to_server == _TERMINATE and self._idle and not self._unresettable:
            self._reset()
            return
        if session.to_server:
            self._idle = False
            self._unresettable |= leaves_a_trace(session.to_server)
        super()._flush()

    def _start(self) -> None:
        session, spares = self.session, self.pool.spares
        self.pool.check_defaults()
        self._startup, self._defaults = bytes(session.to_server), self.pool.defaults
        self._unresettable = self._defaults is None
        spare = next((each for each in spares if each[0] == self._startup), None)
        if spare is None:
            self._logging_in = True
            return
        spares.remove(spare)
        _, self._greeting, self._server = spare
        self._poller.readers[self._server.fileno()] = self._read_server
        session.to_server.clear()
        # Any local process can reach the proxy, so it must be as strict as the server.
        self._awaits_password = bool(self.pool.password)
        session.from_server(_ASK_PASSWORD if self._awaits_password else self._greeting)

    def _reset(self) -> None:
        """The connection stays busy until the reset is over, as the session has locks till then."""
        assert self._server is not None
        # A greeting that begins by negotiating the protocol's version cannot be replayed.
        if not self._greeting.startswith(b"R"):
            self.cut()
            return
        self._close_client()
        self._poller.readers[self._server.fileno()] = self._await_reset
        self._send(self._server, bytearray(_RESET))

    def _await_reset(self) -> None:
        assert self._server is not None
        data = receive(self._server)
        self._received += data or b""
        over = self._received.endswith(_IDLE) and self._received.count(_IDLE) == 2
        is_reset = over and _RESET_DONE in self._received
        has_room = len(self.pool.spares) < _MOST_SPARES
        if is_reset and has_room and self._defaults == self.pool.defaults:
            self._poller.forget(self._server.fileno())
            greeting = self._greeting[self._greeting.index(_LOGGED_IN) :]
            self.pool.spares.append((self._startup, greeting, self._server))
            self._server = None
        if over or data == b"":
            self.close()
