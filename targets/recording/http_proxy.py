"""A proxy in front of a service, which hands each request of a test command to its caller."""

from __future__ import annotations

import http.client
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field

import h11

from ..proxy.relay import copy_both_ways
from ..service import HOST

#: These are about one connection, and are not passed on to the next.
_OF_A_CONNECTION = {"connection", "keep-alive", "transfer-encoding", "upgrade", "http2-settings"}
#: A request is sent with its whole body, and its answer is to be readable.
_NOT_SENT = {*_OF_A_CONNECTION, "content-length", "expect", "accept-encoding"}
_CHUNK = 1 << 16


@dataclass
class Exchange:
    """The client waits for its answer until `release`."""

    method: str
    target: str
    #: By their names in lower case. Each byte of a value is one character.
    headers: dict[str, str]
    body: bytes
    #: Why it has no answer from the service. The client then gets a 502.
    problem: str = ""
    status: int = 0
    reply_headers: list[tuple[str, str]] = field(default_factory=list)
    reply_body: bytes = b""
    _released: threading.Event = field(default_factory=threading.Event)

    def forward(self, port: int, seconds: float) -> None:
        """Send it to the service, which has so long for its whole answer."""
        deadline, body = time.monotonic() + seconds, bytearray()
        headers = {**self.headers, "connection": "close"}
        try:
            with closing(http.client.HTTPConnection(HOST, port, seconds)) as service:
                service.request(self.method, self.target, self.body or None, headers)
                response = service.getresponse()
                while chunk := response.read1(_CHUNK):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except TimeoutError:
            self.problem = f"Its answer did not end within {seconds:g} s. Raise --timeout."
        except (OSError, ValueError, http.client.HTTPException):
            self.problem = "The service gave it no whole answer."
        else:
            self.status, self.reply_body = response.status, bytes(body)
            self.reply_headers = response.getheaders()

    def release(self) -> None:
        self._released.set()


class RecordingProxy:
    def __init__(self, service_port: int) -> None:
        self._service_port = service_port
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        #: In the order of their arrival. Whoever takes one must release it.
        self.waiting: deque[Exchange] = deque()
        #: Each request that was passed straight through, since its answer is a stream.
        self.streams: list[Exchange] = []
        #: It gets a byte whenever a request arrives.
        self.bell, self._ringer = socket.socketpair()
        self._clients: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for each in (self._listener, *self._clients):
            # This also wakes the thread that waits on it.
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        while self.waiting:
            self.waiting.pop().release()
        for each in (self._listener, self.bell, self._ringer):
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._clients.add(client := self._listener.accept()[0])
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        with client, suppress(OSError, h11.ProtocolError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._serve_one(client, http):
                http.start_next_cycle()
        self._clients.discard(client)

    def _serve_one(self, client: socket.socket, http: h11.Connection) -> bool:
        """Whether the connection may carry another."""
        request, body = _next_event(client, http), bytearray()
        if not isinstance(request, h11.Request):
            return False
        while isinstance(event := _next_event(client, http), h11.Data):
            body += event.data
        headers = _joined((k.decode(), v.decode("latin-1")) for k, v in request.headers)
        kept = {name: value for name, value in headers.items() if name not in _NOT_SENT}
        exchange = Exchange(request.method.decode(), request.target.decode(), kept, bytes(body))
        is_socket = headers.get("upgrade", "").lower() == "websocket"
        if is_socket or headers.get("accept", "").startswith("text/event-stream"):
            self.streams.append(exchange)
            self._pass_through(client, request, exchange.body, http.trailing_data[0])
            return False
        self.waiting.append(exchange)
        self._ringer.send(b"\0")
        exchange._released.wait()
        lines = [
            (name.encode(), value.encode("latin-1"))
            for name, value in exchange.reply_headers
            if name.lower() not in _OF_A_CONNECTION
        ]
        head = h11.Response(status_code=exchange.status or 502, headers=lines)
        events = head, h11.Data(data=exchange.reply_body), h11.EndOfMessage()
        client.sendall(b"".join(http.send(each) or b"" for each in events))
        return http.our_state is http.their_state is h11.DONE

    def _pass_through(
        self, client: socket.socket, request: h11.Request, body: bytes, rest: bytes
    ) -> None:
        sender = h11.Connection(h11.CLIENT)
        events = request, h11.Data(data=body), h11.EndOfMessage()
        with socket.create_connection((HOST, self._service_port)) as service:
            service.sendall(b"".join(sender.send(each) or b"" for each in events) + rest)
            copy_both_ways(client, service)


def _next_event(client: socket.socket, http: h11.Connection) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        if http.they_are_waiting_for_100_continue:
            client.sendall(http.send(h11.InformationalResponse(status_code=100, headers=[])))
        http.receive_data(client.recv(_CHUNK))
    return event


def _joined(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name, value in headers:
        between = "; " if name == "cookie" else ", "
        joined[name] = f"{joined[name]}{between}{value}" if name in joined else value
    return joined
