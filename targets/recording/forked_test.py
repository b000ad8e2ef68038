"""A fork of a test's process, made just after a request, from which instances are forked in turn.

It keeps the test's mocks and settings as they were at that moment, while the test goes on. The
search itself runs in another process, where no mock can touch it.
"""

from __future__ import annotations

import _socket
import fcntl
import gc
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os import _exit, fork, waitpid
from pathlib import Path
from typing import Any

from ..channel import Channel
from ..launcher import serve_orders
from ..processes import Child
from .drivers import Drivers, Inherited
from .instance import Copy, Made


class ForkedTest(Child):
    def __init__(
        self, address: Path, job: Any, made: Mapping[int, Made], drivers: Sequence[Drivers]
    ) -> None:
        """It sends `job` to whoever listens at `address`, and forks actors for them until they
        hang up."""
        # A fork frees what the parent's other threads had, and closing a connection may roll back.
        kept = [each.open_connections() for each in drivers]
        # Python warns of a fork beside other threads, and the test may be counting warnings.
        with warnings.catch_warnings(action="ignore"):
            self.pid = fork()
        if self.pid == 0:
            try:
                _serve(address, job, made, drivers)
            finally:
                _exit(0)
        kept.clear()

    def _reap(self, block: bool) -> int | None:
        try:
            pid, status = waitpid(self.pid, 0 if block else os.WNOHANG)
        except ChildProcessError:
            # The code under test has reaped it, with a wait for any child.
            return 0
        return os.waitstatus_to_exitcode(status) if pid else None


def _serve(address: Path, job: Any, made: Mapping[int, Made], drivers: Sequence[Drivers]) -> None:
    gc.disable()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Coverage is not to count these runs, nor to slow them down.
    sys.settrace(None)
    threading.settrace(None)
    _let_go_of_files()
    orders = _socket.socket(_socket.AF_UNIX)
    with short_path(address) as path:
        orders.connect(path)
    channel = Channel.at(orders.detach())
    channel.socket.setblocking(True)
    channel.send(job)
    # Looking at every object copies the parent's memory, so that waits until the job has its turn.
    if channel.receive() == ("begin",):
        copy = Copy(made, drivers, Inherited(gc.get_objects()))
        serve_orders(channel.socket, copy.serve)


def _let_go_of_files() -> None:
    """Each descriptor stays valid, but nothing that is done with it reaches the parent's sockets,
    logs or locks, or moves its position in a file."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            mode = os.fstat(descriptor).st_mode
            if is_read and stat.S_ISREG(mode):
                own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, descriptor)
                os.close(own)
            elif descriptor < 3 or not (is_read and stat.S_ISCHR(mode)):
                os.dup2(nothing, descriptor)


@contextmanager
def short_path(address: Path) -> Iterator[str]:
    """A socket's path may have only 108 bytes, and that of a temporary folder may be longer."""
    folder = os.open(address.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{address.name}"
    finally:
        os.close(folder)
