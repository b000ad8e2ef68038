"""Starting and ending actors' processes.

One small process forks them all, so each starts in milliseconds with the drivers already imported.
It is their parent: it alone kills them, so never by a stale id, and it keeps the end of their
output. An actor ends when its lifeline closes, which also happens if the harness is killed.
"""

from __future__ import annotations

import importlib
import os
import pickle
import random
import selectors
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from .channel import Channel
from .host import serve_process
from .processes import PYTHON_MODULE, Fork, Program

#: Imported once for all actors, if the target uses them. The user's own modules never are: they may
#: open connections or draw ids on import, and forked actors would share those.
_SAFE_TO_SHARE = (
    *("aiosqlite", "asyncio", "asyncpg", "httpx", "openai", "psycopg", "psycopg2", "psycopg_pool"),
    *("pydantic", "sqlalchemy", "sqlite3", "deadheat.reference", "deadheat.targets"),
)
_LOG_BYTES = 2000
_SECONDS_TO_END = 60


def shareable(modules: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{name}." for name in _SAFE_TO_SHARE)
    return [name for name in modules if f"{name}.".startswith(prefixes)]


class Launcher:
    """The harness's handle on that process. Forks of the harness may use it too."""

    def __enter__(self) -> Self:
        self._orders, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        with theirs:
            command = [*PYTHON_MODULE, __name__, str(theirs.fileno())]
            self._process = Program(command, stdout=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        return self

    def __exit__(self, *_: object) -> None:
        self._orders.close()
        self._process.stop(_SECONDS_TO_END, last_input=b"\n")

    def preload(self, modules: Sequence[str]) -> None:
        for start in range(0, len(modules), 20):
            self._orders.send(pickle.dumps(modules[start : start + 20]))

    def launch(self, barrier: int | None = None) -> tuple[Channel, Channel, Channel]:
        """The new actor's channel, its side channel, and its lifeline."""
        ours, theirs = zip(*(Channel.pair() for _ in range(3)), strict=True)
        for end in theirs:
            # Under gevent every socket is non-blocking, which an actor does not expect.
            os.set_blocking(end.fileno(), True)
        descriptors = [end.fileno() for end in theirs] + ([] if barrier is None else [barrier])
        socket.send_fds(self._orders, [pickle.dumps([])], descriptors)
        for end in theirs:
            end.close()
        return ours[0], ours[1], ours[2]


class _ActorProcess(Fork):
    def __init__(self, descriptors: list[int], inherited: list[int]) -> None:
        channel, side, lifeline, *barrier = descriptors
        self.output, writer = os.pipe()
        self.log = b""

        def serve() -> None:
            os.setsid()
            for descriptor in (*inherited, lifeline, self.output):
                os.close(descriptor)
            os.open(os.devnull, os.O_RDONLY)
            os.set_inheritable(0, True)
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            for descriptor in (channel, side, *barrier):
                os.set_inheritable(descriptor, False)
            serve_process(Channel.at(channel), Channel.at(side), barrier[0] if barrier else None)

        super().__init__(serve)
        for descriptor in (channel, side, writer, *barrier):
            os.close(descriptor)
        os.set_blocking(self.output, False)
        self.lifeline = Channel.at(lifeline)

    def read_output(self) -> bool:
        try:
            data = os.read(self.output, 1 << 16)
        except BlockingIOError:
            return False
        self.log = (self.log + data)[-_LOG_BYTES:]
        return bool(data)

    def end(self) -> None:
        status = self.stop()
        for _ in range(32):
            if not self.read_output():
                break
        with suppress(OSError):
            self.lifeline.send(status, self.log.decode(errors="replace"))
        self.lifeline.close()
        os.close(self.output)


def _serve(orders: socket.socket) -> None:
    children: set[_ActorProcess] = set()
    selector = selectors.PollSelector()
    selector.register(orders, selectors.EVENT_READ)
    selector.register(0, selectors.EVENT_READ)
    while True:
        # One event at a time, since handling one may close another's descriptor, and at random,
        # so that an actor that floods its output cannot starve the rest.
        key, _ = random.choice(selector.select())
        child: _ActorProcess | None = key.data
        if key.fd == 0:
            break
        if child is None:
            order, descriptors, _, _ = socket.recv_fds(orders, 1 << 16, 4)
            for module in pickle.loads(order):
                with suppress(Exception):
                    importlib.import_module(module)
            if descriptors:
                child = _ActorProcess(
                    descriptors, [each.fd for each in selector.get_map().values()]
                )
                children.add(child)
                selector.register(child.lifeline, selectors.EVENT_READ, child)
                selector.register(child.output, selectors.EVENT_READ, child)
        elif key.fd != child.output:
            selector.unregister(child.lifeline)
            with suppress(KeyError):
                selector.unregister(child.output)
            children.remove(child)
            child.end()
        elif not child.read_output():
            selector.unregister(child.output)
    for child in children:
        child.end()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
