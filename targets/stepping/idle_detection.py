"""Whether a program is idle: every thread of it, and of its children, is asleep.

On Linux that shows within microseconds. Elsewhere, a short silence has to stand for it.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..processes import read_bytes

#: How long a program must have sent nothing, on a system that does not show its threads.
SILENCE = 0.0 if Path("/proc/thread-self/children").exists() else 0.01
#: Running or ready to run, and waiting for the disk.
_AWAKE = b"RD"
#: The low bits of the id of a Linux clock that counts a process's CPU time, or a thread's.
_PROCESS_CLOCK, _THREAD_CLOCK = 2, 6


class Processes:
    """The processes that run the code under test."""

    def __init__(self) -> None:
        self._roots: set[int] = set()
        self._stat_files: list[str] = []
        self._clocks: list[int] = []
        self._newest_id = b""
        #: `Guard.progress`, if a thread of ours answers their system calls. A thread that waits for
        #: its answer is asleep, but it is not idle.
        self.guard_progress: Callable[[], int | None] = lambda: 0

    def watch(self, pid: int) -> None:
        """A process and its descendants; or of our own process, just the other threads."""
        self._roots, self._newest_id = self._roots | {pid}, b""

    def are_idle(self) -> bool:
        if SILENCE:
            return True
        before = self.guard_progress()
        return before is not None and self._are_asleep() and self.guard_progress() == before

    def _are_asleep(self) -> bool:
        try:
            # The id that the system gave out last changes with each new thread or process.
            if (newest := read_bytes("/proc/loadavg").split()[-1]) != self._newest_id:
                self._newest_id = newest
                self._list_threads()
            # A thread may wake one that was already looked at, and then fall asleep. It has used
            # CPU time if so.
            before = list(map(time.clock_gettime_ns, self._clocks))
            for stat in map(read_bytes, self._stat_files):
                if stat[stat.rindex(b")") + 2] in _AWAKE:
                    return False
            if before != list(map(time.clock_gettime_ns, self._clocks)):
                return False
            return read_bytes("/proc/loadavg").split()[-1] == newest or not self._list_threads()
        except (OSError, ValueError):
            # A thread has just ended.
            self._newest_id = b""
            return False

    def _list_threads(self) -> bool:
        """Whether they are others than before."""
        before, self._stat_files, self._clocks = self._stat_files, [], []
        pids = sorted(self._roots)
        for pid in pids:
            try:
                threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208 - several times as fast
            except OSError:
                self._roots = self._roots - {pid}
                continue
            if pid == os.getpid():
                threads.remove(str(threading.get_native_id()))
                self._clocks += [~int(thread) << 3 | _THREAD_CLOCK for thread in threads]
            else:
                self._clocks.append(~pid << 3 | _PROCESS_CLOCK)
                for thread in threads:
                    with suppress(OSError):
                        pids += map(int, read_bytes(f"/proc/{pid}/task/{thread}/children").split())
            self._stat_files += [f"/proc/{pid}/task/{thread}/stat" for thread in threads]
        return self._stat_files != before
