"""Supervising a child process: starting it, seeing how it ended, stopping it and reaping it."""

from __future__ import annotations

import gc
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from .secrets import LONGEST_SECRET, hide
from .variables import without_unset

#: Runs a module. -P keeps the working directory, with its own `random.py` perhaps, off the path.
PYTHON_MODULE = (sys.executable, "-P", "-m")
_SECONDS_TO_DIE = 5
_LAST_LINES, _LOG_BYTES = 12, 2_000_000
#: The line with which a crash begins. Python and Rust give the message on a later line.
_CRASH = re.compile(
    r"""^(?:
        Traceback\ \(most\ recent\ call\ last\):\n(?:[ ].*\n)*+.*
      | thread\ '.*'.*\ panicked\ at\ .*(?:\n.*)?
      | (?:panic|fatal\ error|FATAL\ ERROR|Fatal\ Python\ error):\ .*       # Go, Node.js, Python
      | Exception\ in\ thread\ ".* | Unhandled\ exception\..*               # Java, .NET
      | (?:\[.{0,40}\]\ )?(?:PHP\ )?Fatal\ error:.*                         # PHP
      | \S+:\d+:in\ .*\([\w:]+\)$ | \*\*\ \(.*                              # Ruby, Elixir
      | \S.*(?=\n\s+at\ .*:\d+)                                             # above a stack's frames
    )""",
    re.MULTILINE | re.VERBOSE,
)


class Child(ABC):
    pid: int
    #: Its exit status once it has been reaped; negative for a signal.
    status: int | None = None

    @abstractmethod
    def _reap(self, block: bool) -> int | None: ...

    def wait(self, seconds: float | None = None) -> int | None:
        """Its status, or None if it still runs after so many seconds."""
        deadline = time.monotonic() + (seconds or 0)
        while self.status is None:
            self.status = self._reap(block=seconds is None)
            if self.status is not None or time.monotonic() >= deadline:
                break
            time.sleep(0.002)
        return self.status

    def ending(self, seconds: float = 0) -> str | None:
        """The same as `wait`, in words."""
        return None if (status := self.wait(seconds)) is None else ending_of(status)

    def stop(self, grace: float = 0) -> int | None:
        """Give it so many seconds to end. Then kill it, and the process group if it leads one."""
        # The id of a process that was reaped earlier may be another's by now.
        if self.status is None:
            try:
                self.wait(grace)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
                if self.status is None:
                    with suppress(ProcessLookupError):
                        os.kill(self.pid, signal.SIGKILL)
                    self.wait()
                _await_group(self.pid)
        return self.status

    def kill_group(self) -> None:
        """For a process that leads a group, and that another thread waits for and will reap."""
        if self.status is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            _await_group(self.pid)


def _await_group(group: int) -> None:
    """A killed process keeps its locks and ports until it has ended, which takes a moment.

    These are not our children, so they cannot be reaped. Only Linux's /proc tells when they end.
    """
    deadline = time.monotonic() + _SECONDS_TO_DIE
    with suppress(OSError):
        os.killpg(group, 0)
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                while os.getpgid(int(process.name)) == group and not _has_ended(process):
                    if time.monotonic() > deadline:
                        return
                    time.sleep(0.001)


def _has_ended(process: Path) -> bool:
    """Its first thread shows as a zombie even while the others still have its files open."""
    state = (process / "stat").read_bytes().rpartition(b")")[2].split()[:1]
    return state in ([b"Z"], [b"X"]) and len([*(process / "task").iterdir()]) <= 1


class Fork(Child):
    """A copy of this process that does `work`, and exits with what that returns."""

    def __init__(self, work: Callable[[], int | None]) -> None:
        # Keeps the collector from touching, and so copying, the pages that both share.
        gc.freeze()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os._exit(work() or 0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(os.EX_SOFTWARE)

    def _reap(self, block: bool) -> int | None:
        pid, status = os.waitpid(self.pid, 0 if block else os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None


class Program(Child):
    """A command that is expected to end when its input closes.

    `options` are those of Popen. A variable in `env` may be `variables.UNSET`.
    """

    def __init__(self, command: Sequence[Any], own_group: bool = True, **options: Any) -> None:
        if options.get("env") is not None:
            options["env"] = without_unset(options["env"])
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, start_new_session=own_group, **options
        )
        self.pid = self._process.pid
        self.input = cast(IO[bytes], self._process.stdin)
        #: Only with `stdout=subprocess.PIPE`.
        self.output = cast(IO[bytes], self._process.stdout)

    def stop(self, grace: float = 0, last_input: bytes = b"") -> int | None:
        """`last_input` can tell it to end even while a fork of this process holds the pipe open."""
        with suppress(OSError, ValueError), self.input:
            self.input.write(last_input)
        return super().stop(grace)

    def _reap(self, block: bool) -> int | None:
        return self._process.wait() if block else self._process.poll()


def free_port() -> int:
    """A port of the loopback interface, for a child to listen on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def read_bytes(path: str, size: int = 8192, offset: int = 0) -> bytes:
    """A part of a file, as of one in /proc, in a fraction of the time that `open` would take."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def ending_of(status: int) -> str:
    if status < 0:
        return f"crashed ({signal.Signals(-status).name})"
    return f"exited with status {status}"


def end_of_file(log: IO[bytes]) -> str:
    """As `end_of_log`, of a file that the process may still be writing."""
    size = os.fstat(log.fileno()).st_size
    end = os.pread(log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0))
    return end_of_log(end.decode(errors="replace")) or "\nIts log is empty."


def end_of_log(log: str) -> str:
    """For the end of an error message. Empty if the process wrote nothing."""
    log = log.strip()
    start = len(log.rsplit("\n", _LAST_LINES)[0]) if log.count("\n") >= _LAST_LINES else 0
    crashes = list(_CRASH.finditer(log))
    # A panic is followed by the stack of every thread, which may take thousands of lines.
    is_cut_off = crashes and crashes[-1].start() < start
    above = hide(crashes[-1][0][:LONGEST_SECRET]).splitlines() if is_cut_off else []
    first = [line[:300] for line in dict.fromkeys([*above[:1], *above[-1:]])]
    last = [line[-300:] for line in hide(log[-2 * LONGEST_SECRET :]).splitlines()[-_LAST_LINES:]]
    parts = (("Further up in its log", first), ("The end of its log", last))
    return "".join(f"\n{title}:\n  " + "\n  ".join(lines) for title, lines in parts if lines)
