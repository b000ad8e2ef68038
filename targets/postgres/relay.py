"""A port of our own in front of the user's server, for a service that is not stepped.

The user's own database may be at the very address that the scratch one has. A service is therefore
refused that address and given this port, through which only the scratch database can be reached.
"""

from __future__ import annotations

import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from ...models.errors import UsageError
from ..scratch_database import Database
from . import wire
from .admin import connect
from .upstream import Upstream

_MOST_BYTES = 1 << 16


def open_relay(database: Database, may_log_in_to: Callable[[str], bool]) -> Database:
    """It lasts as long as this process. `may_log_in_to` is asked about any other database."""
    with closing(connect(database)) as admin:
        upstream, scratch = Upstream(database, admin), admin.info.dbname
    listener = socket.create_server(("127.0.0.1", 0))

    def relay(client: socket.socket) -> None:
        with client, suppress(OSError, UsageError, wire.WireError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            name = wire.database_in(startup := _read_startup(client))
            if name in (None, scratch) or may_log_in_to(name):
                with upstream.connect() as server:
                    server.settimeout(None)
                    server.sendall(startup)
                    _copy_both_ways(client, server)

    def accept() -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return upstream.through_proxy(listener.getsockname()[1])


def _read_startup(client: socket.socket) -> bytes:
    frames = wire.Frames(startup=True)
    while data := client.recv(_MOST_BYTES):
        for message in frames.feed(data):
            if wire.startup_code(message) not in (wire.SSL_REQUEST, wire.GSS_REQUEST):
                return message
            client.sendall(b"N")
    raise ConnectionError


def _copy_both_ways(client: socket.socket, server: socket.socket) -> None:
    """Neither side is waited for, or a client that sends while it is sent to would be stuck."""
    head = b""
    while len(head) < 5 or len(head) <= int.from_bytes(head[1:5]):
        if not (data := server.recv(_MOST_BYTES)):
            return
        head += data
    end = 1 + int.from_bytes(head[1:5])
    first = wire.without_channel_binding(head[:end]) if head[:1] == b"R" else head[:end]
    unsent = {client: bytearray(first + head[end:]), server: bytearray()}
    is_open = True
    for each in unsent:
        each.setblocking(False)
    while is_open or any(unsent.values()):
        waiting = select.poll()
        for each, data_for_it in unsent.items():
            waiting.register(each, select.POLLIN * is_open | select.POLLOUT * bool(data_for_it))
        waiting.poll()
        for one, other in ((client, server), (server, client)):
            with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                while is_open:
                    unsent[other] += (data := one.recv(_MOST_BYTES))
                    is_open = bool(data)
            with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if unsent[other]:
                    del unsent[other][: other.send(unsent[other][:_MOST_BYTES])]
