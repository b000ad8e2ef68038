"""Actors that are threads of the caller's process, so that nothing has to be pickled."""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import inspect
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ....targets.actor import Actor
from ....targets.channel import Channel
from ....targets.host import Host
from ....targets.scratch_database import Database
from ....targets.stores.store import Answer
from ..functions.loops import EventLoops

THREAD_PREFIX = "race "


class ActorThread:
    """To its `Host`, it is a store with one operation."""

    def __init__(self, name: str, database: Database, loops: EventLoops | None = None) -> None:
        self.assign(lambda: None)
        self._name, self._loops = name, loops or EventLoops()
        self._busy = False
        self._resumed = threading.Semaphore(0)
        ours, theirs = zip(Channel.pair(), Channel.pair(), strict=True)
        self.actor = Actor(name, ours[0], ours[1], None)
        self._channel = theirs[0]
        host = Host(theirs[0], theirs[1])
        host.store = self
        self.holder = host.holder = database.holder(database.url, theirs[0], name)
        self.url = self.holder.url
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._serve, host, theirs),
            name=THREAD_PREFIX + name,
            # A function that never ends must not keep the process alive.
            daemon=True,
        )
        self._thread.start()

    def assign(self, job: Callable[[], Any]) -> None:
        """The actor's next operation runs `job`. `result` is then what it returned or raised."""
        self.result: Any = None
        self._job, self.raised = job, False

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def pause(self) -> None:
        """On its own thread: wait until the scheduler gives it a step."""
        self._channel.send("paused")
        self._resumed.acquire()

    def resume(self) -> None:
        self._resumed.release()

    def _serve(self, host: Host, channels: tuple[Channel, ...]) -> None:
        try:
            with suppress(OSError, SystemExit):
                channels[0].send("ok", None)
                host.serve()
        finally:
            self.close()
            for channel in channels:
                channel.close()

    def describe(self) -> dict[str, Any]:
        return {"ops": ["run"]}

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        self._busy = True
        try:
            result = self._job()
            if inspect.isawaitable(result):
                result = self._loops.run(self._name, result)
            self.result = result
        except BaseException as error:
            # BaseException, since `pytest.fail` raises one that is no Exception.
            _clear_frames(error)
            self.result, self.raised = error, True
        self._busy = False
        return None, None

    @property
    def tasks(self) -> list[asyncio.Task[Any]]:
        """For its `Host`, which tells from them where the function is."""
        return self._loops.tasks(self._name)

    def close(self) -> None:
        self._loops.close_own(self._name)

    def stop(self) -> None:
        """After its actor has ended. A thread cannot be killed, but it can be asked to unwind."""
        if self._busy and self._thread.ident is not None:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(SystemExit)
            )
            self.resume()
            with suppress(RuntimeError):
                self._loops.wake(self._name)
        self._thread.join(0.2 if self._busy else 2)
        self.holder.close()


def _clear_frames(error: BaseException | None) -> None:
    """An error that is kept would keep its function's connection open, and its locks with it."""
    for _ in range(20):
        if error is not None:
            traceback.clear_frames(error.__traceback__)
            error = error.__cause__ or error.__context__
