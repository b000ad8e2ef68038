"""The lock calls by which SQLite shows from outside. Any program may make them, on any database.

SQLite locks single bytes, and their places are part of its file format. With a rollback journal
they are in the database file. With a write-ahead log (WAL) they are in the `-shm` file.
"""

from __future__ import annotations

import fcntl
import re
import struct

from .seccomp import Rule, SystemCall

#: F_SETLK and F_SETLKW, and the same for open file descriptions.
LOCK_CALLS = tuple(Rule("fcntl", 1, command) for command in (6, 7, 37, 38))

PENDING = 0x40000000
RESERVED, SHARED = PENDING + 1, PENDING + 2
WAL_WRITE, WAL_READS = 120, range(123, 128)

_FLOCK = struct.Struct("hhqq")
_HELD_LOCK = re.compile(rb" (READ|WRITE) \S+ \S+ (\d+) (\w+)")


def requested_lock(call: SystemCall) -> tuple[int, int]:
    """Its type, which is F_RDLCK, F_WRLCK or F_UNLCK, and its first byte."""
    kind, _, start, _ = _FLOCK.unpack(call.read(2, _FLOCK.size))
    return kind, start


def held_locks(fdinfo: bytes) -> list[tuple[int, range]]:
    """The type and the bytes of each lock, from the content of `SystemCall.fdinfo`."""
    return [
        (
            fcntl.F_WRLCK if kind == b"WRITE" else fcntl.F_RDLCK,
            range(int(first), 2**63 if last == b"EOF" else int(last) + 1),
        )
        for kind, first, last in _HELD_LOCK.findall(fdinfo)
    ]
