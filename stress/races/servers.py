"""Scratch databases for a process that asks for many: each server is started once."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...targets.database import Database
from ...targets.database_choice import kind_of, open_databases
from ...targets.databases import Databases

_lock = threading.Lock()
_open: dict[str, Databases] = {}


@contextmanager
def databases(choice: str) -> Iterator[Databases]:
    """`choice` is a value of `--db`."""
    if "://" in choice:
        with open_databases(choice) as source:
            yield source
    else:
        yield _ours(kind_of(choice))


@contextmanager
def scratch_database(choice: str) -> Iterator[Database]:
    with databases(choice) as source, source.scratch() as database:
        yield database


def forget(source: Databases) -> None:
    """It has failed, so the next to ask gets a new one."""
    with _lock:
        if _open.get(source.kind) is source:
            del _open[source.kind]


def _ours(kind: str) -> Databases:
    with _lock:
        if kind not in _open:
            stack = ExitStack()
            _open[kind] = stack.enter_context(open_databases(kind))
            atexit.register(_close, stack, os.getpid())
        return _open[kind]


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        stack.close()
