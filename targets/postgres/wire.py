"""PostgreSQL's wire protocol, as far as the proxy needs it."""

from __future__ import annotations

import struct
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ..proxy.wire_session import WireError
from ..stepping.statements import LONGEST_VALUE, value_text

#: The server's own limit.
MAX_FRAME = 2**30
MAX_STARTUP = 10_000
SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST = 80877103, 80877104, 80877102
FLUSH, SYNC = b"H\0\0\0\x04", b"S\0\0\0\x04"
#: The ids of built-in types.
_BOOLEAN, _BYTES, _VOID = 16, 17, 2278
_INTEGERS, _FRACTIONS, _TEXTS = (20, 21, 23), (700, 701, 1700), (19, 25, 1042, 1043)


class Frames:
    """Cuts a byte stream into whole messages, however it arrives."""

    def __init__(self, startup: bool = False) -> None:
        #: A client's first messages have no type byte.
        self._startup = startup
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        frames, buffer = [], self._buffer
        buffer += data
        while len(buffer) >= (head := 0 if self._startup else 1) + 4:
            length = int.from_bytes(buffer[head : head + 4])
            if not (8 <= length <= MAX_STARTUP if self._startup else 4 <= length <= MAX_FRAME):
                raise WireError(f"a message claims a length of {length} bytes")
            if len(buffer) < head + length:
                break
            frames.append(bytes(buffer[: head + length]))
            del buffer[: head + length]
            if self._startup:
                self._startup = startup_code(frames[-1]) in (SSL_REQUEST, GSS_REQUEST)
        return frames


def frame(kind: bytes, body: bytes) -> bytes:
    return kind + (len(body) + 4).to_bytes(4) + body


def query(sql: bytes) -> bytes:
    return frame(b"Q", sql + b"\0")


def uncommitted_query(sql: bytes) -> bytes:
    """A simple query as four extended messages. It runs the same, but commits only at a Sync."""
    parse, bind = frame(b"P", b"\0" + sql + b"\0\0\0"), frame(b"B", bytes(8))
    return parse + bind + frame(b"D", b"P\0") + frame(b"E", bytes(5)) + FLUSH


def startup_code(message: bytes) -> int:
    return int.from_bytes(message[4:8])


def database_in(startup: bytes) -> str | None:
    """The database that a startup message logs in to. None for a request to cancel."""
    if startup_code(startup) == CANCEL_REQUEST:
        return None
    words = startup[8:].decode(errors="replace").split("\0")
    parameters = dict(zip(words[::2], words[1::2], strict=False))
    return parameters.get("database") or parameters.get("user", "")


def two_strings(message: bytes) -> tuple[bytes, bytes]:
    """A Parse's name and SQL, or a Bind's portal and statement."""
    first = message.find(b"\0", 5)
    return message[5:first], message[first + 1 : message.find(b"\0", first + 1)]


def error_fields(message: bytes) -> dict[str, str]:
    parts = (part.decode(errors="replace") for part in message[5:].split(b"\0") if part)
    return {part[0]: part[1:] for part in parts}


def without_channel_binding(message: bytes) -> bytes:
    """The client talks to us in the clear, so it cannot bind its login to the server's TLS."""
    if message[5:9] != (10).to_bytes(4):
        return message
    return frame(b"R", message[5:].replace(b"SCRAM-SHA-256-PLUS\0", b""))


def parameters(bind: bytes) -> list[str]:
    """A Bind's values as text. Binary ones come without their types, so this is for show only."""
    shown = []
    with suppress(struct.error, IndexError):
        at = bind.find(b"\0", bind.find(b"\0", 5) + 1) + 1
        (count,) = struct.unpack_from("!H", bind, at)
        formats = struct.unpack_from(f"!{count}H", bind, at + 2) or (0,)
        at += 2 + 2 * count
        (count,) = struct.unpack_from("!H", bind, at)
        at += 2
        for index in range(count):
            (size,) = struct.unpack_from("!i", bind, at)
            value = bind[at + 4 : at + 4 + max(size, 0)]
            at += 4 + len(value)
            binary = formats[index if len(formats) > 1 else 0]
            text = (
                _binary_as_text(value)
                if binary
                else value[: 4 * LONGEST_VALUE].decode(errors="replace")
            )
            shown.append("NULL" if size < 0 else text[:LONGEST_VALUE])
    return shown


def only_column(description: bytes) -> tuple[str, int] | None:
    """The name and the type of a RowDescription's column, if it has just one."""
    if description[5:7] != b"\0\1":
        return None
    return description[7:-19].decode(errors="replace"), int.from_bytes(description[-12:-8])


def only_value(row: bytes, column: tuple[str, int], bind: bytes) -> str:
    """The value of a DataRow with that one column, for a report. Empty if it cannot be read."""
    (name, kind), data = column, row[11:]
    # A Bind ends with the format of the results, or with a count of no formats.
    is_binary, text = bind.endswith(b"\0\1"), data[: 4 * LONGEST_VALUE].decode(errors="replace")
    if row[5:7] != b"\0\1" or kind in (_VOID, _BYTES):
        return ""
    if row[7:11] == b"\xff" * 4:
        return value_text(name, None)
    if kind == _BOOLEAN:
        return value_text(name, data in (b"t", b"\1"))
    if is_binary and kind in _INTEGERS:
        return value_text(name, int.from_bytes(data, signed=True))
    if not is_binary and kind in _INTEGERS + _FRACTIONS:
        return value_text(name, Decimal(text))
    return value_text(name, text) if kind in _TEXTS or not is_binary else ""


def _binary_as_text(value: bytes) -> str:
    """Guess the type from the size and the magnitude."""
    with suppress(UnicodeDecodeError):
        # jsonb starts with a version byte.
        text = value.removeprefix(b"\x01" if value[1:2] in (b"{", b"[") else b"").decode()
        if text.isprintable():
            return text
    # An interval and a UUID both have sixteen bytes, but an interval's days and months are small.
    if len(value) == 16 and value[8:10] == value[12:14] == b"\0\0":
        microseconds, days, months = struct.unpack("!qii", value)
        return f"{f'{months} months ' * bool(months)}{days * 86400 + microseconds / 1e6:g} s"
    if len(value) == 16:
        return str(uuid.UUID(bytes=value))
    if len(value) not in (1, 2, 4, 8):
        return f"\\x{value[:24].hex()}{'…' * (len(value) > 24)}"
    number = int.from_bytes(value, signed=True)
    if abs(number) > 2**61:
        return f"{struct.unpack('!d', value)[0]:g}"
    if 6e14 < number < 1.5e15:
        return str(datetime(2000, 1, 1, tzinfo=UTC) + timedelta(microseconds=number))
    return str(number)
