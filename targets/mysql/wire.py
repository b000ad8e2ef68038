"""The packets of MySQL's client protocol, as far as the proxy reads or writes them."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from decimal import Decimal

from ..stepping.statements import LONGEST_VALUE, value_text

#: The first byte of a command.
QUIT, INIT_DB, QUERY, FIELD_LIST, PING, CHANGE_USER = 1, 2, 3, 4, 14, 17
PREPARE, EXECUTE, LONG_DATA, CLOSE, SET_OPTION, FETCH, RESET = 22, 23, 24, 25, 27, 28, 31
#: The first byte of a connection, which is the version of the protocol.
GREETING = b"\x0a"
#: The first byte of an answer.
OK, LOCAL_FILE, EOF, ERROR = 0, 0xFB, 0xFE, 0xFF
#: What the two sides agree on as a client logs in.
WITH_DATABASE, COMPRESSION, PROTOCOL_41, TLS = 1 << 3, 1 << 5, 1 << 9, 1 << 11
MULTI_STATEMENTS, LONG_PASSWORD_DATA, NO_EOF = 1 << 16, 1 << 21, 1 << 24
OPTIONAL_METADATA, ZSTD, QUERY_ATTRIBUTES = 1 << 25, 1 << 26, 1 << 27
#: The status with which an answer ends.
IN_TRANSACTION, AUTOCOMMIT, MORE_RESULTS, HAS_CURSOR, NO_BACKSLASHES = 1, 2, 8, 64, 512

#: A packet of this size is continued in the next.
FULL = 0xFFFFFF
#: The formats of the binary protocol's numbers, by type, and its types of dates and of times.
_NUMBERS = {1: "b", 2: "h", 3: "i", 4: "f", 5: "d", 8: "q", 9: "i", 13: "h"}
_DATES, _TIME, _DECIMALS = (7, 10, 12), 11, (0, 246)
_UNSIGNED_COLUMN, _UNSIGNED_PARAMETER = 32, 128


class Packets:
    """Cuts what one side sends into packets, and numbers those that are sent to it."""

    def __init__(self) -> None:
        #: The number that the next packet of the current exchange must have.
        self.number = 0
        self._buffer, self._begun = bytearray(), b""

    def feed(self, data: bytes) -> Iterator[tuple[bytes, int]]:
        """The body of each packet that is complete, and the number that its answer must have."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= 4 + (size := integer(buffer, 0, 3)):
            body, number = self._begun + buffer[4 : 4 + size], buffer[3]
            del buffer[: 4 + size]
            self._begun = body if size == FULL else b""
            if size < FULL:
                yield body, (number + 1) % 256

    def framed(self, body: bytes) -> bytes:
        packets = b""
        for at in range(0, len(body) + 1, FULL):
            piece = body[at : at + FULL]
            packets += (len(piece) | self.number << 24).to_bytes(4, "little") + piece
            self.number = (self.number + 1) % 256
        return packets


def is_command(body: bytes, number: int) -> bool:
    """For what `Packets.feed` gives of a client's packet. A command begins its exchange."""
    return bool(body) and number == (1 + len(body) // FULL) % 256


def command(kind: int, argument: bytes = b"") -> bytes:
    return Packets().framed(bytes([kind]) + argument)


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def integer(data: bytes | bytearray, at: int, size: int) -> int:
    return int.from_bytes(data[at : at + size], "little")


def length(data: bytes, at: int) -> tuple[int, int]:
    """An integer of varying size, and where it ends."""
    size = {0xFC: 2, 0xFD: 3, 0xFE: 8}.get(data[at], 0)
    return integer(data, at + 1, size) if size else data[at], at + 1 + size


def string(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = length(data, at)
    return data[at : at + size], at + size


def error(code: int, message: str) -> bytes:
    return bytes([ERROR]) + code.to_bytes(2, "little") + b"#08004" + message.encode()


def error_in(body: bytes) -> tuple[int, str]:
    return integer(body, 1, 2), body[9 if body[3:4] == b"#" else 3 :].decode(errors="replace")


def parameters(
    execute: bytes, count: int, types: bytes, sent_apart: Collection[int]
) -> tuple[tuple[str, ...], bytes]:
    """The values that a prepared statement is executed with, as text, and their types. A client
    sends those only when they differ from `types`, which it sent before."""
    at, values = 10 + (count + 7) // 8, []
    try:
        if count and execute[at]:
            types, at = execute[at + 1 : at + 1 + 2 * count], at + 2 * count
        at += 1
        for index in range(count):
            if index in sent_apart:
                values.append("…")
            elif execute[10 + index // 8] >> index % 8 & 1:
                values.append("NULL")
            else:
                is_unsigned = bool(types[2 * index + 1] & _UNSIGNED_PARAMETER)
                value, at = _binary(execute, at, types[2 * index], is_unsigned)
                values.append(_shown(value))
    except (IndexError, struct.error):
        # The server will refuse it, in its own words.
        pass
    return tuple(values), types


def only_value(column: bytes, row: bytes, is_binary: bool) -> str:
    """For a result with one column, as `value_text` gives it."""
    at = 0
    for _ in range(5):
        name, at = string(column, at)
    kind, is_unsigned = column[-6], bool(column[-5] & _UNSIGNED_COLUMN)
    value: object
    if row[1] & 4 if is_binary else row[0] == 0xFB:
        value = None
    else:
        value = _binary(row, 2, kind, is_unsigned)[0] if is_binary else string(row, 0)[0]
    if isinstance(value, bytes):
        value = Decimal(value.decode()) if kind in (*_NUMBERS, *_DECIMALS) else _shown(value)
    return value_text(name.decode(errors="replace"), value)


def _binary(data: bytes, at: int, kind: int, is_unsigned: bool) -> tuple[object, int]:
    if letter := _NUMBERS.get(kind):
        layout = struct.Struct(f"<{letter.upper() if is_unsigned and letter in 'bhiq' else letter}")
        return layout.unpack_from(data, at)[0], at + layout.size
    value, at = string(data, at)
    if kind in _DATES:
        *parts, micro = struct.unpack("<H5BI", value.ljust(11, b"\0"))
        text = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}".format(*parts)
    elif kind == _TIME:
        is_negative, days, hours, *parts, micro = struct.unpack("<BI3BI", value.ljust(12, b"\0"))
        text = "{}{:02}:{:02}:{:02}".format("-" * is_negative, 24 * days + hours, *parts)
    else:
        return value, at
    return text + f".{micro:06}" * bool(micro), at


def _shown(value: object) -> str:
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()[:LONGEST_VALUE]
    except UnicodeDecodeError:
        return f"0x{value[:LONGEST_VALUE].hex()}"[:LONGEST_VALUE]
