"""A race file's service, as the subject of the requests that its `record` command makes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ....models.errors import UsageError
from ....targets.recording.http_proxy import Exchange
from ....targets.rows import Rows
from ....targets.stepping.statements import Statement
from ...oracles.serial.answers import Answer
from ...search.serial import play_in_order
from ...search.subject import tracing
from ..calls.verdicts import Inconclusive
from ..service.call_group import CallGroup
from ..service.client import Prepared
from ..service.isolation import NotIsolated
from ..service.race_file import Call
from ..service.refused import NeedsOutside
from ..service.subject import ServiceSubject
from .request import RecordedRequest

#: The share of the timeout that the service has for a test's request. It is below the scheduler's
#: own, which would end the service, and with it what the tests have left in its memory.
_TO_ANSWER = 0.8


class RecordedService(ServiceSubject):
    skips_bursts = True
    #: The test's request that is being passed on.
    _exchange: Exchange | None = None

    def _set_up(self) -> None:
        if hasattr(self, "set_up_rows"):
            raise Inconclusive("It changes the schema in a way that cannot be undone.")
        super()._set_up()
        self.set_up_rows = self.rows()
        self._failed_starts: dict[int, str | None] = {}

    def rows(self) -> Rows:
        return self._sql.read_rows()

    def serve(self, exchange: Exchange) -> list[Statement]:
        """Pass a test's request on, and return its statements. Nothing is restored."""
        is_held = not self.steps_one_instance and self.wants_instances
        self._exchange = exchange
        self._give_to_actors(CallGroup((Call(name=exchange.method),), (0,) * is_held))
        try:
            # Where a step is a lock call, only a traced run tells its SQL.
            self._make_calls(tracing(partial(play_in_order, order=[0]), is_held))
        finally:
            self._exchange = None
        if not self._actors[0].alive:
            raise Inconclusive(
                f"The SQL of {exchange.method} {exchange.target:.100} never ended while it was "
                f"being recorded. If it is just slow, raise --timeout.{self.end_of_log()}"
            )
        self._notice_death(unanswered=not exchange.status)
        return [it.statement for it in self.scheduler.log if it.statement and not it.resumed]

    def _sending(self, call: Call, port: int) -> Callable[[], Answer]:
        if (exchange := self._exchange) is not None:
            return partial(_forward, exchange, port, self.settings.timeout * _TO_ANSWER)
        assert isinstance(call, RecordedRequest)
        headers = {**call.headers, "connection": "close"}
        request = Prepared(call.method, call.path, call.content or None, headers)
        return partial(self.application.client.send, request, port)

    def end_recording(self) -> None:
        """Forget what the test command has sent and tried, which no raced request answers for."""
        self._give_to_actors(CallGroup(()))
        self.scheduler.unseen.forget_background(list(self.scheduler.unseen.background))
        self._clear_doubts()

    def _clear_doubts(self) -> None:
        """So that the next pair is not blamed for what an earlier request was refused."""
        self._outside.go_on()
        while self._outside.in_doubt():
            with suppress(NeedsOutside):
                self._outside.settle_doubts()
            self._outside.go_on()

    @contextmanager
    def started(self, rows: Rows) -> Iterator[RecordedService]:
        self.load(rows)
        try:
            yield self
        except (Inconclusive, UsageError):
            # If it failed for want of something that it was refused, this says so.
            self._outside.settle_doubts()
            raise
        finally:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                self._clear_doubts()

    def refuse_sharing(self) -> None:
        """A refusal is no reason here, since a pair that meets one is raced again alone."""
        if why := self._isolation.why_shared():
            raise NotIsolated(why)

    def load(self, rows: Rows) -> None:
        self._chosen.clear()
        self._give_to_actors(CallGroup(()))
        if self.stuck_trial is not None or self._struck:
            with self.may_start_again():
                self._restore(0)
        self._reset_sessions()
        self._sql.load_rows(rows)
        self._take_new_snapshot()
        self.scheduler.unseen.doubts.clear()
        self._set_gaps({})
        self.keep_gaps_so_far()

    def why_not_started(self, instance: int) -> str | None:
        if not self._failed_starts.get(instance):
            self._failed_starts[instance] = super().why_not_started(instance)
        return self._failed_starts[instance]

    def stop_other_instances(self) -> None:
        """The next pair may well work on them."""


def _forward(exchange: Exchange, port: int, seconds: float) -> Answer:
    exchange.forward(port, seconds)
    return Answer(str(exchange.status), "")
