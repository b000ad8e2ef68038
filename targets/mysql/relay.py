"""The relay in front of a user's MySQL server. See `targets/proxy/relay.py`."""

from __future__ import annotations

import socket
from collections.abc import Callable

from ..proxy.relay import Watcher, start_relay
from ..proxy.wire_session import WireError
from ..scratch_database import Database
from . import wire
from .admin import Admin
from .login import Login
from .other_databases import OtherDatabases
from .upstream import Upstream


def open_relay(database: Database, may_log_in_to: Callable[[str], bool]) -> Database:
    """See `Database.relay`."""
    with Admin(database) as admin:
        upstream, others = Upstream(database, admin), OtherDatabases(database, admin)

    def check(name: str) -> None:
        if name != others.scratch and not may_log_in_to(name):
            raise WireError("the use of another database")

    def log_in(client: socket.socket) -> socket.socket:
        server, login = upstream.connect(), Login(upstream.uses_tls, check)
        to_client, to_server = wire.Packets(), wire.Packets()
        try:
            while not login.is_over:
                if login.awaits_server:
                    client.sendall(to_client.framed(login.from_server(_read(server, to_server))))
                    continue
                body = login.from_client(_read(client, to_client))
                if request := login.tls_request:
                    server = upstream.begin_tls(server, to_server.framed(request))
                    login.tls_request = b""
                server.sendall(to_server.framed(body))
        except BaseException:
            server.close()
            raise
        return server

    def new_watcher() -> Watcher:
        packets, login = wire.Packets(), Login(False, check)

        def watch(data: bytes) -> None:
            for body, number in packets.feed(data):
                for name in others.named_by(body, login) if wire.is_command(body, number) else ():
                    check(name)

        return watch

    return upstream.through_proxy(start_relay(log_in, new_watcher))


def _read(side: socket.socket, packets: wire.Packets) -> bytes:
    """One packet and no more, since what follows the login is not read here."""
    while byte := side.recv(1):
        for body, number in packets.feed(byte):
            packets.number = number
            return body
    raise ConnectionError
