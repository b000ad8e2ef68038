"""The two sockets of one proxied connection. They feed a session, and send its output."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..stepping.poller import Poller
from .wire_session import WireError, WireSession

MOST_BYTES = 1 << 16
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(eq=False)
class ProxiedConnection:
    #: None once the client is gone.
    _client: socket.socket | None
    _connect: Callable[[], socket.socket]
    session: WireSession
    _poller: Poller

    def __post_init__(self) -> None:
        self.closed = False
        self.on_close: Callable[[ProxiedConnection], None] = lambda connection: None
        #: While set, the server's answers do not reach the client.
        self.drops_replies = False
        #: The same, but they are passed on afterwards.
        self.delays_replies = False
        self._server: socket.socket | None = None
        assert self._client is not None
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.setblocking(False)
        self._poller.readers[self._client.fileno()] = self._read_client

    @property
    def busy(self) -> bool:
        """Whether the server is at work. A session that is ending counts, as it still has locks."""
        working = self.session.busy and not self.session.awaits_rows
        return not self.closed and (working or self._client is None)

    def advance(self) -> None:
        if self._client is not None:
            self.session.advance()
            self._flush()

    def send_own_request(self, request: bytes) -> None:
        """Run a query of our own in the client's idle session. Call `resume` when it is done."""
        assert self._client is not None
        # The answer to a poller's statement would be dropped with ours, so the client must wait.
        self._poller.readers.pop(self._client.fileno(), None)
        self.drops_replies = True
        self.session.from_client(request)
        self._flush()

    def resume(self) -> None:
        self.session.to_client.clear()
        self.drops_replies = False
        if self._client is not None:
            self._poller.readers[self._client.fileno()] = self._read_client

    def cut(self) -> None:
        """Break the connection as a network fault would: both sides see the end of the stream."""
        self._close_client()
        self.session.held, self.delays_replies = None, False
        if self._server is None:
            self.close()
        else:
            self._poller.writers.pop(self._server.fileno(), None)
            with suppress(OSError):
                self._server.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._close_client()
        if self._server is not None:
            self._poller.forget(self._server.fileno())
            self._server.close()
        self._server, self.closed = None, True
        self.on_close(self)

    def _close_client(self) -> None:
        if self._client is not None:
            self._poller.forget(self._client.fileno())
            self._client.close()
            self._client = None

    def _read_client(self) -> None:
        assert self._client is not None
        data = receive(self._client)
        try:
            if data:
                self.session.from_client(data)
                self._flush()
        except WireError:
            data = b""
        if data == b"":
            self.cut()

    def _read_server(self) -> None:
        assert self._server is not None
        data = receive(self._server)
        if data and self._client is not None:
            self.session.from_server(data)
        elif data == b"":
            self.session.server_closed()
            self.delays_replies = False
        self._flush()
        if data == b"":
            self.close()

    def _flush(self) -> None:
        session = self.session
        if self._client is None:
            return
        if session.to_server:
            self._send(self._server or self._open_server(), session.to_server)
        if session.to_client and not (self.drops_replies or self.delays_replies):
            self._send(self._client, session.to_client)

    def _open_server(self) -> socket.socket:
        self._server = self._connect()
        self._server.setblocking(False)
        self._poller.readers[self._server.fileno()] = self._read_server
        return self._server

    def _send(self, sock: socket.socket, buffer: bytearray) -> None:
        try:
            del buffer[: sock.send(buffer)]
        except WOULD_BLOCK:
            pass
        except OSError:
            # The reading side will see the end.
            buffer.clear()
        if buffer:
            self._poller.writers[sock.fileno()] = self._flush
        else:
            self._poller.writers.pop(sock.fileno(), None)


def receive(sock: socket.socket) -> bytes | None:
    """None if there is nothing yet, and no bytes at the end of the stream."""
    try:
        data = sock.recv(MOST_BYTES)
        while isinstance(sock, ssl.SSLSocket) and sock.pending():
            data += sock.recv(MOST_BYTES)
    except WOULD_BLOCK:
        return None
    except OSError:
        return b""
    return data
