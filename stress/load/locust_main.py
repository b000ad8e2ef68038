"""The process in which Locust runs. It forks the workers, and then is their master or waits."""

from __future__ import annotations

import gc
import logging
import os
import resource
import secrets
import signal
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

# Locust patches the process, which must come before any driver is imported.
import locust.env
from locust.exception import RPCError
from zmq import ZMQError

# isort: split
import gevent  # type: ignore[import-untyped]
from gevent import monkey

from ...models.errors import UsageError
from ...targets.channel import Channel
from ...targets.processes import Fork
from .master import Master, Peer
from .protocol import VERSION, Hello, Layout, Plan, Refusal
from .user_group import StoreUser
from .worker import Worker


class LoadUser(StoreUser):
    """Locust starts only users that are not abstract."""


def _end_with_parent() -> None:
    """Standard input closes when the command ends, however it does. A store may block gevent's
    loop, so a real thread waits for that."""

    def wait() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    monkey.get_original("_thread", "start_new_thread")(wait, ())


def _work(layout: Layout, channel: Channel, port_pipe: int, token: str) -> int:
    """A worker process, from the fork to its exit status."""

    def on_error(exception: BaseException, **_: Any) -> None:
        traceback.print_exception(exception)
        os._exit(os.EX_SOFTWARE)

    channel.close()
    _end_with_parent()
    host = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}.get(layout.host, layout.host)
    port = int.from_bytes(os.read(port_pipe, 2))
    environment = locust.env.Environment(user_classes=[LoadUser])
    environment.events.user_error.add_listener(on_error)  # type: ignore[no-untyped-call]
    try:
        runner = environment.create_worker_runner(host, port)
    except ConnectionError:
        print(f"No master answered at {host}:{port}. Check --master-host.", file=sys.stderr)
        return 2
    with Worker(environment, layout, lambda n: runner.spawn_users({"LoadUser": n})) as worker:
        worker.report(Hello(VERSION, layout.subject, f"{token} {os.getpid()}"))
        while runner.greenlet and worker.refusal is None:
            runner.greenlet.join(0.5)
    if worker.refusal is not None:
        print(worker.refusal, file=sys.stderr)
    return 0 if worker.refusal is None else 2


class _MasterProcess:
    """It admits the workers, and runs each step that the command sends."""

    def __init__(self, layout: Layout, channel: Channel, token: str, forks: list[Fork]) -> None:
        self._layout, self._channel, self._token = layout, channel, token
        self._forks = {str(fork.pid): fork for fork in forks}
        self._peers: list[Peer] = []
        try:
            self.runner = locust.env.Environment().create_master_runner(layout.host, layout.port)
        except (SystemExit, RPCError, ZMQError):
            raise UsageError(
                f"The master cannot listen on {layout.host}:{layout.port}. Choose an address of "
                "this machine with --master-bind-host, and a free --master-bind-port."
            ) from None
        self._master = Master(self.runner, self._admit)

    def serve(self) -> None:
        gevent.spawn(self._await_workers)
        while (message := self._channel.receive())[0] not in ("gone", "quit"):
            if message[0] == "step":
                running = gevent.spawn(self._run, *message[1:])
                running.link_exception(lambda _: os._exit(os.EX_SOFTWARE))
            else:
                self._master.cut()
        self.runner.quit()

    def _await_workers(self) -> None:
        layout, start = self._layout, time.monotonic()
        self._channel.send("listening", self.runner.server.port)
        while len(self._peers) < layout.processes + layout.expected:
            gevent.sleep(0.01)
            for ending in filter(None, map(Fork.ending, self._forks.values())):
                return self._channel.send("fatal", f"A worker {ending} while starting.")
            if time.monotonic() - start > layout.patience:
                return self._channel.send(
                    "fatal",
                    f"Only {len(self._peers)} of {layout.processes + layout.expected} workers "
                    f"came within {layout.patience:g} s. Start each with `deadheat load TARGET "
                    "--worker --master-host HOST`, or raise --expect-workers-max-wait.",
                )
        self._channel.send("gathered")

    def _run(self, plan: Plan, folder: Path, *times: float) -> None:
        step = self._master.begin(plan, self._layout.workload_of(plan), self._peers, folder)
        running = gevent.spawn(step.run, *times)
        while not running.dead:
            self._channel.send("progress", step.phase, step.recording.records)
            running.join(0.05)
        self._channel.send("recorded", running.get())

    def _admit(self, node: str, hello: Hello) -> None:
        token, _, pid = hello.token.partition(" ")
        layout, order = self._layout, self._master.order
        if secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            self._peers.append(Peer(node, True, True, self._forks[pid].ending))
        elif sum(not peer.trusted for peer in self._peers) >= layout.expected:
            order(node, Refusal("The master expects no more workers."))
        elif hello.version != VERSION:
            order(node, Refusal("The master runs another version of deadheat."))
        elif hello.subject != layout.subject:
            order(node, Refusal(f"The master tests {layout.subject}. Name the same."))
        else:
            self._peers.append(Peer(node, False, False))


def _main(channel: Channel) -> None:
    _end_with_parent()
    logging.getLogger("locust").setLevel(logging.ERROR)
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))
    layout: Layout = channel.receive()[0]
    token = secrets.token_hex(16)
    # A pause of the collector would count as latency.
    gc.set_threshold(20_000)
    # A ZeroMQ socket does not survive a fork, so the workers come first and are sent the port.
    reader, writer = os.pipe()
    forks = [Fork(partial(_work, layout, channel, reader, token)) for _ in range(layout.processes)]
    if layout.joining:
        os.write(writer, layout.port.to_bytes(2) * len(forks))
        channel.send("ended", {fork.wait() for fork in forks} == {0})
    else:
        master = _MasterProcess(layout, channel, token, forks)
        os.write(writer, master.runner.server.port.to_bytes(2) * len(forks))
        master.serve()


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    _channel = Channel.at(int(sys.argv[1]))
    try:
        _main(_channel)
    except UsageError as error:
        _channel.send("fatal", str(error))
    os._exit(0)
