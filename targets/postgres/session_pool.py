"""Server sessions that outlive their client, for functions that connect on every call.

Starting a backend and filling its caches costs several times what a small schedule does. So when a
client disconnects, its session is reset and kept for the next client with the same startup message.
"""

from __future__ import annotations

import hmac
import re
import socket
from dataclasses import dataclass

from . import wire
from .connection import ProxiedConnection, receive

_TERMINATE, _IDLE = b"X\0\0\0\4", b"Z\0\0\0\5I"
_LOGGED_IN, _ASK_PASSWORD = b"R\0\0\0\x08\0\0\0\0", b"R\0\0\0\x08\0\0\0\3"
_RESET = wire.query(b"ROLLBACK") + wire.query(b"DISCARD ALL")
_RESET_DONE = b"DISCARD ALL\0"
#: After these, a client could tell a reset session from a new one. A custom setting, for one, stays
#: defined as ''.
_OUTLASTS_RESET = re.compile(
    rb"""set_config\W+(?!jit\b)|\bset\s+(local\s+|session\s+)?[\w"]+\.|pg_backend_pid""",
    re.IGNORECASE,
)
_MOST_SPARES = 12


class SessionPool:
    def __init__(self, password: str) -> None:
        self.password = password.encode()
        #: The client's first message, the server's greeting, and the socket.
        self.spares: list[tuple[bytes, bytes, socket.socket]] = []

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
            self._unresettable |= _OUTLASTS_RESET.search(session.to_server) is not None
        super()._flush()

    def _start(self) -> None:
        session, spares = self.session, self.pool.spares
        self._startup = bytes(session.to_server)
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
        if over and _RESET_DONE in self._received and len(self.pool.spares) < _MOST_SPARES:
            self._poller.forget(self._server.fileno())
            greeting = self._greeting[self._greeting.index(_LOGGED_IN) :]
            self.pool.spares.append((self._startup, greeting, self._server))
            self._server = None
        if over or data == b"":
            self.close()
