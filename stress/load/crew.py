"""One worker's users during one step: their stores, their records, and their place in a round."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from time import monotonic_ns
from typing import Any

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]
from gevent.lock import Semaphore  # type: ignore[import-untyped]

from ...models.errors import UsageError
from ...models.history import Error
from ...targets.secrets import hide
from ...targets.stores.store import TargetDied
from .lines import Line
from .protocol import IN_ROUNDS, Arrival, Plan, Problem, Record, Round

#: A claimer starts a question only when all beside it have finished the one this far back. At 1
#: all would idle through each winner's commit; much further, and they would drift apart.
LEAD = 2
_OPENING_AT_ONCE = 8
_MOST_ERROR_TEXT = 500

Listener = Callable[[str, int, Any, Error | None], None]


class Over(Exception):
    """The step has ended, or cannot go on."""


class Seat:
    """One user's store, with every call recorded."""

    def __init__(self, crew: Crew, number: int, name: str, line: Line) -> None:
        self.crew, self.number, self.name, self.line = crew, number, name, line
        self.flight: tuple[str, dict[str, Any], int] | None = None
        self._arrivals = 0

    def call(self, op: str, args: dict[str, Any], due: int = 0) -> tuple[Any, Error | None]:
        crew = self.crew
        if crew.over:
            raise Over
        self.flight = op, args, monotonic_ns()
        try:
            ok, error, start, end = self.line.call(op, args)
        except BaseException as cause:
            self.abandon("unknown")
            if isinstance(cause, UsageError):
                crew.fail(cause)
                raise Over from None
            raise
        if self.flight is None:
            raise Over
        self.flight = None
        late = max(start - due, 0) if due else 0
        failure = None if error is None else (error.kind, hide(error.message)[:_MOST_ERROR_TEXT])
        crew.records.append((self.name, op, args, start, end, ok, failure, late))
        if crew.listener is not None:
            crew.listener(op, end - start + late, ok, error)
        return ok, error

    def abandon(self, kind: str) -> None:
        """Record the operation in flight, whose answer nobody will wait for."""
        if self.flight is not None:
            (op, args, start), self.flight, now = self.flight, None, monotonic_ns()
            why = f"It was given {(now - start) / 1e9:.0f} s."
            self.crew.records.append((self.name, op, args, start, now, None, (kind, why), 0))

    def next_arrival(self) -> int:
        """Wait until this user's next operation is due, and say when that was; 0 with no rate."""
        crew, plan = self.crew, self.crew.plan
        if plan.rate is None:
            return 0
        # A herd arrives all at once. Others take turns, so that the arrivals are even.
        turn = 0 if plan.workload in IN_ROUNDS else plan.first + self.number
        due = crew.origin + round((self._arrivals * plan.claimers + turn) * 1e9 / plan.rate)
        self._arrivals += 1
        while not crew.stopped and (early := due - monotonic_ns()) > 0:
            crew.stopping.wait(early / 1e9)
        return due


class Crew:
    def __init__(
        self,
        plan: Plan,
        connect: Callable[[str], Line],
        arrive: Callable[[Arrival], None],
        listener: Listener | None,
    ) -> None:
        self.plan, self.listener = plan, listener
        self.records: list[Record] = []
        self.problem: Problem | None = None
        self.stopped = self.over = self.closed = False
        self.started, self.stopping, self.closing = Event(), Event(), Event()
        #: When the first operation is due, under a fixed rate.
        self.origin = 0
        #: The users that are ready, and those of them that are at work.
        self.members: list[Seat] = []
        self.working: set[Seat] = set()
        self.round = Round()
        self.made: list[Any] = []
        #: The newest question of a `spread` claimer, for a neighbour to go for too.
        self.newest: tuple[Any, Seat] | None = None
        self.seats: set[Seat] = set()
        self._connect, self._arrive = connect, arrive
        self._numbers = count()
        self._opening = Semaphore(_OPENING_AT_ONCE)
        self._turn = Event()
        self._unfinished: list[int] = []
        self._finished: list[Event] = []

    def open(self) -> Seat:
        number = next(self._numbers)
        name = f"w{self.plan.worker}c{number + 1}"
        with self._opening:
            if self.over:
                raise Over
            try:
                seat = Seat(self, number, name, self._connect(name))
            except UsageError as error:
                self.fail(error)
                raise Over from None
        self.seats.add(seat)
        return seat

    def leave(self, seat: Seat) -> None:
        if seat in self.members:
            self.members.remove(seat)
        self._open_gates()
        self.finish(seat)
        if seat in self.seats:
            self.seats.remove(seat)
            seat.line.close()

    def begin(self, round: Round) -> None:
        if round.subjects or self.plan.workload not in IN_ROUNDS:
            self.origin = self.origin or monotonic_ns()
            self.started.set()
        if self.plan.workload not in IN_ROUNDS:
            return
        self.round, self.made, self.working = round, [], set(self.members)
        self._unfinished = [len(self.members)] * len(round.subjects)
        self._finished = [Event() for _ in round.subjects]
        turn, self._turn = self._turn, Event()
        turn.set()
        if not self.working:
            self._arrive(Arrival(round.number, 0, []))

    def await_turn(self, seat: Seat) -> None:
        """Until there is a round for this user, or, with no rounds, until the step has started."""
        if self.plan.workload in IN_ROUNDS:
            while seat not in self.working and not self.over:
                self._turn.wait()
        else:
            self.started.wait()
            if self.stopped:
                self.closing.wait()
            self.working.add(seat)
        if self.over:
            raise Over

    def finish(self, seat: Seat) -> None:
        if seat in self.working:
            self.working.remove(seat)
            if not self.working and self.plan.workload in IN_ROUNDS:
                self._arrive(Arrival(self.round.number, len(self.members), self.made))

    def keep_together(self, index: int) -> None:
        if index >= LEAD and self._unfinished[index - LEAD]:
            self._finished[index - LEAD].wait()

    def passed(self, index: int) -> None:
        self._unfinished[index] -= 1
        if not self._unfinished[index]:
            self._finished[index].set()

    def stop(self) -> None:
        self.stopped = True
        self.stopping.set()
        self._open_gates()

    def fail(self, error: UsageError) -> None:
        usage = not isinstance(error, TargetDied)
        self.problem = self.problem or Problem(hide(str(error)), usage)
        self.over = True
        self.stop()

    def close(self, kind: str) -> None:
        self.over = self.closed = True
        self.stop()
        idle = [seat for seat in self.seats if seat.flight is None]
        for seat in self.seats:
            seat.abandon(kind)
        self.seats.clear()
        for event in (self.started, self.closing, self._turn):
            event.set()
        gevent.joinall([gevent.spawn(seat.line.close) for seat in idle])

    def _open_gates(self) -> None:
        for event in self._finished:
            event.set()
