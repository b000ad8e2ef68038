"""A race file's `[[outside]]` stand-ins, and their part in each trial and in the result."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ....models.errors import UsageError
from ....targets.guard.guard import Guard
from ....targets.service import HOST
from ....targets.snapshot import Change
from ....targets.stand_ins.conversation import Conversation
from ....targets.stand_ins.http import FixedAnswer, HttpConversation
from ....targets.stand_ins.smtp import SmtpConversation
from ....targets.stand_ins.stand_in import StandIn
from ....targets.stepping.idle_detection import Processes
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.stepped_actor import SteppedActor
from .race_file import Outside, RaceFile
from .references import Scope

#: How long a service gets to become idle after a trial, and how often that is looked at.
_TO_BE_IDLE, _PAUSE = 0.5, 0.0003
#: How long the calls that follow the replies of `[[before]]` are waited for.
_AFTER_THE_SET_UP = 0.5
_NOT_AWAITED = "No request waited for the calls"


class StandIns:
    def __init__(
        self, outside: Sequence[Outside], scheduler: Scheduler, opener: SteppedActor, guard: Guard
    ) -> None:
        self._outside, self._scheduler = outside, scheduler
        self._conversations: dict[str, Callable[[], Conversation]] = {}
        self._all = [
            StandIn(it.name, partial(self._converse, it.name), it.compare, scheduler, opener)
            for it in outside
        ]
        #: By a stand-in's name, what a reference to it may name.
        self.addresses: dict[str, dict[str, str]] = {}
        for given, each in zip(outside, self._all, strict=True):
            guard.admit(each.port)
            url = f"{'smtp' if given.smtp else 'http'}://{HOST}:{each.port}"
            self.addresses[each.name] = {"url": url, "host": HOST, "port": str(each.port)}

    def _converse(self, name: str) -> Conversation:
        return self._conversations[name]()

    def fill_answers(self, scope: Scope) -> None:
        """An answer may refer to a stand-in's address, so this follows the opening of all ports."""
        for each in self._outside:
            self._conversations[each.name] = (
                SmtpConversation if each.smtp else partial(HttpConversation, _answer(each, scope))
            )

    @property
    def count(self) -> int:
        """How many calls they have ever had."""
        return sum(each.count for each in self._all)

    def await_the_set_up(self, has_made_calls: bool) -> None:
        """A mail that follows a sign-up in `[[before]]` must not land in the first trial."""
        if self._all and has_made_calls:
            with self.expecting():
                self._scheduler.listen(_AFTER_THE_SET_UP)
            unseen, tables = self._scheduler.unseen, tuple(each.table for each in self._all)
            unseen.forget_background([it for it in unseen.background if it.startswith(tables)])

    def wait_for_them_in(self, processes: Processes) -> None:
        """A service that waits for a stand-in is asleep, but then our own process is not."""
        if self._all:
            processes.watch(os.getpid())

    @contextmanager
    def recording(self, is_stepped: bool, keeps_earlier: bool) -> Iterator[None]:
        """Around the calls of one trial."""
        self._await_idle()
        for each in self._all:
            each.calls, each.logs_calls = each.calls * keeps_earlier, is_stepped
        with self.expecting():
            yield
            for each in self._all:
                each.logs_calls = False

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Around requests. It waits for the calls that a service makes just after its reply."""
        for each in self._all:
            each.expects_calls = True
        try:
            yield
            self._await_idle()
        finally:
            for each in self._all:
                each.expects_calls = False

    def _await_idle(self) -> None:
        scheduler, deadline = self._scheduler, time.monotonic() + _TO_BE_IDLE
        # With shared connections, the scheduler itself waits for that after every step.
        while self._all and not scheduler.shares_connections and time.monotonic() < deadline:
            is_idle = scheduler.processes.are_idle()
            if not scheduler.poller.poll(0 if is_idle else _PAUSE) and is_idle:
                break

    def changes(self) -> dict[str, Change]:
        """What they were sent in the last trial, as if it were new rows."""
        return {each.table: Change(rows, []) for each in self._all if (rows := each.rows())}

    def never_called(self, tables: Collection[str]) -> Iterator[str]:
        """A sentence for each. `tables` has all that a trial has changed, on any worker."""
        for each in self._all:
            if not each.count and each.table not in tables:
                yield (
                    f"The stand-in {each.name} was never called, so nothing is known of what the "
                    f"service sends there. Give the service ${{{each.name}.url}}, or its host and "
                    "port, with TLS turned off; or remove the stand-in."
                )

    def notes(self, tables: Collection[str]) -> Iterator[str]:
        for each in (each for each in self._all if each.is_compared):
            if shapes := each.uncompared():
                yield f"{_NOT_AWAITED} `{shapes[0]}`, so they were not compared."
            elif each.count and each.table not in tables:
                yield f"The stand-in {each.name} was called, but by no request that was raced."

    def close(self) -> None:
        for each in self._all:
            each.close()


def caveats_of(file: RaceFile, notes: Sequence[str]) -> list[str]:
    # Invariants judge in place of the serial orders, and no query can see a stand-in.
    if file.invariants and any(each.compare for each in file.outside):
        return ["what the stand-ins were sent was not compared"]
    return ["some outside calls were not compared"] * any(_NOT_AWAITED in it for it in notes)


def _answer(outside: Outside, scope: Scope) -> FixedAnswer:
    if outside.body is None:
        content = scope.filled({} if outside.json is None else outside.json)
        body, headers = json.dumps(content, default=str), {"content-type": "application/json"}
    else:
        body, headers = scope.text(outside.body), {"content-type": "text/plain; charset=utf-8"}
    for name, value in outside.headers.items():
        headers[name.lower()] = value = scope.text(value).strip()
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"The header {name} of {outside.name} must be one line of ASCII.")
    headers.pop("transfer-encoding", None)
    status = outside.status or 200
    return FixedAnswer(status, headers, body.encode(errors="replace") * (status != 204))
