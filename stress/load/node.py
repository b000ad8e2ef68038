"""The process in which Locust runs. It forks the workers, and then is their master or waits."""

from __future__ import annotations

import gc
import logging
import os
import resource
import secrets
import signal
import socket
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
from .director import Director, Step, Worker
from .protocol import VERSION, Hello, Plan, Refusal
from .station import Station
from .swarm import Layout
from .users import USERS

_TICK_SECONDS = 0.1


def _end_with_parent() -> None:
    """Standard input closes when the command ends, however it does. A store may block gevent's
    loop, so a real thread waits for that."""

    def wait() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    monkey.get_original("_thread", "start_new_thread")(wait, ())


def _work(layout: Layout, host: str, port: int, token: str) -> int:
    def spawn(plan: Plan) -> None:
        runner.spawn_users({USERS[plan.workload].__name__: plan.users})

    def on_error(exception: BaseException, **_: Any) -> None:
        traceback.print_exception(exception)
        os._exit(70)

    environment = locust.env.Environment(user_classes=list(USERS.values()))
    environment.events.user_error.add_listener(on_error)  # type: ignore[no-untyped-call]
    try:
        runner = environment.create_worker_runner(host, port)
    except ConnectionError:
        print(f"No master answered at {host}:{port}. Check --master-host.", file=sys.stderr)
        return 2
    with Station(environment, layout.target, layout.server, spawn=spawn) as station:
        station.report(Hello(VERSION, _identity(layout), f"{token} {os.getpid()}"))
        while runner.greenlet and station.refusal is None:
            runner.greenlet.join(_TICK_SECONDS * 5)
    if station.refusal is not None:
        print(station.refusal, file=sys.stderr)
    return 0 if station.refusal is None else 2


def _identity(layout: Layout) -> str:
    """Each host may know a service by another address."""
    return "a service" if layout.target.kind == "http" else layout.target.name


def _fork_worker(layout: Layout, channel: Channel, token: str) -> tuple[int, int]:
    """Its id, and the pipe on which it waits for the master's port."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(reader)
        return pid, writer
    status = 70
    try:
        channel.close()
        _end_with_parent()
        host = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "::": "::1"}.get(layout.host, layout.host)
        status = _work(layout, host, int(os.read(reader, 16)), token)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


class _Master:
    def __init__(self, layout: Layout, channel: Channel, token: str) -> None:
        self._layout, self._channel, self._token = layout, channel, token
        self._workers: list[Worker] = []
        self._endings: dict[int, str] = {}
        self._step: Step | None = None
        try:
            self.runner = locust.env.Environment().create_master_runner(layout.host, layout.port)
        except (SystemExit, RPCError, ZMQError):
            raise UsageError(
                f"The master cannot listen on {layout.host}:{layout.port}. Choose an address of "
                "this machine with --master-bind-host, and a free --master-bind-port."
            ) from None
        self._director = Director(self.runner, self._greet)

    def gather(self, children: list[int]) -> None:
        layout, start = self._layout, time.monotonic()
        self._channel.send("listening", self.runner.server.port)
        while len(self._workers) < layout.processes + layout.expected:
            gevent.sleep(0.01)
            if ended := next(filter(None, map(self._ending, children)), None):
                raise UsageError(f"A worker {ended} while starting.")
            if time.monotonic() - start > layout.patience:
                raise UsageError(
                    f"Only {len(self._workers)} of {layout.processes + layout.expected} workers "
                    f"came within {layout.patience:g} s. Start each with `deadheat load TARGET "
                    "--worker --master-host HOST`, or raise --expect-workers-max-wait."
                )
        self._channel.send("gathered")

    def serve(self) -> None:
        while (message := self._channel.receive())[0] not in ("gone", "quit"):
            if message[0] == "step":
                gevent.spawn(self._run, *message[1:]).link_exception(lambda _: os._exit(70))
            elif self._step is not None:
                self._step.cut()

    def _run(self, plan: Plan, folder: Path, warmup: float, duration: float) -> None:
        step = self._step = self._director.step(plan, self._workers, folder)
        step.begin()
        running = gevent.spawn(step.run, warmup, duration)
        while not running.dead:
            self._channel.send("progress", step.phase, step.recording.records)
            running.join(_TICK_SECONDS / 2)
        self._channel.send("recorded", running.get())

    def _greet(self, node: str, hello: Hello) -> None:
        token, _, pid = hello.token.partition(" ")
        ours = _identity(self._layout)
        others = sum(not worker.trusted for worker in self._workers)
        if secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            self._workers.append(Worker(node, True, True, partial(self._ending, int(pid))))
        elif others >= self._layout.expected:
            self._director.order(node, Refusal("The master expects no more workers."))
        elif hello.version != VERSION:
            self._director.order(node, Refusal("The master runs another version of deadheat."))
        elif hello.target != ours:
            self._director.order(node, Refusal(f"The master tests {ours}. Name that target."))
        else:
            self._workers.append(Worker(node, False, False))

    def _ending(self, pid: int) -> str | None:
        if pid not in self._endings and (found := os.waitpid(pid, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(found[1])
            how = f"exited with status {status}"
            self._endings[pid] = how if status >= 0 else f"died ({signal.Signals(-status).name})"
        return self._endings.get(pid)


def _main(channel: Channel) -> None:
    _end_with_parent()
    logging.getLogger("locust").setLevel(logging.ERROR)
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536) if most > 0 else 10240, most))
    layout: Layout = channel.receive()[0]
    token = secrets.token_hex(16)
    # The collector need never walk what the imports made, and a pause would count as latency.
    gc.freeze()
    gc.set_threshold(20_000)
    children = dict(_fork_worker(layout, channel, token) for _ in range(layout.processes))
    master = None if layout.joining else _Master(layout, channel, token)
    for pipe in children.values():
        os.write(pipe, b"%d" % (master.runner.server.port if master else layout.port))
    if master is None:
        statuses = [os.waitpid(pid, 0)[1] for pid in children]
        return channel.send("ended", not any(statuses))
    try:
        gathering = gevent.spawn(_reporting, channel, master.gather, list(children))
        master.serve()
        gathering.kill()
    finally:
        master.runner.quit()


def _reporting(channel: Channel, work: Any, *args: Any) -> None:
    try:
        work(*args)
    except UsageError as error:
        channel.send("fatal", str(error))


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    _channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    _reporting(_channel, _main, _channel)
    os._exit(0)
