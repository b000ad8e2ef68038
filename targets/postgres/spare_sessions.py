"""Server sessions that outlive their client, for functions that connect on every call.

Starting a backend and filling its caches costs several times what a small schedule does. So when a
client says goodbye, its session is wiped and kept for the next client that asks for the same.
"""

from __future__ import annotations

import hmac
import re
import socket
from collections.abc import Callable

from ..stepping.poller import Poller
from . import wire
from .link import Link, receive
from .session import Session

_GOODBYE, _IDLE = b"X\0\0\0\4", b"Z\0\0\0\5I"
_LOGGED_IN, _ASK_PASSWORD = b"R\0\0\0\x08\0\0\0\0", b"R\0\0\0\x08\0\0\0\3"
_WIPE = wire.query(b"ROLLBACK") + wire.query(b"DISCARD ALL")
_WIPED = b"DISCARD ALL\0"
#: These could tell a wiped session from a new one: a custom setting stays defined, as ''.
_TELLS = re.compile(
    rb"""set_config\W+(?!jit\b)|\bset\s+(local\s+|session\s+)?[\w"]+\.|pg_backend_pid""",
    re.IGNORECASE,
)
_MOST = 12


class SpareSessions:
    def __init__(self, password: str) -> None:
        self.password = password.encode()
        #: The client's first message, the server's greeting, and the socket.
        self.spares: list[tuple[bytes, bytes, socket.socket]] = []

    def link(
        self,
        client: socket.socket,
        connect: Callable[[], socket.socket],
        session: Session,
        poller: Poller,
    ) -> Link:
        link = _ThriftyLink(client, connect, session, poller)
        link.home = self
        return link

    def close(self) -> None:
        for _, _, server in self.spares:
            server.close()
        self.spares.clear()


class _ThriftyLink(Link):
    home: SpareSessions
    _startup = _greeting = _heard = b""
    _logging_in = _owes_password = _at_rest = _spoilt = False

    def _flush(self) -> None:
        session = self.session
        if self._client is None:
            return
        if session.to_server and not self._startup:
            self._start()
        elif session.to_server and self._owes_password:
            given, self._owes_password = bytes(session.to_server[5:-1]), False
            session.to_server.clear()
            if not hmac.compare_digest(given, self.home.password):
                self.cut()
                return
            session.from_server(self._greeting)
        if session.to_client:
            self._at_rest = session.to_client[-6:-1] == _IDLE[:-1]
            if self._logging_in:
                self._greeting += session.to_client
                self._logging_in = not self._at_rest
        if session.to_server == _GOODBYE and self._at_rest and not self._spoilt:
            self._wipe()
            return
        if session.to_server:
            self._at_rest = False
            self._spoilt |= _TELLS.search(session.to_server) is not None
        super()._flush()

    def _start(self) -> None:
        session, spares = self.session, self.home.spares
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
        self._owes_password = bool(self.home.password)
        session.from_server(_ASK_PASSWORD if self._owes_password else self._greeting)

    def _wipe(self) -> None:
        """The link counts as busy until this is over, as it would until its backend had gone."""
        assert self._server is not None
        # A server that has had to negotiate the protocol has said more than its greeting.
        if not self._greeting.startswith(b"R"):
            self.cut()
            return
        self._close_client()
        self._poller.readers[self._server.fileno()] = self._await_wiped
        self._send(self._server, bytearray(_WIPE))

    def _await_wiped(self) -> None:
        assert self._server is not None
        data = receive(self._server)
        self._heard += data or b""
        over = self._heard.endswith(_IDLE) and self._heard.count(_IDLE) == 2
        if over and _WIPED in self._heard and len(self.home.spares) < _MOST:
            self._poller.forget(self._server.fileno())
            greeting = self._greeting[self._greeting.index(_LOGGED_IN) :]
            self.home.spares.append((self._startup, greeting, self._server))
            self._server = None
        if over or data == b"":
            self.close()
