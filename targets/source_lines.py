"""Which line of Python sent the statement that an actor is held at.

A call may hand its work to another thread or to a task, as web frameworks do. Only one actor moves
at a time, so work that has appeared since its call began, and that is nobody else's, is its own.
"""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from ..models.user_code import is_harness_or_stdlib, is_installed, short_path

#: Innermost first.
Stack = list[FrameType]

#: These send SQL for their callers, so the line to change is never in them.
_DRIVERS = (
    *("aiopg", "aiosqlite", "asyncpg", "databases", "django.db", "peewee", "pg8000", "playhouse"),
    *("pony", "psycopg", "psycopg2", "psycopg_pool", "sqlalchemy", "sqlmodel", "tortoise"),
    "deadheat.targets.sqlite",
)
#: These only pass a call on.
_FRAMEWORKS = (
    *("_pytest", "anyio", "asgiref", "django.core", "django.test", "django.utils", "fastapi"),
    *("flask", "gevent", "httpcore", "httpx", "pluggy", "starlette", "werkzeug"),
)

_every: weakref.WeakSet[SourceLines] = weakref.WeakSet()


class SourceLines:
    """For the actor whose calls are made on the thread that creates this."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        #: The outermost frames of the threads and tasks that were there before the call began.
        #: None while no call is being traced.
        self._earlier: set[FrameType] | None = None
        self._own: set[FrameType] = set()
        _every.add(self)

    def begin_call(self) -> None:
        self._earlier = {_reportable(stack)[-1] for stack in _work_elsewhere()}

    def end_call(self) -> None:
        # Frames would keep their connections open.
        self._earlier, self._own = None, set()

    def where(self, tasks: Iterable[Any]) -> str:
        """`file:line`, and its caller in the user's own code, since one line may send all SQL."""
        stacks = [*self._own_work(), *map(_task_stack, tasks), _thread_stack(self._thread)]
        stacks.sort(key=lambda stack: not any(_is_in(frame, _DRIVERS) for frame in stack))
        frames = [frame for stack in stacks for frame in _reportable(stack)]
        frames[1:] = [frame for frame in frames[1:] if not is_installed(frame.f_code.co_filename)]
        return ", from ".join(list(dict.fromkeys(map(_place, frames)))[:2])

    def _own_work(self) -> Iterator[Stack]:
        if (earlier := self._earlier) is None:
            return
        foreign = earlier.union(*(other._own for other in list(_every) if other is not self))
        for stack in _work_elsewhere():
            if (outermost := _reportable(stack)[-1]) not in foreign:
                self._own.add(outermost)
                yield stack


def _work_elsewhere() -> list[Stack]:
    """The threads that are no actor's, and then the tasks of the loops that run on those."""
    actors = {each._thread for each in list(_every) if each._earlier is not None}
    threads = sys._current_frames().keys() - actors - {threading.get_ident()}
    stacks = [_thread_stack(thread) for thread in threads]
    for frame in [frame for stack in stacks for frame in stack]:
        if frame.f_code.co_name == "run_forever" and _is_in(frame, ("asyncio",)):
            stacks += map(_task_stack, sys.modules["asyncio"].all_tasks(frame.f_locals["self"]))
    return [stack for stack in stacks if _reportable(stack)]


def _thread_stack(thread: int) -> Stack:
    top = sys._current_frames().get(thread)
    return [frame for frame, _ in traceback.walk_stack(top)] if top else []


def _task_stack(task: Any) -> Stack:
    stack, awaited = [], task.get_coro()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        stack.append(frame)
        awaited = awaited.cr_await
    return stack[::-1]


def _reportable(stack: Stack) -> Stack:
    return [
        frame
        for frame in stack
        if not _is_in(frame, _DRIVERS + _FRAMEWORKS)
        and not is_harness_or_stdlib(frame.f_code.co_filename)
    ]


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(tuple(f"{each}." for each in packages))


def _place(frame: FrameType) -> str:
    """An installed file is named from its package down."""
    file = frame.f_code.co_filename
    shown = file.rpartition("-packages/")[2] if is_installed(file) else short_path(file)
    return f"{shown}:{frame.f_lineno}"
