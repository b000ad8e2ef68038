"""Deciding whether a destination may be reached."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from .addresses import LOCALHOST, Address, Destination, Host, host_of, merge_localhost
from .allow import Allow

#: `free` is the run's own, or a name lookup. `allowed` is outside the run, and named in `allow`.
Decision = Literal["free", "allowed", "refused"]

_DNS_PORT = 53
_SYSTEMD_RESOLVERS = ("127.0.0.53", "127.0.0.54")
#: The daemons that the C library asks for the names of hosts and users.
_NAME_SERVICES = re.compile(
    r"(/var)?/run/(nscd|\.nscd_socket|systemd/(resolve|userdb|machine)|avahi-daemon|nslcd|"
    r"samba/winbindd)(/.*)?|/var/lib/sss/pipes/nss"
)
#: To sort addresses, a resolver connects a UDP socket to each, at the wanted port or one of these.
_SORTING_PORTS = (9, 53, 65535)
#: A name's addresses change, so a name in `allow` is looked up again after this long.
_LOOKUP_SECONDS = 1.0


def configured_resolvers() -> set[Host]:
    found: set[Host] = set()
    with suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        for server in re.findall(r"^nameserver\s+([^\s#;]+)", text, re.MULTILINE):
            with suppress(ValueError):
                found.add(host_of(server))
    # With none named, the C library asks this machine.
    return {*(found or [LOCALHOST]), *map(host_of, _SYSTEMD_RESOLVERS)}


def look_up(name: str) -> set[Host]:
    with suppress(OSError, UnicodeError):
        return {host_of(str(each[4][0])) for each in socket.getaddrinfo(name, None)}
    return set()


class DestinationRules:
    def __init__(
        self,
        allow: Allow,
        resolvers: Collection[Host],
        look_up: Callable[[str], set[Host]] = look_up,
    ) -> None:
        #: Where the scratch database and the stand-ins are, as the commands were told.
        self.scratch: set[Address] = set()
        self._allow, self._look_up = allow, look_up
        self._resolvers = {*map(merge_localhost, resolvers)}
        self._known: dict[str, tuple[set[Host], float]] = {}

    def decide(self, destination: Destination, is_own: Callable[[], bool]) -> Decision:
        """`is_own` says whether the run's own processes listen there, which is slow to find out."""
        if isinstance(destination, str):
            if _NAME_SERVICES.fullmatch(os.path.normpath(destination)) or is_own():
                return "free"
            return "allowed" if self._allow.has_path(destination) else "refused"
        host, port = merge_localhost(destination.host), destination.port
        is_lookup = port == _DNS_PORT and host in self._resolvers
        if destination in self.scratch or is_lookup or is_own():
            return "free"
        names = [name for name, only in self._allow.hosts if only in (None, port)]
        return "allowed" if self._is_among(host, names) else "refused"

    def only_sorts(self, address: Address) -> bool:
        """Whether connecting a UDP socket to it is how a resolver sorts a host's addresses.

        Port 0 is always safe, since nothing can be sent to it. The resolvers' other ports are let
        through only for an allowed host, since no other host's addresses will be used.
        """
        if address.port not in _SORTING_PORTS:
            return address.port == 0
        names = [name for name, _ in self._allow.hosts]
        return self._is_among(merge_localhost(address.host), names)

    def _is_among(self, host: Host, names: Collection[str]) -> bool:
        return self._allow.everything or any(self._is_called(host, name) for name in names)

    def _is_called(self, host: Host, name: str) -> bool:
        with suppress(ValueError):
            return host == (LOCALHOST if name == "localhost" else merge_localhost(host_of(name)))
        hosts, fresh_until = self._known.get(name, (set(), 0))
        if host not in hosts and time.monotonic() >= fresh_until:
            hosts |= {*map(merge_localhost, self._look_up(name))}
            self._known[name] = hosts, time.monotonic() + _LOOKUP_SECONDS
        return host in hosts
