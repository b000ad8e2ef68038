"""Whether two instances of an application could see each other, going by their system calls.

Each instance has a scratch database of its own, and the guard keeps it from connecting anywhere
else. That leaves what `allow` names, the files that it writes and the addresses that it listens on.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ....targets.guard.addresses import Address, destination_in
from ....targets.guard.allow import Allow
from ....targets.guard.files import remove_leftovers
from ....targets.guard.guard import Guard
from ....targets.guard.journal import Limits
from ....targets.seccomp import Listener, Rule, SystemCall
from ....targets.workspace import workspace

_RULES = (
    Rule("mkdir"),
    Rule("mkdirat"),
    *(
        Rule(name, argument, flag, mask=flag)
        for name, argument in (("open", 1), ("openat", 2))
        for flag in (os.O_WRONLY, os.O_RDWR, os.O_CREAT)
    ),
)
#: The mode that `mkdtemp` gives a folder.
_PRIVATE = 0o700
_LONGEST_ADDRESS = 128


class Isolation:
    """Of one instance. Unless it `watches`, the instance's system calls are not slowed down."""

    def __init__(self, watches: bool) -> None:
        self._watches = watches
        #: The first thing it did that another instance could notice. It completes "It …".
        self._shared: str | None = None
        #: The ports that it has listened on, and those that it was given in `$PORT`.
        self._bound_ports: set[int] = set()
        self.given_ports: set[int] = set()
        #: A temporary file that a call makes may be a lock with a fixed name, or be moved into a
        #: shared folder. So only those that are made between calls count as the instance's own.
        self.is_in_a_call = False
        self._own_files: set[Path] = set()
        roots = ("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir())
        self._temporary_roots = {Path(each).resolve() for each in roots}

    def why_shared(self) -> str | None:
        ports = sorted(self._bound_ports - self.given_ports)
        return self._shared or (f"listens on port {ports[0]} besides $PORT" if ports else None)

    @contextmanager
    def guarding(self, allow: Allow) -> Iterator[Guard]:
        """A guard that also shows us the calls that it lets through."""
        with workspace() as folder:
            limits = Limits(allow, str(folder / "guard"))
            guard = Guard(limits, _RULES, self._see) if self._watches else Guard(limits)
            with closing(guard):
                try:
                    yield guard
                finally:
                    remove_leftovers(guard.journal.events())

    def _see(self, listener: Listener, call: SystemCall) -> None:
        try:
            if call.name == "bind":
                self._see_bind(call)
            elif call.name.startswith(("open", "mkdir")) and self._shared is None:
                self._see_write(call)
        except (OSError, ValueError):
            if listener.is_waiting(call):
                self._shared = self._shared or f"made a call of {call.name} that could not be read"
        finally:
            listener.answer(call)

    def _see_bind(self, call: SystemCall) -> None:
        size = min(call.arguments[2] & 0xFFFFFFFF, _LONGEST_ADDRESS)
        address = destination_in(call.read(1, size), call.resolve)
        if isinstance(address, Address):
            # With port 0, the kernel picks a free one.
            self._bound_ports = self._bound_ports | ({address.port} - {0})
        elif address and not self._is_own(Path(address)):
            self._shared = self._shared or f"listens on {address}"

    def _see_write(self, call: SystemCall) -> None:
        name, flags = call.path(), call.arguments[1 + call.name.endswith("at")]
        if name.startswith(("/dev/", "/proc/self/")) and not name.startswith("/dev/shm"):
            return
        path, is_folder = Path(os.path.realpath(name)), call.name.startswith("mkdir")
        # Making a folder that exists does nothing, and opening one makes a file with no name.
        # Python's bytecode is the same for every instance, and is replaced in one step.
        if path.is_dir() or "__pycache__" in path.parts or self._is_own(path):
            return
        is_unique = flags & 0o777 == _PRIVATE if is_folder else flags & os.O_EXCL
        is_temporary = is_unique and path.parent in self._temporary_roots and not path.exists()
        if is_temporary and not self.is_in_a_call:
            self._own_files.add(path)
        else:
            self._shared = f"writes to {path}"

    def _is_own(self, path: Path) -> bool:
        return not self._own_files.isdisjoint((path, *path.parents))
