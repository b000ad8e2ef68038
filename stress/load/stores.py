"""The two ways in which a user reaches its store: in its own greenlet, or in a process."""

from __future__ import annotations

from time import monotonic_ns
from typing import Any

import gevent  # type: ignore[import-untyped]

from ...models import jsontext
from ...models.errors import UsageError
from ...models.history import Error
from ...targets.actor import START_TIMEOUTS, Actor, dismiss
from ...targets.launcher import Launcher
from ...targets.scratch_database import Database
from ...targets.stores.kinds import open_store
from ...targets.stores.store import TargetDied
from ...targets.target import Target
from .generator_wait import WAIT_SAMPLER

#: The result, the error, when the call started and ended, and if it was sampled, how much of that
#: time it waited for the worker.
Timed = tuple[Any, Error | None, int, int, int | None]


class InGreenlet:
    """For a store that yields while it waits."""

    def __init__(self, target: Target, database: Database, timeout: float) -> None:
        patience = timeout * START_TIMEOUTS
        slow = UsageError(f"{target.name} did not start in {patience:g} s. Raise --timeout.")
        with gevent.Timeout(patience, slow):
            self._store = open_store(target, database)
        self._name = target.name
        WAIT_SAMPLER.users += 1

    def call(self, op: str, args: dict[str, Any]) -> Timed:
        if any(type(value) in (list, dict) for value in args.values()):
            # The store may change what it is given, and that is yet to be recorded.
            args = jsontext.loads(jsontext.dumps(args))
        if sampled := WAIT_SAMPLER.begin():
            WAIT_SAMPLER.replies_come_on(getattr(self._store, "reply_descriptor", None))
        start = monotonic_ns()
        try:
            ok, error = self._store.call(op, args)
        except SystemExit:
            raise TargetDied(f"{self._name} exited while in {op}.") from None
        finally:
            waited = WAIT_SAMPLER.end() if sampled else None
        return ok, error, start, monotonic_ns(), waited

    def close(self) -> None:
        WAIT_SAMPLER.users -= 1
        with gevent.Timeout(1, False):
            self._store.close()


class InProcess:
    """For any other store. Its process is not patched, and takes the times itself."""

    def __init__(
        self, launcher: Launcher, name: str, target: Target, database: Database, timeout: float
    ) -> None:
        self._actor = Actor.launch(launcher, name)
        try:
            self._actor.open(target, database)
            self._actor.expect(timeout)
        except BaseException:
            self._actor.end()
            raise

    def call(self, op: str, args: dict[str, Any]) -> Timed:
        self._actor.begin(op, args)
        reply = self._actor.reply(self._actor.channel.receive())
        assert reply.end is not None
        return reply.ok, reply.error, reply.start, reply.end, 0

    def close(self) -> None:
        dismiss([self._actor])


TimedStore = InGreenlet | InProcess
