"""Which line of Python sent the statement that an actor is held at.

A call may hand its work to another thread or to a task, as web frameworks do. Only one actor moves
at a time, so work that has appeared since its call began, and that is nobody else's, is its own.
"""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ..models.user_code import is_harness_or_stdlib, is_installed

#: Innermost first.
Stack = list[FrameType]

#: These send SQL for their callers, so the line to change is never in them.
_DRIVERS = (
    *("aiopg", "aiosqlite", "asyncpg", "databases", "django.db", "peewee", "pg8000", "playhouse"),
    *("pony", "psycopg", "psycopg2", "psycopg_pool", "sqlalchemy", "sqlmodel", "tortoise"),
    *("MySQLdb", "aiomysql", "asyncmy", "mariadb", "mysql.connector", "pymysql"),
    *("deadheat.targets.sqlite", "flask_sqlalchemy"),
)
#: These only pass a call on.
_FRAMEWORKS = (
    *("_pytest", "anyio", "asgiref", "django.core", "django.test", "django.utils", "fastapi"),
    *("flask", "gevent", "httpcore", "httpx", "pluggy", "starlette", "werkzeug"),
)
#: In a service these call a request's handler, so what lies beyond them is no caller of it.
_SERVERS = (
    *("aiohttp", "asyncio.events", "django.core", "django.views.generic.base", "falcon", "fastapi"),
    *("flask.app", "gunicorn", "litestar", "quart", "rest_framework.views", "sanic", "starlette"),
    *("socketserver", "threading", "tornado", "uvicorn", "waitress", "werkzeug.serving"),
)


class Frame(NamedTuple):
    module: str
    #: Empty for Python's own modules.
    file: str
    line: int


_every: weakref.WeakSet[SourceLines] = weakref.WeakSet()


class SourceLines:
    """For the actor whose calls are made on the thread that creates this."""

    def __init__(self, service_folder: Path | None = None) -> None:
        """`service_folder` is given if the calls are requests, and paths start from there."""
        self._service_folder = service_folder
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
        if (folder := self._service_folder) is not None:
            sources = (source_in_a_service([*map(_frame, stack)], folder) for stack in stacks)
            return next(filter(None, sources), "")
        return _source([_frame(it) for stack in stacks for it in _reportable(stack)], Path.cwd())

    def _own_work(self) -> Iterator[Stack]:
        if (earlier := self._earlier) is None:
            return
        foreign = earlier.union(*(other._own for other in list(_every) if other is not self))
        for stack in _work_elsewhere():
            if (outermost := _reportable(stack)[-1]) not in foreign:
                self._own.add(outermost)
                yield stack


def source_in_a_service(stack: Sequence[Frame], folder: Path) -> str:
    """As `SourceLines.where`, of a stack that a preload has told. Paths start from `folder`."""
    handler = takewhile(lambda frame: not _is_within(frame.module, _SERVERS), stack)
    frames = [it for it in handler if it.file and not _is_within(it.module, _DRIVERS + _FRAMEWORKS)]
    # Django's shortcuts and forms act for their callers. Its own apps, such as sessions, may not.
    others = [it for it in frames if not _is_within(it.module, ("django",))]
    return _source(
        others or [it for it in frames if it.module.startswith("django.contrib")], folder
    )


def _source(frames: Sequence[Frame], folder: Path) -> str:
    """The innermost line, and its caller: in the user's own code, or else in another file of the
    installed package that is the application."""
    if not frames:
        return ""
    first, package = frames[0], frames[0].module.partition(".")[0]
    own = [each for each in frames if each != first and not is_installed(each.file)]
    beside = [it for it in frames if it.file != first.file and _is_within(it.module, (package,))]
    return ", from ".join(_place(each, folder) for each in (first, *(own or beside)[:1]))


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


def _frame(frame: FrameType) -> Frame:
    file = frame.f_code.co_filename
    return Frame(_module(frame), "" if is_harness_or_stdlib(file) else file, frame.f_lineno)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return _is_within(_module(frame), packages)


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{each}." for each in packages))


def _place(frame: Frame, folder: Path) -> str:
    """An installed file is named from its package down."""
    if is_installed(frame.file):
        return f"{frame.file.rpartition('-packages/')[2]}:{frame.line}"
    path = Path(frame.file).resolve()
    return f"{path.relative_to(folder) if path.is_relative_to(folder) else path.name}:{frame.line}"
