"""Whether two instances of an application could see each other, going by their system calls.

Each instance has a scratch database of its own, and the guard keeps it from connecting anywhere
else. That leaves what `allow` names, the files that it writes and the addresses that it listens on.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ....targets.guard.addresses import Address
from ....targets.guard.allow import Allow
from ....targets.guard.connections import destinations_of
from ....targets.guard.files import PRIVATE_MODE, temporary_roots
from ....targets.guard.guard import Guard, OnPermitted, guarding
from ....targets.seccomp import Listener, Rule, SystemCall

_RULES = (
    Rule("mkdir"),
    Rule("mkdirat"),
    *(
        Rule(name, argument, flag, mask=flag)
        for name, argument in (("open", 1), ("openat", 2))
        for flag in (os.O_WRONLY, os.O_RDWR, os.O_CREAT)
    ),
)


class NotIsolated(Exception):
    """The instances may have seen each other, so nothing counts that was raced side by side."""


class Isolation:
    """Of one worker's application. Unless it `watches`, its system calls are not slowed down."""

    def __init__(self, watches: bool) -> None:
        self._watches = watches
        #: The first thing it did that another instance could notice. It follows "the application".
        self._shared: str | None = None
        #: The ports that it has listened on, and those that it was given in `$PORT`.
        self._bound_ports: set[int] = set()
        self.given_ports: set[int] = set()
        #: A temporary file that a call makes may be a lock with a fixed name, or be moved into a
        #: shared folder. So only those that are made between calls count as the instance's own.
        self.is_in_a_call = False
        #: By their names in the guard's journal, the commands that are no part of the application.
        self.other_commands: set[str] = set()
        self._own_files: set[Path] = set()
        self._temporary_roots = temporary_roots()

    def why_shared(self) -> str | None:
        ports = sorted(self._bound_ports - self.given_ports)
        why = self._shared or (f"listens on port {ports[0]} besides $PORT" if ports else None)
        return why and f"the application {why}"

    def ignore(self, path: Path) -> None:
        """A file or a folder that deadheat has the application write to."""
        self._own_files.add(path)

    def guarding(
        self, allow: Allow, rules: Sequence[Rule], on_permitted: OnPermitted
    ) -> AbstractContextManager[Guard]:
        """A guard that also shows us the calls that it lets through. Those that match `rules` go on
        to `on_permitted`."""

        def pass_on(listener: Listener, call: SystemCall, command: str) -> bool:
            if self._watches and command not in self.other_commands:
                self._see(listener, call)
            is_wanted = any(rule.matches(call.name, call.arguments) for rule in rules)
            return is_wanted and on_permitted(listener, call, command)

        return guarding(allow, (*rules, *_RULES) if self._watches else rules, pass_on)

    def _see(self, listener: Listener, call: SystemCall) -> None:
        try:
            if call.name == "bind":
                self._see_bind(call)
            elif call.name.startswith(("open", "mkdir")) and self._shared is None:
                self._see_write(call)
        except (OSError, ValueError):
            if listener.is_waiting(call):
                self._shared = self._shared or f"made a call of {call.name} that could not be read"

    def _see_bind(self, call: SystemCall) -> None:
        for address in destinations_of(call):
            if isinstance(address, Address):
                # With port 0, the kernel picks a free one.
                self._bound_ports = self._bound_ports | ({address.port} - {0})
            elif not self._is_own(Path(address)):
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
        is_unique = flags & 0o777 == PRIVATE_MODE if is_folder else flags & os.O_EXCL
        is_temporary = is_unique and path.parent in self._temporary_roots and not path.exists()
        if is_temporary and not self.is_in_a_call:
            self._own_files.add(path)
        else:
            self._shared = f"writes to {path}"

    def _is_own(self, path: Path) -> bool:
        return not self._own_files.isdisjoint((path, *path.parents))
