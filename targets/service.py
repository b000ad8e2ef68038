"""A web service that deadheat starts, on a port of the loopback interface."""

from __future__ import annotations

import http.client
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any

from .guard.file_use import FileUse
from .guard.guard import Guard
from .preload.log import preloading
from .processes import Program, free_port

HOST = "127.0.0.1"
#: Runs a command, and kills all that it has started as soon as our end of its input closes, which
#: also happens if the harness is killed.
_WITH_WATCHER = (
    'exec 3<&0 </dev/null; { read -r _ <&3; kill -9 0; } >&- 2>&- & exec sh -c "$1" 3<&-'
)
_RETRY_SECONDS = 0.02
_SLOW_START = 10


def shell_command(
    command: str,
    variables: Mapping[str, str],
    guard: Guard,
    name: str,
    use: FileUse | None = None,
    **options: Any,
) -> Program:
    """`name` and `use` are for the guard. `options` are those of Popen."""
    # Python would hold back what it prints, and the end of the log would lack the last lines.
    environment = preloading({"PYTHONUNBUFFERED": "1", **os.environ, **variables}, name)
    if use is not None:
        # This makes Popen use fork. After vfork, some versions of Python keep the interpreter's
        # lock until the child's exec, which the guard's thread could then never let through.
        options["group"] = os.getegid()
    start = partial(Program, ["sh", "-c", _WITH_WATCHER, "sh", command], env=environment, **options)
    return guard.start(start, variables, name, use)


class Service:
    def __init__(
        self,
        command: str,
        variables: Mapping[str, str],
        guard: Guard,
        name: str,
        log: IO[bytes] | None = None,
        folder: os.PathLike[str] | None = None,
        port: int = 0,
    ) -> None:
        """`name` is for the guard's journal. With no `log`, it writes to our own output."""
        self.port = port or free_port()
        variables = {**variables, "PORT": str(self.port)}
        self.name, self._guard = name, guard
        self.process = shell_command(
            command, variables, guard, self.name, cwd=folder, stdout=log, stderr=log
        )

    def why_not_up(self, seconds: float, on_delay: Callable[[], None] | None = None) -> str | None:
        """Wait until it answers a request. If it does not, this completes "The service …"."""
        start = time.monotonic()
        deadline = start + seconds
        while (left := deadline - time.monotonic()) > 0:
            if ending := self.process.ending():
                return f"{ending} before it answered. Its command must stay in the foreground."
            # A port may be open long before any worker is ready, so only an answer counts.
            with (
                closing(http.client.HTTPConnection(HOST, self.port, min(left, 3600))) as connection,
                suppress(OSError, http.client.HTTPException),
            ):
                connection.request("OPTIONS", "/")
                connection.getresponse().read()
                self._guard.journal.add("up", self.name, str(os.getpid()))
                return None
            if on_delay is not None and time.monotonic() - start > _SLOW_START:
                on_delay()
                on_delay = None
            time.sleep(_RETRY_SECONDS)
        return (
            f"did not answer HTTP on {HOST}:{self.port} within {seconds:g} s. It must listen on "
            "the port in $PORT. If it is just slow, raise start_timeout in the race file."
        )

    def stop(self) -> None:
        self.process.stop()
