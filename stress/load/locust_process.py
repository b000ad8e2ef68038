"""The command's handle on the process in which Locust runs; `locust_main.py` is its inside."""

from __future__ import annotations

import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...models.errors import UsageError
from ...targets import cores
from ...targets.channel import Channel
from ...targets.processes import PYTHON_MODULE, Program, end_of_log
from ...targets.stores.store import TargetDied
from .protocol import Layout, Plan
from .recording import Recording

_LOG_BYTES = 3000
_QUIT_SECONDS = 2
_END_SECONDS = 10
_MOST_DEFAULT_WORKERS = 8


class LocustProcess:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._log = layout, b""
        self._channel, theirs = Channel.pair()
        with theirs.socket:
            self._process = Program(
                [*PYTHON_MODULE, f"{__package__}.locust_main", str(theirs.fileno())],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        self._send(layout)

    def close(self) -> None:
        """End it, and the workers that it forked."""
        if self._process.status is not None:
            return
        try:
            if self._layout.expected:
                # Workers elsewhere are not ours to kill, so the master must tell them.
                self._send("quit")
                while self._channel.ready(_QUIT_SECONDS) and self._channel.receive()[0] != "gone":
                    pass
        finally:
            self._process.stop()
            # The log ends when the last process that inherited it has.
            self._reader.join(_END_SECONDS)
            self._channel.close()

    def await_workers(self, listening: Callable[[int], None]) -> None:
        """`listening` is first told the master's port."""
        listening(self._receive()[1])
        self._receive()

    def serve(self) -> None:
        """For workers whose master is elsewhere: wait until it dismisses them."""
        if not self._receive()[1]:
            self.close()
            raise UsageError(f"A worker ended early.{self.log()}")

    def run(
        self, watch: Callable[[str, int], bool], plan: Plan, folder: Path, *times: float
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
        return end_of_log(self._log.decode(errors="replace"))

    def _send(self, *message: Any) -> None:
        # If the master has gone, the next receive says so.
        with suppress(OSError):
            self._channel.send(*message)

    def _receive(self) -> tuple[Any, ...]:
        message = self._channel.receive()
        if message[0] == "fatal":
            raise UsageError(message[1])
        if message[0] == "gone":
            self.close()
            raise TargetDied(f"Locust's master process died.{self.log()}")
        return message

    def _read_log(self) -> None:
        with self._process.output as output:
            while data := output.read(1 << 16):
                self._log = (self._log + data)[-_LOG_BYTES:]


def default_workers(claimers: int) -> int:
    """Half of the cores are left to the store and its database. A worker gets two claimers."""
    return max(min(len(cores.usable()) // 2, claimers // 2, _MOST_DEFAULT_WORKERS), 1)
