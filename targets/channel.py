"""Messages between the harness and the processes that it starts."""

from __future__ import annotations

import pickle
import select
import socket
import struct
from typing import Any

_SIZE = struct.Struct("!I")
#: As it was before a test could replace it, to keep its code off the network.
_SOCKET = socket.socket


class Channel:
    """Pickles over a socket pair whose two ends are both ours.

    It reads exactly one message at a time, so a readable socket always means a waiting message.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    @classmethod
    def at(cls, descriptor: int) -> Channel:
        return cls(_SOCKET(fileno=descriptor))

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, *message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(_SIZE.pack(len(data)) + data)

    def ready(self, seconds: float) -> bool:
        return bool(self._poll.poll(max(seconds, 0) * 1000))

    def receive(self) -> tuple[Any, ...]:
        """The next message, or `("gone",)` once the other end has closed."""
        try:
            (size,) = _SIZE.unpack(self._exactly(_SIZE.size))
            message: tuple[Any, ...] = pickle.loads(self._exactly(size))
        except (EOFError, ConnectionError):
            return ("gone",)
        return message

    def _exactly(self, size: int) -> bytes:
        data = self.socket.recv(size, socket.MSG_WAITALL)
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        self.socket.close()
