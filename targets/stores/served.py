"""A `serve:COMMAND` target: a service that each instance starts, and then calls over HTTP."""

from __future__ import annotations

import math
import threading
from functools import partial
from typing import Any

import msgspec

from ..guard.guard import Guard, new_command
from ..scratch_database import Database
from ..service import HOST, Service
from ..target import Target
from .http import HttpStore
from .store import Answer, Caller, TargetDied

#: How long a service that has dropped a connection may take to be seen to have died.
_DYING_SECONDS = 0.2


class ServedStore:
    def __init__(self, target: Target, database: Database) -> None:
        assert target.limits is not None
        # The guard, and any relay, end with the actor's process.
        guard, name = Guard(target.limits), new_command()
        if database.relay is not None:
            database = database.relay(database, partial(guard.may_log_in_to, name))
        variables = {**database.environment, "DATABASE_URL": database.url}
        self._service = Service(target.location, variables, guard, name)
        # It is the harness that ends a start which takes too long.
        if why := self._service.why_not_up(math.inf):
            raise TargetDied(f"{target.name} {why}")
        address = f"http://{HOST}:{self._service.port}"
        self._target = msgspec.structs.replace(target, location=address)
        self._connections: dict[int, HttpStore] = {}

    def describe(self) -> dict[str, Any]:
        return {**self._connection().describe(), "concurrent": True}

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        result, error = self._connection().call(op, args)
        broke = error is not None and error.message.startswith("The connection broke")
        if broke and (ending := self._service.process.ending(_DYING_SECONDS)):
            raise TargetDied(f"{self._target.name} {ending} before it answered {op}.")
        return result, error

    def for_threads(self) -> Caller:
        return self

    def close(self) -> None:
        self._service.stop()

    def _connection(self) -> HttpStore:
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = HttpStore(self._target)
        return self._connections[thread]
