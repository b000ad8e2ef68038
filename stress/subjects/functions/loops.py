"""The event loops on which a race's async callables run.

Each has its own at first, so that one may block while another goes on. But an async pool works only
on the loop that it was first used on, so callables that share one are moved to that loop.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any

#: A loop that stays in one task for so long, without running anything else, is blocked.
_BLOCKED_SECONDS = 0.5
_WAKE_SECONDS = 0.05


class EventLoops:
    def __init__(self, shares_connections: Callable[[], bool] = lambda: False) -> None:
        self._shares_connections = shares_connections
        self._lock = threading.Lock()
        #: By actor, with the loop that was used last at the end.
        self._own: dict[str, asyncio.AbstractEventLoop] = {}
        self._shared: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        #: The actors that have blocked the shared loop, or might.
        self._apart: set[str] = set()
        #: Each actor's task on the shared loop.
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}

    def run(self, actor: str, awaitable: Awaitable[Any]) -> Any:
        """Called on the actor's thread, which waits for the result."""
        with self._lock:
            if self._own and not self._apart and self._shares_connections():
                self._share(next(reversed(self._own)))
            loop = None if actor in self._apart else self._shared
            if loop is None:
                own = self._own.pop(actor) if actor in self._own else asyncio.new_event_loop()
                loop = self._own[actor] = own
        if loop is not self._shared:
            asyncio.set_event_loop(loop)
            return _run_awake(loop, awaitable)
        result, error = asyncio.run_coroutine_threadsafe(
            self._as_task(actor, awaitable), loop
        ).result()
        if error is not None:
            raise error
        return result

    async def _as_task(self, actor: str, awaitable: Awaitable[Any]) -> tuple[Any, Any]:
        """Errors are returned, since a SystemExit that left the task would stop the loop."""
        self._tasks[actor] = asyncio.current_task()
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error
        finally:
            del self._tasks[actor]

    def tasks(self, actor: str) -> list[asyncio.Task[Any]]:
        """Those that are running the actor's code now."""
        if (task := self._tasks.get(actor)) is not None:
            return [task]
        loop = self._own.get(actor)
        return list(asyncio.all_tasks(loop)) if loop and loop.is_running() else []

    def share_if_in_use(self, actor: str) -> None:
        """After the set-up: what it has left open or running is there for the functions."""
        loop = self._own.get(actor)
        # asyncio has no public list of a loop's connections.
        if loop is not None and (asyncio.all_tasks(loop) or _open_transports(loop)):
            self._share(actor)

    def share_that_of_another(self, actor: str) -> bool:
        """The actor has used a lock or a queue of another loop. False if that cannot be mended."""
        others = [each for each in reversed(self._own) if each != actor]
        if self._shared is not None or self._apart or not others:
            return False
        self._share(others[0])
        return self._shared is not None

    def _share(self, actor: str) -> None:
        if self._shared is None and not self._own[actor].is_running():
            loop = self._shared = self._own.pop(actor)
            self._thread = threading.Thread(
                target=_run_until_stopped, args=[loop], name="race loop", daemon=True
            )
            self._thread.start()

    def is_blocked(self) -> bool:
        """Whether a task has blocked the shared loop, and so keeps another actor from going on."""
        if self._shared is None or not self._tasks or self._apart:
            return False
        if (task := asyncio.current_task(self._shared)) is None:
            return False
        answered = threading.Event()
        self._shared.call_soon_threadsafe(answered.set)
        return not answered.wait(_BLOCKED_SECONDS) and asyncio.current_task(self._shared) is task

    def keep_apart(self, actors: list[str]) -> None:
        self._apart.update(actors)

    def wake(self, actor: str) -> None:
        """So that its thread notices an exception that another thread has raised in it."""
        if (loop := self._own.get(actor)) is not None and not loop.is_closed():
            loop.call_soon_threadsafe(lambda: None)

    def close_own(self, actor: str) -> None:
        if (loop := self._own.pop(actor, None)) is not None:
            _close(loop)

    def close_shared(self) -> None:
        if self._shared is not None and self._thread is not None:
            self._shared.call_soon_threadsafe(self._shared.stop)
            self._thread.join(2)


def _run_awake(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[Any]) -> Any:
    """A task that frees an asyncio lock does not wake the waiter's loop, if that is another one.
    The waiter would seem never to end, so each loop wakes by itself now and then."""
    timer: asyncio.TimerHandle

    def wake() -> None:
        nonlocal timer
        timer = loop.call_later(_WAKE_SECONDS, wake)

    wake()
    try:
        return loop.run_until_complete(awaitable)
    finally:
        timer.cancel()


def _open_transports(loop: asyncio.AbstractEventLoop) -> bool:
    return any(not each.is_closing() for each in getattr(loop, "_transports", {}).values())


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    loop.run_forever()
    _close(loop)


def _close(loop: asyncio.AbstractEventLoop) -> None:
    if loop.is_closed():
        return
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        # Bounded, since a task may ignore being cancelled.
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
    loop.close()
