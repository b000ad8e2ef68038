"""The guard's answers to system calls on sockets."""

from __future__ import annotations

import errno
import os
import socket
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..seccomp import Listener, Rule, SystemCall
from .addresses import Address, Destination, destination_in, merge_localhost
from .destinations import DestinationRules
from .journal import Journal
from .sockets import named_unix_sockets, protocol_of, receivers

RULES = (
    *map(Rule, ("connect", "bind", "listen", "sendmsg", "sendmmsg")),
    Rule("sendto", pointer=4),
)
CONNECTION = "a connection to"
_LONGEST_ADDRESS, _MOST_MESSAGES, _MOST_SINKS = 128, 1024, 100
#: The start of a `msghdr`, which is its address, and the size of an `mmsghdr`.
_NAME_OF_MESSAGE, _MESSAGE_BYTES = struct.Struct("=QI"), 64


class Connections:
    def __init__(
        self,
        rules: DestinationRules,
        journal: Journal,
        when_readable: Callable[[socket.socket, Callable[[], None]], None],
    ) -> None:
        self._rules, self._journal, self._when_readable = rules, journal, when_readable
        #: The run's own sockets by their inodes, each with its path if it has one.
        self._own: dict[int, str] = {}
        self._events_read = 0
        #: For each destination of UDP that is refused, the socket that takes its place, and the
        #: command that last connected to it.
        self._sinks: dict[Address, socket.socket] = {}
        self._senders: dict[socket.socket, str] = {}

    def admit(self, address: Address) -> None:
        """Let the commands connect to the scratch database, or a stand-in, at this address."""
        self._rules.scratch.add(address)
        self._journal.add_once("own", "", place=_place(address))

    def on_call(self, listener: Listener, call: SystemCall, command: str) -> int | None:
        """The error to fail it with, 0 if it is to succeed without running, or None to run it."""
        if call.name in ("bind", "listen"):
            named = destinations_of(call) if call.name == "bind" else []
            self._add_own(call, named[0] if named and isinstance(named[0], str) else "")
            return None
        for destination in destinations_of(call):
            protocol = protocol_of(call.descriptor())
            is_own = partial(self._is_own, call, destination, protocol)
            if protocol == "UDP" and call.name == "connect" and isinstance(destination, Address):
                if self._rules.only_sorts(destination):
                    return None
                if self._rules.decide(destination, is_own) == "refused":
                    return self._divert(listener, call, command, destination)
            decision = self._rules.decide(destination, is_own)
            if decision == "allowed":
                self._journal.add_once("reached", command, str(destination), CONNECTION)
            elif decision == "refused":
                place = _place(destination) * _is_vacant(destination, protocol)
                self._journal.add("refused", command, str(destination), CONNECTION, place)
                return errno.ECONNREFUSED
        return None

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()

    def _add_own(self, call: SystemCall, path: str = "") -> None:
        inode = Path(call.descriptor()).stat().st_ino
        if path or inode not in self._own:
            self._own[inode] = path
            self._journal.add("socket", "", str(inode), path)

    def _is_own(self, call: SystemCall, destination: Destination, protocol: str) -> bool:
        # Another instance of the service has a guard of its own.
        for event in self._journal.events(self._events_read):
            self._events_read += 1
            if event.kind == "socket":
                self._own[int(event.name)] = event.detail
        if isinstance(destination, Address):
            inodes = receivers(destination, protocol)
            is_own = bool(inodes) and inodes <= self._own.keys()
        else:
            is_own = any(
                inode in self._own and destination in (self._own[inode], name)
                for inode, name in named_unix_sockets().items()
            )
        if is_own:
            self._journal.add_once("own", "", place=_place(destination))
            if protocol == "UDP":
                # Sending binds it, and the answer will be sent to its port.
                self._add_own(call)
        return is_own

    def _divert(self, listener: Listener, call: SystemCall, command: str, to: Address) -> int:
        """Connecting a UDP socket sends nothing, and programs do it just to learn a route.

        But a `write` may follow, which is too common a call to look at. So the caller gets a
        socket that leads to one of ours, and only a datagram that arrives there is a refusal.
        """
        is_ipv6 = to.host.version == 6
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        try:
            if (sink := self._sinks.get(to)) is None:
                if len(self._sinks) >= _MOST_SINKS:
                    return errno.ENETUNREACH
                sink = self._sinks[to] = socket.socket(family, socket.SOCK_DGRAM)
                sink.bind(("::1" if is_ipv6 else "127.0.0.1", 0))
                self._when_readable(sink, partial(self._on_datagram, sink, to))
            self._senders[sink] = command
            host, port = sink.getsockname()[:2]
            # The caller may go on to connect the same socket to an address of its own family.
            if not is_ipv6 and b"v6" in os.getxattr(call.descriptor(), "system.sockprotoname"):
                family, host = socket.AF_INET6, f"::ffff:{host}"
            with socket.socket(family, socket.SOCK_DGRAM) as diverted:
                diverted.connect((host, port))
                diverted.setblocking(not call.status_flags() & os.O_NONBLOCK)
                listener.replace_descriptor(call, diverted.fileno())
        except OSError:
            return errno.ENETUNREACH
        return 0

    def _on_datagram(self, sink: socket.socket, meant_for: Address) -> None:
        sink.recv(1)
        self._journal.add("refused", self._senders[sink], str(meant_for), CONNECTION)


def destinations_of(call: SystemCall) -> list[Destination]:
    arguments = call.arguments
    if call.name in ("sendmsg", "sendmmsg"):
        count = 1 if call.name == "sendmsg" else min(arguments[2] & 0xFFFFFFFF, _MOST_MESSAGES)
        starts = (arguments[1] + index * _MESSAGE_BYTES for index in range(count))
        places = [_NAME_OF_MESSAGE.unpack(call.read_at(at, _NAME_OF_MESSAGE.size)) for at in starts]
    else:
        places = [tuple(arguments[4:6] if call.name == "sendto" else arguments[1:3])]
    read = (call.read_at(at, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) for at, size in places if at)
    return [each for sockaddr in read if (each := destination_in(sockaddr, call.resolve))]


def _place(destination: Destination) -> str:
    if isinstance(destination, str):
        return destination
    return str(destination._replace(host=merge_localhost(destination.host)))


def _is_vacant(destination: Destination, protocol: str) -> bool:
    """Whether nothing listens there. It may be a process of the run that has yet to start."""
    if isinstance(destination, Address):
        return not receivers(destination, protocol)
    return destination not in named_unix_sockets().values()
