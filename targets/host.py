"""The inside of an actor: it holds one store, and makes the calls that it is sent."""

from __future__ import annotations

import faulthandler
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ..models.errors import UsageError
from ..models.scenario import FromLastResult
from ..models.user_code import load_class, summary
from .channel import Channel
from .cores import keep_on
from .scratch_database import Database, Pace, StatementHolder
from .source_lines import SourceLines
from .stores.kinds import open_store
from .stores.python import declarations
from .stores.store import Borrowed, Caller, ConcurrentStore, Store, TargetDied
from .target import Target
from .variables import apply_to_this_process

_MOST_LOOPS = 30


class Host:
    """A message `(name, *arguments)` on `channel` calls the method `_name`.

    `side` is answered by a second thread, so that a store which hangs can be asked where it is.
    """

    def __init__(
        self,
        channel: Channel,
        side: Channel,
        barrier: int | None = None,
        source_lines: Callable[[], SourceLines] = SourceLines,
    ) -> None:
        self._new_source_lines = source_lines
        self.store: Store
        self.holder = StatementHolder("", channel)
        self._channel, self._side, self._barrier = channel, side, barrier
        self._source_lines: SourceLines
        self._last_result: Any = None
        self._for_threads: Caller | None = None

    def serve(self) -> None:
        self._source_lines = self._new_source_lines()
        threading.Thread(target=self._answer_where, daemon=True).start()
        while (message := self._next_message())[0] not in ("gone", "close"):
            try:
                getattr(self, f"_{message[0]}")(*message[1:])
            except UsageError as error:
                self._channel.send("died" if isinstance(error, TargetDied) else "fatal", str(error))
        # The store may send SQL as it closes, which must not be reported as outside any call.
        self.holder.begin_call("free")
        if hasattr(self, "store"):
            self.store.close()

    def _next_message(self) -> tuple[Any, ...]:
        self.holder.await_message()
        return self._channel.receive()

    def _keep_on(self, core: int) -> None:
        keep_on(core)

    def _inspect(self, target: Target) -> None:
        self._channel.send("ok", (declarations(load_class(target.location)), list(sys.modules)))

    def _open(self, target: Target, database: Database, stepped: bool) -> None:
        apply_to_this_process(database.environment)
        if stepped:
            holder = database.program_holder if target.kind == "exec" else database.holder
            self.holder = holder(database.url, self._channel)
        self.store = open_store(target, database, self.holder)
        self.holder.watch_open_connections()
        self._channel.send("ok", os.getpid())

    def _add_thread(self) -> None:
        """Serve one more actor with the same store. Its descriptors follow on the channel."""
        _, (channel, side, *barrier), _, _ = socket.recv_fds(self._channel.socket, 1, 3)
        assert isinstance(self.store, ConcurrentStore)
        self._for_threads = self._for_threads or self.store.for_threads()
        host = Host(Channel.at(channel), Channel.at(side), barrier[0] if barrier else None)
        host.store = Borrowed(self._for_threads)
        threading.Thread(target=host._serve_as_thread, daemon=True).start()

    def _serve_as_thread(self) -> None:
        try:
            with suppress(OSError):
                self._channel.send("ok", os.getpid())
                self.serve()
        finally:
            self._channel.close()

    def _describe(self) -> None:
        self._channel.send("ok", (self.store.describe(), list(sys.modules)))

    def _call(self, op: str, args: dict[str, Any], pace: Pace = "free") -> None:
        self.holder.begin_call(pace)
        if pace == "traced":
            self._source_lines.begin_call()
        start = time.monotonic_ns()
        last, result, error = self._last_result, None, None
        fields = {name: each.field for name, each in args.items() if type(each) is FromLastResult}
        if not fields or isinstance(last, dict):
            result, error = self.store.call(op, args | {n: last.get(f) for n, f in fields.items()})
        self._last_result = result
        self.holder.end_call()
        if pace == "traced":
            self._source_lines.end_call()
        self._channel.send("done", result, error, start, time.monotonic_ns())

    def _calls(self, calls: list[tuple[str, dict[str, Any]]]) -> None:
        for op, args in calls:
            self._call(op, args)

    def _race(self, calls: list[tuple[str, dict[str, Any]]], loop: bool, delay: int) -> None:
        """Wait at the barrier, then make the calls; with `loop`, until told to stop."""
        assert self._barrier is not None
        self._channel.send("ok", None)
        release = int.from_bytes(os.read(self._barrier, 8)) + delay
        # Waking takes each process a different time, so all spin up to one agreed moment.
        while time.monotonic_ns() < release:
            os.sched_yield()
        for _ in range(_MOST_LOOPS if loop else 1):
            self._calls(calls)
            if self._channel.ready(0):
                break
        self._channel.send("idle")

    def _stop(self) -> None:
        """Nothing is left to do: `_race` ends its loop as soon as any message arrives."""

    def _answer_where(self) -> None:
        with suppress(OSError):
            while self._side.receive()[0] != "gone":
                self._side.send(self._source_lines.where(self._tasks()))

    def _tasks(self) -> Iterable[Any]:
        store = getattr(self, "store", None)
        if (loop := getattr(store, "loop", None)) is not None and loop.is_running():
            import asyncio

            return asyncio.all_tasks(loop)
        return getattr(store, "tasks", ())


def serve_process(channel: Channel, side: Channel, barrier: int | None) -> None:
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    try:
        Host(channel, side, barrier).serve()
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        sys.stderr.flush()
        os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
    except BaseException as error:
        print(summary(error), file=sys.stderr, flush=True)
        os._exit(1)
