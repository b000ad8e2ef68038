"""Actors that are threads of the caller's process, so that nothing has to be pickled."""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...targets.actor import Actor
from ...targets.channel import Channel
from ...targets.database import Database
from ...targets.host import Host
from ...targets.stepping.scheduler import Scheduler
from ...targets.stores.store import Answer
from .verdicts import Inconclusive

_NAME = "race "


class ActorThread:
    """A thread with an event loop of its own. To its `Host` it is a store with one operation."""

    def __init__(self, name: str, database: Database) -> None:
        self.assign(lambda: None)
        self.loop: asyncio.AbstractEventLoop | None = None
        self._busy = False
        ours, theirs = zip(Channel.pair(), Channel.pair(), strict=True)
        self.actor = Actor(name, ours[0], ours[1], None)
        host = Host(theirs[0], theirs[1])
        host.store = self
        self.holder = host.holder = database.holder(database.url, theirs[0], name)
        self.url = self.holder.url
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._serve, host, theirs),
            name=_NAME + name,
            # A function that never ends must not keep the process alive.
            daemon=True,
        )
        self._thread.start()

    def assign(self, job: Callable[[], Any]) -> None:
        """The actor's next operation runs `job`. `result` is then what it returned or raised."""
        self.result: Any = None
        self._job, self.raised = job, False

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
                self.loop = self.loop or asyncio.new_event_loop()
                asyncio.set_event_loop(self.loop)
                result = self.loop.run_until_complete(result)
            self.result = result
        except BaseException as error:
            # BaseException, since `pytest.fail` raises one that is no Exception.
            _clear_frames(error)
            self.result, self.raised = error, True
        self._busy = False
        return None, None

    def close(self) -> None:
        if (loop := self.loop) is not None and not loop.is_closed():
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                # Bounded, since a task may ignore being cancelled.
                loop.run_until_complete(asyncio.wait(tasks, timeout=1))
            loop.close()

    def stop(self) -> None:
        """After its actor has ended. A thread cannot be killed, but it can be asked to unwind."""
        if self._busy and self._thread.ident is not None:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(SystemExit)
            )
            if self.loop is not None:
                with suppress(RuntimeError):
                    self.loop.call_soon_threadsafe(lambda: None)
        self._thread.join(0.2 if self._busy else 2)
        self.holder.close()


class SharedThreads:
    """Notices a function that cannot go on because another's statement is held on its thread.

    Without the scheduler, that thread would be free between any two statements, and the functions
    would interleave. While a statement is held on it, they can only run one after the other.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._at_rest: dict[threading.Thread, tuple[object, int]] = {}
        self._occupied: str | None = None
        scheduler.on_client_wait = self._find_occupied

    def begin(self) -> None:
        self._at_rest = _thread_positions()

    def _find_occupied(self) -> None:
        scheduler = self._scheduler
        waiting = any(actor.waits_in_client and not actor.listens for actor in scheduler.actors)
        if waiting and any(map(scheduler.held, scheduler.actors)):
            for thread, position in _thread_positions().items():
                if self._at_rest.get(thread, position) != position:
                    self._occupied = thread.name

    def refuse(self) -> None:
        if self._occupied is not None:
            raise Inconclusive(
                f"One function could not go on while another's statement was held on the thread "
                f"{self._occupied}, so they cannot be interleaved. Let each send its SQL from its "
                "own thread."
            )


def _thread_positions() -> dict[threading.Thread, tuple[object, int]]:
    """Where each thread is in its code, apart from the caller's and the functions' own."""
    frames = sys._current_frames()
    return {
        thread: (frame.f_code, frame.f_lasti)
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and not thread.name.startswith(_NAME)
        if (frame := frames.get(thread.ident or 0)) is not None
    }


def _clear_frames(error: BaseException | None) -> None:
    """An error that is kept would keep its function's connection open, and its locks with it."""
    for _ in range(20):
        if error is not None:
            traceback.clear_frames(error.__traceback__)
            error = error.__cause__ or error.__context__
