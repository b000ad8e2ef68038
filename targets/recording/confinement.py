"""Keeping an instance from all that the test, which goes on beside it, or anyone else could notice.

A request is made hundreds of times. This goes by Python's audit events, so it does not see what a
library does from C.
"""

from __future__ import annotations

import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ..guard.addresses import host_of, merge_localhost
from ..guard.allow import Allow

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
#: By event, which of its arguments are paths that it changes.
_CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.link", "os.symlink"), (1,)),
    "os.rename": (0, 1),
}
_WRITES = os.O_WRONLY | os.O_RDWR
_REMEDY = "Mock that in the test, or if it is safe to do many times over, pass --deadheat-allow {}."


class Confinement:
    def __init__(self, allow: Allow, folder: Path, database_port: int | None) -> None:
        """From now on this process may write only within `folder`."""
        self._allow, self._folder, self._port = allow, folder.resolve(), database_port
        #: The first thing that was refused, as a sentence.
        self.refused = ""
        sys.dont_write_bytecode, tempfile.tempdir = True, str(folder)
        if not allow.everything:
            sys.addaudithook(self._on_event)

    def refuse(self, why: str) -> NoReturn:
        self.refused = self.refused or why
        raise PermissionError(why)

    def _on_event(self, event: str, args: Sequence[Any]) -> None:
        if event == "open":
            if args[2] & _WRITES:
                self._on_change(args[0])
        elif event in _CHANGES:
            for path in (args[index] for index in _CHANGES[event]):
                # Making a folder that exists does nothing, and nor does removing a missing file.
                is_idle = {"os.mkdir": True, "os.remove": False}.get(event) is os.path.lexists(path)
                if not is_idle:
                    self._on_change(path)
        elif event in ("socket.connect", "socket.sendto"):
            self._on_connect(args[1])
        elif event in _STARTS_A_PROGRAM:
            self.refuse("It starts a program. " + _REMEDY.format("'*'"))

    def _on_change(self, name: Any) -> None:
        if isinstance(name, int):
            return
        path = Path(os.path.realpath(os.fsdecode(name)))
        is_ours = path.is_relative_to(self._folder) or str(path) == os.devnull
        if not (is_ours or self._allow.has_path(str(path))):
            self.refuse(f"It changes a file in {path.parent}. " + _REMEDY.format("FOLDER"))

    def _on_connect(self, address: Any) -> None:
        if not isinstance(address, tuple):
            if not self._allow.has_path(path := os.path.realpath(os.fsdecode(address))):
                self.refuse(f"It connects to {path}. " + _REMEDY.format(path))
            return
        host, port = address[:2]
        allowed = [*self._allow.hosts, *[("127.0.0.1", self._port)] * bool(self._port)]
        named = (name for name, its_port in allowed if its_port in (None, port))
        if not any(_addresses(name) & _addresses(host) for name in named):
            self.refuse(f"It connects to {host}:{port}. " + _REMEDY.format(f"{host}:{port}"))


def _addresses(host: str) -> set[object]:
    with suppress(OSError, ValueError):
        return {merge_localhost(host_of(str(it[4][0]))) for it in socket.getaddrinfo(host, None)}
    return set()
