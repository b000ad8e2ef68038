"""Locust's master and workers, as the command sees them: a group of child processes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...models.errors import UsageError
from ...targets.channel import Channel
from ...targets.secrets import hide
from ...targets.stores.store import TargetDied
from ...targets.target import Target
from .protocol import Plan
from .recording import Recording

_LOG_BYTES = 3000
_QUIT_SECONDS = 2
_END_SECONDS = 10


@dataclass(frozen=True)
class Layout:
    target: Target
    #: Workers to start here, and those to wait for, for `patience` seconds.
    processes: int = 1
    expected: int = 0
    patience: float = 120.0
    #: Where the master listens; port 0 is any free one.
    host: str = "127.0.0.1"
    port: int = 0
    #: The master is elsewhere, and `server` is how these workers reach PostgreSQL.
    joining: bool = False
    server: str | None = None


class Swarm:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._log = b""

    def __enter__(self) -> Self:
        self._channel, theirs = Channel.pair()
        with theirs.socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.node", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self._channel.send(self.layout)
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        if self._process.returncode is not None:
            return
        try:
            if self.layout.expected:
                # Workers elsewhere are not ours to kill, so the master must tell them.
                with suppress(OSError):
                    self._channel.send("quit")
                    while self._channel.ready(_QUIT_SECONDS) and self._channel.receive() != (
                        "gone",
                    ):
                        pass
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            # The log ends when the last process that inherited it has.
            self._reader.join(_END_SECONDS)
            assert self._process.stdin is not None
            self._process.stdin.close()
            self._channel.close()

    def gather(self, listening: Callable[[int], None]) -> None:
        """Wait until all workers have come."""
        listening(self._receive()[1])
        self._receive()

    def serve(self) -> None:
        """For workers whose master is elsewhere: wait until it dismisses them."""
        if not self._receive()[1]:
            self.end()
            raise UsageError(f"A worker ended early.{self.log()}")

    def run(
        self,
        plan: Plan,
        folder: Path,
        times: tuple[float, float],
        watch: Callable[[str, int], bool],
    ) -> Recording:
        """`times` are the warm-up and the duration. `watch` gets the phase and the number of
        records twenty times a second, and ends the step early by returning False."""
        self._send("step", plan, folder, *times)
        while (message := self._receive())[0] == "progress":
            # Progress that has queued up behind a slow `watch` is stale.
            if not self._channel.ready(0) and not watch(*message[1:]):
                self._send("cut")
        recording: Recording = message[1]
        return recording

    def log(self) -> str:
        lines = hide(self._log.decode(errors="replace")).strip().splitlines()[-12:]
        return "".join(["\nThe end of the log:" * bool(lines), *(f"\n  {x[-300:]}" for x in lines)])

    def _send(self, *message: Any) -> None:
        # If the master has gone, the next receive says so.
        with suppress(OSError):
            self._channel.send(*message)

    def _receive(self) -> tuple[Any, ...]:
        message = self._channel.receive()
        if message[0] == "fatal":
            raise UsageError(message[1])
        if message[0] == "gone":
            self.end()
            raise TargetDied(f"Locust's master process died.{self.log()}")
        return message

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            while data := os.read(output.fileno(), 1 << 16):
                self._log = (self._log + data)[-_LOG_BYTES:]
