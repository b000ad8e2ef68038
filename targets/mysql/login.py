"""A client's login, which the server checks. The proxy only takes out what it cannot step."""

from __future__ import annotations

from collections.abc import Callable

from ..proxy.wire_session import WireError
from . import wire

#: These hide the packets or change their layout. A client that is not offered one does without.
_NOT_OFFERED = (
    wire.TLS | wire.COMPRESSION | wire.ZSTD | wire.OPTIONAL_METADATA | wire.QUERY_ATTRIBUTES
)
#: Of MariaDB's own extensions, only the names of types, such as JSON, change no exchange.
_MARIADB_TYPE_NAMES = 8
#: The part of a client's first packet that has a fixed size, and is also how it asks for TLS.
_HEAD = 32
#: The server accepts a password that it has cached, and its OK follows.
_KNOWN_PASSWORD = b"\1\3"
_BAD_HANDSHAKE = 1043


class Refusal(WireError):
    """With the packet that tells the client why."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.packet = wire.error(_BAD_HANDSHAKE, message)


class Login:
    """It does no I/O. Each method takes the body of a packet, and returns the one to pass on."""

    def __init__(self, uses_tls: bool, check_database: Callable[[str], None]) -> None:
        """`uses_tls` is about the proxy's own connection to the server."""
        self._uses_tls, self._check_database = uses_tls, check_database
        self.pid = self.capabilities = 0
        self.database = ""
        self.awaits_server, self.is_over = True, False
        #: What must go to the server, before TLS begins and the client's first packet follows.
        self.tls_request = b""

    def from_server(self, body: bytes) -> bytes:
        self.awaits_server = body == _KNOWN_PASSWORD
        if not self.pid and body[0] != wire.ERROR:
            return self._greeting(bytearray(body))
        self.is_over = body[0] in (wire.OK, wire.ERROR)
        return body

    def from_client(self, body: bytes) -> bytes:
        self.awaits_server = True
        if self.capabilities:
            return body
        asked = wire.integer(body, 0, 4)
        if asked & wire.TLS or not asked & wire.PROTOCOL_41:
            raise Refusal("deadheat's proxy cannot step TLS. Turn it off for this connection.")
        self.capabilities = asked & ~_NOT_OFFERED | wire.TLS * self._uses_tls
        self._note_database(body, _HEAD, bool(asked & wire.LONG_PASSWORD_DATA), asked)
        head = self.capabilities.to_bytes(4, "little") + body[4:28]
        head += bytes([body[28] & _MARIADB_TYPE_NAMES, 0, 0, 0])
        self.tls_request = head * self._uses_tls
        return head + body[_HEAD:]

    def change_user(self, body: bytes) -> None:
        """The command with which a client that is connected logs in again."""
        self._note_database(body, 1, False, wire.WITH_DATABASE)

    def _greeting(self, body: bytearray) -> bytes:
        at = body.index(0) + 1
        self.pid = wire.integer(body, at, 4)
        # The capabilities are in two halves, with the character set and the status between them.
        for place, half in ((at + 13, _NOT_OFFERED), (at + 18, _NOT_OFFERED >> 16)):
            body[place : place + 2] = (wire.integer(body, place, 2) & ~half).to_bytes(2, "little")
        body[at + 27 : at + 31] = bytes([body[at + 27] & _MARIADB_TYPE_NAMES, 0, 0, 0])
        return bytes(body)

    def _note_database(self, body: bytes, user_at: int, is_long: bool, flags: int) -> None:
        """It follows the user's name and the proof of the password."""
        try:
            at = body.index(0, user_at) + 1
            at = wire.string(body, at)[1] if is_long else at + 1 + body[at]
        except (ValueError, IndexError):
            raise Refusal("This is not a login of MySQL's protocol.") from None
        name = body[at:].partition(b"\0")[0] if flags & wire.WITH_DATABASE else b""
        self.database = wire.text_of(name)
        if self.database:
            self._check_database(self.database)
