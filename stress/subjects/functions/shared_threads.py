"""Functions that send their SQL from one thread, which they take turns to use.

Without the scheduler, that thread would be free between any two jobs, and the functions would
interleave. A statement that is held on it keeps the others out. So once such an executor is known,
a function is paused before it submits a job, which leaves the thread free.
"""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from ....targets.stepping.scheduler import Scheduler
from ..calls.threads import THREAD_PREFIX, ActorThread
from .loops import EventLoops


class SharedThreads(ExitStack):
    def __init__(
        self, scheduler: Scheduler, threads: Mapping[str, ActorThread], loops: EventLoops
    ) -> None:
        super().__init__()
        self._scheduler, self._threads, self._loops = scheduler, threads, loops
        self._at_rest: dict[threading.Thread, tuple[object, int]] = {}
        #: The name of a thread that kept one function waiting, and that no pause can keep free.
        self.occupied: str | None = None
        self._blocked_loop = False
        #: Each executor that has kept a function waiting, with the name of its thread.
        self._executors: dict[ThreadPoolExecutor, str] = {}
        self._paused_before: set[ThreadPoolExecutor] = set()
        scheduler.on_client_wait = self._find_occupied
        scheduler.on_resume = lambda actor: threads[actor.name].resume()

    def begin(self) -> None:
        self._at_rest = _thread_positions()

    def any_is_working(self) -> bool:
        """Whether a thread other than the functions' own has started or moved since `begin`."""
        return not _thread_positions().items() <= self._at_rest.items()

    def make_way(self) -> bool:
        """Between runs: whether functions that kept each other waiting need not from now on."""
        new, blocked = self._executors.keys() - self._paused_before, self._blocked_loop
        for executor in new:
            vars(executor)["submit"] = partial(self._submit, executor, executor.submit)
            self.callback(vars(executor).pop, "submit")
        self._paused_before |= new
        if blocked:
            self._loops.keep_apart([actor.name for actor in self._scheduler.actors])
        self._blocked_loop = False
        return bool(new) or blocked

    def _submit(
        self, executor: ThreadPoolExecutor, submit: Callable[..., Any], /, *job: Any, **options: Any
    ) -> Any:
        if own := [thread for thread in self._threads.values() if thread.is_current]:
            own[0].pause()
        elif any(actor.stepping for actor in self._scheduler.actors):
            self.occupied = self._executors[executor]
        return submit(*job, **options)

    def _find_occupied(self) -> None:
        scheduler = self._scheduler
        waiting = any(actor.waits_in_client and not actor.listens for actor in scheduler.actors)
        if not waiting or not any(map(scheduler.held, scheduler.actors)):
            return
        self._blocked_loop = self._blocked_loop or self._loops.is_blocked()
        if queued := _executors_with_a_queue():
            # One that a function has made for itself keeps nobody else waiting.
            self._executors |= {e: t.name for e, t in queued.items() if t in self._at_rest}
        elif not scheduler.shares_connections:
            # With a shared pool this would mislead: it has threads, and callers wait for it.
            for thread, position in _thread_positions().items():
                if self._at_rest.get(thread, position) != position:
                    self.occupied = thread.name


def _executors_with_a_queue() -> dict[ThreadPoolExecutor, threading.Thread]:
    """Those that have jobs waiting for a thread, each with one of its threads."""
    frames, found = sys._current_frames(), {}
    for thread in threading.enumerate():
        for frame, _ in traceback.walk_stack(top) if (top := frames.get(thread.ident or 0)) else ():
            if frame.f_globals.get("__name__") == "concurrent.futures.thread":
                names = frame.f_locals
                executor = names.get("executor_reference", lambda: None)()
                if executor is not None and not names["work_queue"].empty():
                    found[executor] = thread
    return found


def _thread_positions() -> dict[threading.Thread, tuple[object, int]]:
    """Where each thread is in its code, apart from the caller's and the functions' own."""
    frames = sys._current_frames()
    return {
        thread: (frame.f_code, frame.f_lasti)
        for thread in threading.enumerate()
        if thread is not threading.current_thread() and not thread.name.startswith(THREAD_PREFIX)
        if (frame := frames.get(thread.ident or 0)) is not None
    }
