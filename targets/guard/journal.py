"""What the guards of one run have seen. It is a file, since they may be in several processes."""

from __future__ import annotations

import json
import os
import threading
import time
from typing import Literal, NamedTuple

from .allow import Allow

Kind = Literal[
    # `name` was refused, or was reached since `allow` names it. `detail` says how it was used.
    "refused",
    "reached",
    # The command is a service, and has answered for the first time. `name` is its parent's id.
    "up",
    # The run has a socket whose inode is `name`. `detail` is its path, if it has one.
    "socket",
    # The run has connected to a listener of its own at `place`.
    "own",
    # `name` is a SQLite database outside the run that was opened, created by being opened, or
    # made as a temporary file.
    "opened",
    "created",
    "temporary",
]


class Limits(NamedTuple):
    """All that a guard needs, in a form that can be sent to another process."""

    allow: Allow
    #: The path of the run's journal.
    journal: str


class Event(NamedTuple):
    kind: Kind
    #: Which command, with all its descendants.
    command: str
    name: str
    detail: str
    #: A port or a path of this machine. A refusal has one only if nothing was listening there.
    place: str
    time: float


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self._events: list[Event] = []
        self._read_to = 0
        self._told: set[tuple[Kind, str]] = set()
        self._lock = threading.Lock()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def add(
        self, kind: Kind, command: str, name: str = "", detail: str = "", place: str = ""
    ) -> None:
        line = json.dumps(Event(kind, command, name, detail, place, time.monotonic()))
        # One write, so that those of other processes cannot come in between.
        os.write(self._file, f"{line}\n".encode())

    def add_once(
        self, kind: Kind, command: str, name: str = "", detail: str = "", place: str = ""
    ) -> None:
        """Unless this object has already added the same kind of event for that name or place."""
        if (kind, name or place) not in self._told:
            self._told.add((kind, name or place))
            self.add(kind, command, name, detail, place)

    def events(self, start: int = 0) -> list[Event]:
        """All so far, from the one at this index."""
        with self._lock:
            unread = os.fstat(self._file).st_size - self._read_to
            data = os.pread(self._file, unread, self._read_to)
            *lines, unfinished = data.split(b"\n")
            self._events += [Event(*json.loads(line)) for line in lines]
            self._read_to += len(data) - len(unfinished)
            return self._events[start:]

    def close(self) -> None:
        os.close(self._file)
