"""The statement holder for a call to a service, or for a command, that runs under a guard.

The connections of one process share their locks without the kernel. So a request can be stepped by
its lock calls only if it has an instance of the service to itself.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from select import POLLIN
from typing import Any

from ...channel import Channel
from ...seccomp import Listener, MemoryReader, SystemCall
from .holder import RULES, ProgramHolder
from .locks import Locks

#: After its reply a service may still commit, or close its connection. It gets so long for that.
_TO_BE_IDLE, _PAUSE = 0.1, 0.0003


class _PassedOn(Listener):
    """Stands for a `Listener`. A process can have only one, and that is the guard's."""

    def __init__(self) -> None:
        self.ended = False
        self.calls: deque[SystemCall] = deque()
        #: By a call's id, the guard's listener that it came from.
        self._origins: dict[int, Listener] = {}
        self._bell, self._ringer = socket.socketpair()
        # The guard's thread goes on using its own.
        self._memory = MemoryReader()

    def add(self, listener: Listener, call: SystemCall) -> None:
        self._origins[call.id] = listener
        self.calls.append(call._replace(memory=self._memory))
        self._ringer.send(b"\0")

    def fileno(self) -> int:
        return self._bell.fileno()

    def receive(self, events: int = 0) -> SystemCall:
        self._bell.recv(1)
        return self.calls.popleft()

    def answer(self, call: SystemCall, run: bool = True) -> None:
        # The guard closes a listener once its processes have been killed.
        with suppress(OSError):
            self._origins.pop(call.id).answer(call, run)

    def close(self) -> None:
        self._bell.close()
        self._ringer.close()


class ServiceHolder(ProgramHolder):
    guard_rules = RULES

    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        super().__init__(url, channel, thread_name)
        self._listener = self._passed_on = _PassedOn()
        self._listening = True
        self._while_held.register(self._passed_on, POLLIN)
        self._lock, self._takes_calls = threading.Lock(), False
        #: By inode, the database's files that have been read.
        self._descriptors: dict[int, int] = {}

    def read_sql_from(self, log: Path, folder: Path, is_ours: Callable[[str], bool]) -> None:
        self._sql.share(log, folder, is_ours)

    def take(self, listener: Listener, call: SystemCall) -> bool:
        with self._lock:
            if self._takes_calls:
                self._passed_on.add(listener, call)
            return self._takes_calls

    def step_during(self, job: Callable[[], Any], is_idle: Callable[[], bool], late: float) -> Any:
        # It may be another process than last time.
        self._locks.close()
        self._locks, self._takes_calls = Locks(self._file, self._read), True
        try:
            outcome = self._run_in_a_thread(job)
            self._await_last_steps(is_idle, late)
        finally:
            with self._lock:
                self._takes_calls = False
            while self._passed_on.calls:
                self._passed_on.answer(self._passed_on.receive())
            # The guard tells which other files a service may use.
            self._locks.other_databases.clear()
        return outcome.result()

    def _run_in_a_thread(self, job: Callable[[], Any]) -> Future[Any]:
        """This thread is needed for answering the lock calls."""
        outcome, (ours, theirs) = Future[Any](), socket.socketpair()

        def run() -> None:
            with theirs:
                try:
                    outcome.set_result(job())
                except Exception as error:
                    outcome.set_exception(error)

        with ours:
            threading.Thread(target=run, daemon=True).start()
            while not self.select([ours], [], None)[0]:
                pass
        return outcome

    def _await_last_steps(self, is_idle: Callable[[], bool], late: float) -> None:
        steps, since = self._steps, time.monotonic()
        while (quiet := time.monotonic() - since) < late + _TO_BE_IDLE:
            # In this order, since a thread that waits for our answer is asleep too.
            if quiet >= late and is_idle() and not self._passed_on.calls:
                return
            self.select([], [], _PAUSE)
            if steps != self._steps:
                steps, since = self._steps, time.monotonic()

    def _read(self, path: str, size: int, offset: int) -> bytes:
        """The file stays open. Closing it would drop every lock that this process has on it, and
        the snapshot's connection is in this process."""
        if (inode := os.stat(path).st_ino) not in self._descriptors:  # noqa: PTH116
            self._descriptors[inode] = os.open(path, os.O_RDONLY)
        return os.pread(self._descriptors[inode], size, offset)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
        self._locks.close()
        self._passed_on.close()
