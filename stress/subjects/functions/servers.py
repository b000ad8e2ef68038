"""Scratch databases for a process that asks for many: each server is started once."""

from __future__ import annotations

import atexit
import os
import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext

from ....targets.database_kinds import kind_of, open_databases
from ....targets.database_source import DatabaseSource

_lock = threading.Lock()
_open: dict[str, DatabaseSource] = {}


def databases(choice: str) -> AbstractContextManager[DatabaseSource]:
    """`choice` is a value of `--db`."""
    if "://" in choice:
        return open_databases(choice)
    with _lock:
        if (kind := kind_of(choice)) not in _open:
            stack, owner = ExitStack(), os.getpid()
            _open[kind] = stack.enter_context(open_databases(kind))
            # A forked child runs this too, and must leave its parent's server alone.
            atexit.register(lambda: stack.close() if os.getpid() == owner else None)
        return nullcontext(_open[kind])


def forget(source: DatabaseSource) -> None:
    """After its server has failed, so that the next caller gets a new one."""
    with _lock:
        if _open.get(source.kind) is source:
            del _open[source.kind]
