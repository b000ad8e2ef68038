"""Holding a program's system calls from outside it, with seccomp's user notification.

The filter passes on only the calls that match its rules. The kernel stops the calling thread until
we answer, and fails the call if we are gone, so nothing stays held. A process can have only one
listener, so all who want to see its calls must share one list of rules.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from .processes import read_bytes

T = TypeVar("T")

_MACHINES = ("x86_64", "aarch64")
#: How Linux numbers each of those processors, and its system calls on each.
_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "bind": (49, 200),
    "chdir": (80, 49),
    "chmod": (90, None),
    "clock_nanosleep": (230, 115),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmodat": (268, 53),
    "fcntl": (72, 25),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "io_uring_setup": (425, 425),
    "link": (86, None),
    "linkat": (265, 37),
    "listen": (50, 201),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "nanosleep": (35, 101),
    "newfstatat": (262, 79),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pwrite": (18, 68),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
}

_SET_NO_NEW_PRIVILEGES, _SET_FILTER = 38, 1
_NEW_LISTENER, _IGNORE_SIGNALS_WHILE_HELD = 1 << 3, 1 << 5
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
#: Offsets in `seccomp_data`, which a filter reads.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_NOTIFICATION, _ANSWER = struct.Struct("=QI4xi4x8x6Q"), struct.Struct("=QqiI")
_NEW_DESCRIPTOR = struct.Struct("=QIIII")
_MEMORY_RANGE, _NO_NOTIFICATION = struct.Struct("PN"), bytes(_NOTIFICATION.size)
_LONGEST_PATH, _WORKING_DIRECTORY = 4096, -100


class Rule(NamedTuple):
    """A system call that is passed on to the listener, or with `error` made to fail."""

    name: str
    #: If given, only where the low 32 bits of this argument, under `mask`, equal `value`.
    argument: int | None = None
    value: int = 0
    mask: int = 0xFFFFFFFF
    #: If given, only where this argument is not a null pointer.
    pointer: int | None = None
    error: int = 0

    def matches(self, name: str, arguments: Sequence[int]) -> bool:
        """As the filter decides it."""
        return (
            name == self.name
            and (self.argument is None or arguments[self.argument] & self.mask == self.value)
            and (self.pointer is None or arguments[self.pointer] != 0)
        )


class MemoryReader:
    """Reads another process's memory with one system call. It serves one thread at a time."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_LONGEST_PATH)
        self._ours = _MEMORY_RANGE.pack(ctypes.addressof(self._buffer), len(self._buffer))
        self._bytes, self._copy = memoryview(self._buffer), _libc().process_vm_readv

    def read(self, thread: int, address: int, size: int) -> bytes:
        if self._copy(thread, self._ours, 1, _MEMORY_RANGE.pack(address, size), 1, 0) == size:
            return self._bytes[:size].tobytes()
        # This is slower, but it works in more containers, and its error says what is wrong.
        return read_bytes(f"/proc/{thread}/mem", size, address)


class SystemCall(NamedTuple):
    id: int
    thread: int
    name: str
    arguments: list[int]
    memory: MemoryReader

    def read(self, argument: int, size: int) -> bytes:
        """What one of its arguments points to."""
        return self.memory.read(self.thread, self.arguments[argument], size)

    def read_at(self, address: int, size: int) -> bytes:
        return self.memory.read(self.thread, address, size)

    def descriptor(self) -> str:
        """The link in /proc for the descriptor that is its first argument."""
        return f"/proc/{self.thread}/fd/{self.arguments[0] & 0xFFFFFFFF}"

    def file(self) -> str:
        """The path of that descriptor."""
        # pathlib would take longer than the call.
        return os.readlink(self.descriptor())  # noqa: PTH115

    def open_files(self) -> Iterator[str]:
        """The paths of all that its process has open."""
        for descriptor in Path(self.descriptor()).parent.iterdir():
            with suppress(OSError):
                yield str(descriptor.readlink())

    def fdinfo(self) -> str:
        """The file in /proc that tells of the flags and the locks of its descriptor."""
        return self.descriptor().replace("/fd/", "/fdinfo/")

    def status_flags(self) -> int:
        """Those of its descriptor, such as O_NONBLOCK."""
        return int(read_bytes(self.fdinfo()).partition(b"flags:")[2].split()[0], 8)

    def path(self) -> str:
        """A path by which we reach the file that a call such as `open` or `openat` names."""
        at = self.name.endswith("at")
        return self.path_in(int(at), at)

    def path_in(self, argument: int, in_folder: bool) -> str:
        """With `in_folder`, the argument before it is the folder that a relative path starts from.

        Empty if the call has an empty path, and so is about a file that is already open.
        """
        name = os.fsdecode(self.read(argument, _LONGEST_PATH).partition(b"\0")[0])
        if not name or name.startswith("/"):
            return name
        folder = ctypes.c_int(self.arguments[argument - 1]).value
        start = f"fd/{folder}" if in_folder and folder != _WORKING_DIRECTORY else "cwd"
        return f"{Path(f'/proc/{self.thread}/{start}').readlink()}/{name}"

    def resolve(self, name: str) -> Path:
        """The real path of a name, as seen from the caller's working directory."""
        return Path(os.path.realpath(Path(f"/proc/{self.thread}/cwd", name)))


