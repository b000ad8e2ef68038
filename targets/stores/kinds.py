"""Opening a store of the target's kind. Only that kind's module is imported."""

from __future__ import annotations

from ..target import Target
from .store import Store


def open_store(target: Target, url: str) -> Store:
    if target.kind == "exec":
        from .exec import ExecStore

        return ExecStore(target, url)
    if target.kind == "serve":
        from .served import ServedStore

        return ServedStore(target, url)
    if target.kind == "http":
        from .http import HttpStore

        return HttpStore(target)
    from .python import PythonStore

    return PythonStore(target, url)
