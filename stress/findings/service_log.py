"""What a service wrote to its log during one trial."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import IO

_MOST_BYTES = 200_000


class ServiceLog:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        #: The offsets of the latest part. It gets its end when the next one begins.
        self._part = [0]

    def begin_part(self) -> Callable[[], str]:
        """Returns what reads the part, which lasts until the next begins. A server may well log an
        error only after it has replied."""
        self._part.append(self._size())
        part = self._part = self._part[-1:]

        def read() -> str:
            end = [*part, self._size()][1]
            start = max(part[0], end - _MOST_BYTES)
            return os.pread(self.file.fileno(), end - start, start).decode(errors="replace")

        return read

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size
