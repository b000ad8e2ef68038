"""Scratch databases for a process that asks for many: each server is started once."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...targets.databases import Database, Databases, kind_of, open_databases

_lock = threading.Lock()
_open: dict[str, Databases] = {}


@contextmanager
def scratch_database(choice: str) -> Iterator[Database]:
    """`choice` is a value of `--db`."""
    with ExitStack() as stack:
        if "://" in choice:
            source = stack.enter_context(open_databases(choice))
        else:
            source = _ours(kind_of(choice))
        yield stack.enter_context(source.scratch())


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