class Listener:
    """Our end of the filter. It is readable when a call is waiting."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._poll = descriptor, select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._names = {_number(name): name for name in _NUMBERS}
        self._memory = MemoryReader()
        #: Set once every process under the filter has ended.
        self.ended = False

    def fileno(self) -> int:
        return self._descriptor

    def receive(self, events: int = 0) -> SystemCall | None:
        """None if the caller was interrupted meanwhile, or has ended. If `poll` has just been
        asked about this listener, `events` is its answer."""
        events = events or sum(mask for _, mask in self._poll.poll(0))
        self.ended = bool(events & select.POLLHUP)
        if not events & select.POLLIN:
            return None
        try:
            data = fcntl.ioctl(self._descriptor, _RECEIVE, _NO_NOTIFICATION)
        except (FileNotFoundError, InterruptedError):
            return None
        identity, thread, number, *arguments = _NOTIFICATION.unpack(data)
        return SystemCall(identity, thread, self._names[number], arguments, self._memory)

    def answer(self, call: SystemCall, run: bool = True) -> None:
        """Let the call run, or else return 0 from it at once."""
        self._send(_ANSWER.pack(call.id, 0, 0, _CONTINUE * run))

    def fail(self, call: SystemCall, error: int) -> None:
        self._send(_ANSWER.pack(call.id, 0, -error, 0))

    def is_waiting(self, call: SystemCall) -> bool:
        """False if the caller has been killed since."""
        try:
            fcntl.ioctl(self._descriptor, _IS_VALID, struct.pack("=Q", call.id))
        except FileNotFoundError:
            return False
        return True

    def replace_descriptor(self, call: SystemCall, ours: int) -> None:
        """Put a copy of `ours` in place of the call's first argument. It takes Linux 5.9."""
        theirs = call.arguments[0] & 0xFFFFFFFF
        order = _NEW_DESCRIPTOR.pack(call.id, _AT_THIS_NUMBER, ours, theirs, os.O_CLOEXEC)
        fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, order)

    def close(self) -> None:
        os.close(self._descriptor)

    def _send(self, answer: bytes) -> None:
        try:
            fcntl.ioctl(self._descriptor, _SEND, answer)
        except InterruptedError:
            self._send(answer)
        except FileNotFoundError:
            # The caller has been killed.
            pass


def start_filtered(
    start: Callable[[], T],
    rules: Sequence[Rule],
    on_listener: Callable[[Listener], None] | None = None,
) -> tuple[T, Listener]:
    """Call `start`, so that the process it starts is under the filter, with all its descendants.

    A filter belongs to a thread and to whatever that thread starts. So a thread installs it, starts
    the process and ends, and the rest of this process stays as it was. Nobody answers until then,
    so `start` itself must make no call that matches a rule, unless `on_listener` takes the
    listener over.
    """

    def in_thread() -> tuple[T, Listener]:
        listener = Listener(_install(_filter(tuple(rules))))
        if on_listener is not None:
            on_listener(listener)
            return start(), listener
        try:
            return start(), listener
        except BaseException:
            listener.close()
            raise

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_thread).result()


@cache
def why_unavailable(least_linux: tuple[int, int] = (5, 5)) -> str | None:
    """It tries a filter and reading memory, on a shell that waits for a line."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return "that takes Linux on x86-64 or arm64. Run the check there, as in CI or a container."
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < least_linux:
        least = ".".join(map(str, least_linux))
        return f"that takes Linux {least} or newer, and this is {platform.release()}."
    try:
        shell, listener = start_filtered(
            lambda: subprocess.Popen("/bin/sh", stdin=subprocess.PIPE), ()
        )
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


def _number(name: str) -> int | None:
    """None if this processor has no such call."""
    return _NUMBERS[name][_MACHINES.index(platform.machine())]


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _install(code: bytes) -> int:
    libc = _libc()
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    # An ordinary user may install a filter only after giving up setuid programs.
    libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # The second flag came with Linux 5.19.
    for flags in (_NEW_LISTENER | _IGNORE_SIGNALS_WHILE_HELD, _NEW_LISTENER):
        descriptor: int = libc.syscall(_number("seccomp"), _SET_FILTER, flags, program)
        if descriptor >= 0:
            return descriptor
        if ctypes.get_errno() != errno.EINVAL:
            break
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def _filter(rules: tuple[Rule, ...]) -> bytes:
    """A BPF program. A jump counts the instructions to skip if its test holds, and if not."""
    architecture = _ARCHITECTURES[_MACHINES.index(platform.machine())]
    allow = (_RETURN, 0, 0, _ALLOW)
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), allow]
    for rule in rules:
        if (number := _number(rule.name)) is None:
            continue
        body = [(_RETURN, 0, 0, _FAIL | rule.error if rule.error else _NOTIFY)]
        if rule.pointer is not None:
            low = _ARGUMENTS + 8 * rule.pointer
            body[:0] = [
                *((_LOAD, 0, 0, low), (_IF_EQUAL, 0, 2, 0)),
                *((_LOAD, 0, 0, low + 4), (_IF_EQUAL, 1, 0, 0)),
            ]
        if rule.argument is not None:
            body[:0] = [
                (_LOAD, 0, 0, _ARGUMENTS + 8 * rule.argument),
                (_AND, 0, 0, rule.mask),
                (_IF_EQUAL, 0, len(body), rule.value),
            ]
        code += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("=HBBI", *each) for each in [*code, allow])
