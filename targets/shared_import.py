"""Importing a Python target once, for all of its actors, if forks of that import act like new ones.

They do not if the import leaves something that forks would share, such as a connection or a lock,
or draws a value that should differ between processes, such as a worker's id.
"""

from __future__ import annotations

import importlib
import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from ..models.user_code import load_class

#: Libraries whose import is known to be safe to share.
_SAFE_TO_SHARE = (
    *("aiosqlite", "asyncio", "asyncpg", "httpx", "openai", "opentelemetry", "psycopg", "psycopg2"),
    *("psycopg_pool", "pydantic", "pymysql", "sqlalchemy", "sqlite3"),
    *("deadheat.reference", "deadheat.targets"),
)
#: With fewer other modules than this, sharing would save less than it costs.
_MANY_MODULES = 60
#: Built-in functions that give each process its own value, or that change the whole process.
_PER_PROCESS = {
    *("getpid", "urandom", "seed", "random", "getrandbits", "signal", "fork"),
    *("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "now", "utcnow"),
}


def shareable(modules: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{name}." for name in _SAFE_TO_SHARE)
    return [name for name in modules if f"{name}.".startswith(prefixes)]


def is_slow_to_import(modules: Iterable[str]) -> bool:
    return sum(not _is_known(name) for name in modules) >= _MANY_MODULES


def import_all(modules: Iterable[str]) -> None:
    for module in modules:
        with suppress(Exception):
            importlib.import_module(module)


def import_target(location: str) -> bool:
    """Import it, and say whether this process may now be forked into its actors."""
    drawn_by: set[str] = set()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function.__name__ in _PER_PROCESS:
            while frame.f_code.co_name != "<module>" and frame.f_back is not None:
                frame = frame.f_back
            drawn_by.add(frame.f_globals.get("__name__", ""))

    try:
        before = _resources()
        sys.setprofile(watch)
        load_class(location)
        return _resources() == before and all(map(_is_known, drawn_by))
    except Exception:
        return False
    finally:
        sys.setprofile(None)


def _is_known(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package == "deadheat" or bool(shareable([module]))


def _resources() -> tuple[object, ...]:
    """Descriptors, threads, shared memory, and two things that gevent and its like replace."""
    own = Path("/proc/self")
    counts = [len(list((own / each).iterdir())) for each in ("fd", "task")]
    return *counts, (own / "maps").read_bytes().count(b" rw-s "), os.fork, socket.socket
