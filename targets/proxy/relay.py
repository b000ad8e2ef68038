"""A port of our own in front of the user's server, for a service that is not stepped.

The user's own database may be at the very address that the scratch one has. A service is therefore
refused that address and given this port, through which only the scratch database can be reached.
"""

from __future__ import annotations

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from ...models.errors import UsageError
from .connection import MOST_BYTES, WOULD_BLOCK
from .wire_session import WireError

#: It is shown all that a client sends after its login, and raises WireError to cut the client off.
Watcher = Callable[[bytes], object]


def start_relay(
    log_in: Callable[[socket.socket], socket.socket],
    new_watcher: Callable[[], Watcher] = lambda: len,
) -> int:
    """Returns the port, which lasts as long as this process. `log_in` checks which database a
    client names, and returns its connection to the server. A watcher is needed where a session
    can reach other databases than that one."""
    listener = socket.create_server(("127.0.0.1", 0))

    def relay(client: socket.socket) -> None:
        with client, suppress(OSError, UsageError, WireError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with log_in(client) as server:
                copy_both_ways(client, server, new_watcher())

    def accept() -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def copy_both_ways(client: socket.socket, server: socket.socket, watch: Watcher = len) -> None:
    """Neither side is waited for, or a client that sends while it is sent to would be stuck."""
    unsent, is_open = {client: bytearray(), server: bytearray()}, True
    for each in unsent:
        each.setblocking(False)
    while is_open or any(unsent.values()):
        waiting = select.poll()
        for each, data_for_it in unsent.items():
            waiting.register(each, select.POLLIN * is_open | select.POLLOUT * bool(data_for_it))
        waiting.poll()
        for one, other in ((client, server), (server, client)):
            with suppress(*WOULD_BLOCK):
                while is_open:
                    data = one.recv(MOST_BYTES)
                    if one is client:
                        watch(data)
                    unsent[other] += data
                    is_open = bool(data)
            with suppress(*WOULD_BLOCK):
                if unsent[other]:
                    del unsent[other][: other.send(unsent[other][:MOST_BYTES])]
