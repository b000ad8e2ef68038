"""Opening a store of the target's kind. Only that kind's module is imported."""

from __future__ import annotations

from ...models.user_code import load_class
from ..scratch_database import Database, ProgramRunner
from ..target import Target
from .store import Store
from .unstarted import UnstartedStore


def open_store(
    target: Target, url: str, runner: ProgramRunner | None = None, database: Database | None = None
) -> Store:
    """A `serve:` target also needs the `database` that has this URL."""
    if not target.starts_in_setup:
        return _start(target, url, runner, database)
    if target.kind == "python":
        # Importing is slow, and is no part of the race.
        load_class(target.location)
    return UnstartedStore(lambda: _start(target, url, runner, database))


def _start(
    target: Target, url: str, runner: ProgramRunner | None, database: Database | None
) -> Store:
    if target.kind == "exec":
        from .exec import ExecStore

        return ExecStore(target, url, runner or ProgramRunner())
    if target.kind == "serve":
        from .served import ServedStore

        assert database is not None
        return ServedStore(target, database)
    if target.kind == "http":
        from .http import HttpStore

        return HttpStore(target)
    from .python import PythonStore

    return PythonStore(target, url)
