"""Opening a store of the target's kind. Only that kind's module is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...models.errors import UsageError
from ...models.history import Error
from ...models.user_code import load_class, summary
from ..scratch_database import Database, ProgramRunner
from ..target import Target
from .store import Answer, Store, TargetDied


def open_store(target: Target, database: Database, runner: ProgramRunner | None = None) -> Store:
    if not target.starts_in_setup:
        return _start(target, database, runner)
    if target.kind == "python":
        # Importing is slow, and is no part of the race.
        load_class(target.location)
    return UnstartedStore(lambda: _start(target, database, runner))


def _start(target: Target, database: Database, runner: ProgramRunner | None) -> Store:
    if target.kind == "exec":
        from .exec import ExecStore

        return ExecStore(target, database.url, runner or ProgramRunner())
    if target.kind == "serve":
        from .served import ServedStore

        return ServedStore(target, database)
    if target.kind == "http":
        from .http import HttpStore

        return HttpStore(target)
    from .python import PythonStore

    return PythonStore(target, database.url)


class UnstartedStore:
    """It is created only when `setup` is called, so that its start can be raced."""

    def __init__(self, start: Callable[[], Store]) -> None:
        self._start = start
        self._store: Store | None = None

    def describe(self) -> dict[str, Any]:
        assert self._store is not None
        return self._store.describe()

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        if op == "setup":
            try:
                self._store = self._start()
            except TargetDied:
                raise
            except UsageError as error:
                # It has started alone before, so this is the race's doing and not a usage error.
                cause = error.__context__
                return None, Error("failed", summary(cause) if cause else str(error))
            if op not in self._store.describe()["ops"]:
                return None, None
        if self._store is None:
            return None, Error("unknown", "The store did not start.")
        return self._store.call(op, args)

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
