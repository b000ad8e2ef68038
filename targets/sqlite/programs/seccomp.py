"""Holding a program's system calls from outside it, with seccomp's user notification.

The filter passes on only what can matter to SQLite's locking. The kernel stops the calling thread
until we answer, and fails the call if we are gone, so nothing stays held.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")


class _Numbers(NamedTuple):
    """How one processor's Linux numbers itself and its system calls."""

    architecture: int
    seccomp: int
    fcntl: int
    pwrite: int
    nanosleep: int
    clock_nanosleep: int


_MACHINES = {
    "x86_64": _Numbers(0xC000003E, 317, 72, 18, 35, 230),
    "aarch64": _Numbers(0xC00000B7, 277, 25, 68, 101, 115),
}
#: F_SETLK and F_SETLKW, and the same for open file descriptions.
_LOCK_COMMANDS = (6, 7, 37, 38)
#: SQLite writes each frame's header to the write-ahead log by itself.
FRAME_HEADER_BYTES = 24

_SET_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_NEW_LISTENER, _IGNORE_SIGNALS_WHILE_HELD = 1 << 3, 1 << 5
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_NOTIFICATION, _ANSWER = struct.Struct("=QI4xi4x8x6Q"), struct.Struct("=QqiI")


class SystemCall(NamedTuple):
    id: int
    thread: int
    kind: Literal["lock", "write", "sleep"]
    arguments: list[int]

    def read(self, argument: int, size: int) -> bytes:
        """What one of its arguments points to."""
        return _read(f"/proc/{self.thread}/mem", size, self.arguments[argument])

    def file(self) -> str:
        """The path of the descriptor that is its first argument."""
        # pathlib would take longer than the call.
        return os.readlink(f"/proc/{self.thread}/fd/{self.arguments[0]}")  # noqa: PTH115

    def locks(self) -> list[list[str]]:
        """The locks that its process now has through that descriptor, as /proc/locks has them."""
        text = _read(f"/proc/{self.thread}/fdinfo/{self.arguments[0]}", 8192, 0).decode()
        return [line.split() for line in text.splitlines() if line.startswith("lock:")]


class Listener:
    """Our end of the filter. It is readable when a call is waiting."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._poll = descriptor, select.poll()
        self._poll.register(descriptor, select.POLLIN)
        numbers = _MACHINES[platform.machine()]
        self._kinds: dict[int, Literal["lock", "write"]] = {
            numbers.fcntl: "lock",
            numbers.pwrite: "write",
        }
        #: Set once every process under the filter has ended.
        self.ended = False

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> SystemCall | None:
        """None if the caller was interrupted meanwhile, or has ended."""
        events = sum(mask for _, mask in self._poll.poll(0))
        self.ended = bool(events & select.POLLHUP)
        with suppress(FileNotFoundError):
            if events & select.POLLIN:
                data = fcntl.ioctl(self._descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
                identity, thread, number, *arguments = _NOTIFICATION.unpack(data)
                return SystemCall(identity, thread, self._kinds.get(number, "sleep"), arguments)
        return None

    def answer(self, call: SystemCall, run: bool = True) -> None:
        """Let the call run, or else return 0 from it at once."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, _ANSWER.pack(call.id, 0, 0, _CONTINUE * run))

    def close(self) -> None:
        os.close(self._descriptor)


def start_filtered(start: Callable[[], T]) -> tuple[T, Listener]:
    """Call `start`, so that the process it starts is under the filter, with all its descendants.

    A filter belongs to a thread and to whatever that thread starts. So a thread installs it, starts
    the process and ends, and the rest of this process stays as it was.
    """

    def in_thread() -> tuple[T, Listener]:
        listener = Listener(_install())
        return start(), listener

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_thread).result()


@cache
def why_unavailable() -> str | None:
    """It tries all that stepping needs, on a shell that waits for a line."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return "that takes Linux on x86-64 or arm64. Run the check there, as in CI or a container."
    if [int(part) for part in platform.release().replace("-", ".").split(".")[:2]] < [5, 5]:
        return f"that takes Linux 5.5 or newer, and this is {platform.release()}."
    try:
        shell, listener = start_filtered(lambda: subprocess.Popen("/bin/sh", stdin=subprocess.PIPE))
    except OSError as error:
        return (
            f"this system refuses a seccomp filter with a listener ({error.strerror}). Allow the "
            "seccomp call in the container's profile, as Docker's default does, or run the check "
            "outside the sandbox."
        )
    with shell:
        listener.close()
        try:
            Path(f"/proc/{shell.pid}/mem").open("rb").close()
        except OSError as error:
            return (
                f"this system does not let a parent read its child's memory ({error.strerror}). "
                "Set kernel.yama.ptrace_scope to 1, or give the container CAP_SYS_PTRACE."
            )
    return None


def _install() -> int:
    numbers, libc = _MACHINES[platform.machine()], ctypes.CDLL(None, use_errno=True)
    code = _filter(numbers)
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    # An ordinary user may install a filter only after giving up setuid programs.
    libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # The second flag came with Linux 5.19.
    for flags in (_NEW_LISTENER | _IGNORE_SIGNALS_WHILE_HELD, _NEW_LISTENER):
        descriptor: int = libc.syscall(numbers.seccomp, _SET_FILTER, flags, program)
        if descriptor >= 0:
            return descriptor
        if ctypes.get_errno() != errno.EINVAL:
            break
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _filter(numbers: _Numbers) -> bytes:
    """A BPF program. Each rule lists words of `seccomp_data`, by offset, that must all be equal."""
    number, architecture, second_argument, third_argument = 0, 4, 24, 32
    rules = [
        *({number: numbers.fcntl, second_argument: each} for each in _LOCK_COMMANDS),
        {number: numbers.pwrite, third_argument: FRAME_HEADER_BYTES},
        {number: numbers.nanosleep},
        # With no flags: a busy handler sleeps for a length of time, not until a moment.
        {number: numbers.clock_nanosleep, second_argument: 0},
    ]
    code = []
    for rule in rules:
        tests = [*rule.items(), (architecture, numbers.architecture)]
        for index, (offset, value) in enumerate(tests):
            to_next_rule = 2 * (len(tests) - index) - 1
            code += [(_LOAD, 0, 0, offset), (_IF_EQUAL, 0, to_next_rule, value)]
        code.append((_RETURN, 0, 0, _NOTIFY))
    return b"".join(struct.pack("=HBBI", *each) for each in [*code, (_RETURN, 0, 0, _ALLOW)])


def _read(path: str, size: int, offset: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)
