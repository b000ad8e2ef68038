"""Starting and ending actors' processes.

One small process forks them all, so each starts in milliseconds with the drivers already imported.
It is their parent: it alone kills them, so never by a stale id, and it keeps the end of their
output. An actor ends when its lifeline closes, which also happens if the harness is killed.
"""

from __future__ import annotations

import gc
import os
import pickle
import random
import select
import selectors
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from .channel import Channel
from .host import serve_process
from .processes import PYTHON_MODULE, Fork, Program
from .scratch_database import StatementHolder
from .shared_import import import_all, import_target

_LOG_BYTES = 2000
_SECONDS_TO_END = 60
#: One of our own, since in the fork of a test the module's functions may be mocks.
_CHANCE = random.Random()

#: The whole life of an actor's process. It gets its channel, its side channel and any barrier.
ServeActor = Callable[[Channel, Channel, int | None], None]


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
            self._orders.send(pickle.dumps(partial(import_all, modules[start : start + 20])))

    def preload_target(
        self, location: str, holders: Sequence[type[StatementHolder]], seconds: float
    ) -> bool:
        """If this is false, the launcher is of no further use."""
        self._orders.send(pickle.dumps(partial(_import_target, location, holders)))
        answered = select.select([self._orders], [], [], seconds)[0]
        if not answered or not pickle.loads(self._orders.recv(64)):
            self._process.stop()
        return self._process.status is None

    def launch(self, barrier: int | None = None) -> tuple[Channel, Channel, Channel]:
        return launch(self._orders, barrier)


def launch(orders: socket.socket, barrier: int | None = None) -> tuple[Channel, Channel, Channel]:
    """The new actor's channel, its side channel, and its lifeline."""
    ours, theirs = zip(*(Channel.pair() for _ in range(3)), strict=True)
    for end in theirs:
        # Under gevent every socket is non-blocking, which an actor does not expect.
        os.set_blocking(end.fileno(), True)
    descriptors = [end.fileno() for end in theirs] + ([] if barrier is None else [barrier])
    socket.send_fds(orders, [pickle.dumps(None)], descriptors)
    for end in theirs:
        end.close()
    return ours[0], ours[1], ours[2]


class _ActorProcess(Fork):
    def __init__(self, descriptors: list[int], inherited: list[int], act: ServeActor) -> None:
        channel, side, lifeline, *barrier = descriptors
        self.output, writer = os.pipe()
        self.log = b""

        def serve() -> None:
            os.setsid()
            gc.enable()
            for descriptor in (*inherited, lifeline, self.output):
                os.close(descriptor)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.set_inheritable(0, True)
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            for descriptor in (channel, side, *barrier):
                os.set_inheritable(descriptor, False)
            act(Channel.at(channel), Channel.at(side), barrier[0] if barrier else None)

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


def _import_target(location: str, holders: Sequence[type[StatementHolder]]) -> bool:
    # What the import prints belongs in no actor's log, nor on the user's terminal.
    os.dup2(1, 2)
    for holder in holders:
        holder.prepare_for_imports()
    return import_target(location)


def serve_orders(orders: socket.socket, act: ServeActor, lifeline: int | None = None) -> None:
    """Until the other end of `orders` is closed, or `lifeline` becomes readable."""
    children: set[_ActorProcess] = set()
    selector = selectors.PollSelector()
    selector.register(orders, selectors.EVENT_READ)
    if lifeline is not None:
        selector.register(lifeline, selectors.EVENT_READ)
    while True:
        # One event at a time, since handling one may close another's descriptor, and at random,
        # so that an actor that floods its output cannot starve the rest.
        key, _ = _CHANCE.choice(selector.select())
        child: _ActorProcess | None = key.data
        if key.fd == lifeline:
            break
        if child is None:
            order, descriptors, _, _ = socket.recv_fds(orders, 1 << 16, 4)
            if not order:
                break
            if (task := pickle.loads(order)) and (answer := task()) is not None:
                orders.send(pickle.dumps(answer))
            if descriptors:
                child = _ActorProcess(
                    descriptors, [it.fd for it in selector.get_map().values()], act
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
    # It does little but import, which leaves nothing to collect.
    gc.disable()
    serve_orders(socket.socket(fileno=int(sys.argv[1])), serve_process, lifeline=0)
    os._exit(0)
