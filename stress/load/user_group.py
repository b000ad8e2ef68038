"""One worker's users during one step: their stores, their records, and their place in a round."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from time import monotonic_ns
from typing import Any

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]
from gevent.lock import Semaphore  # type: ignore[import-untyped]
from locust import User, task
from locust.exception import StopUser

from ...models.errors import UsageError
from ...models.history import Error
from ...models.workload import Round, Stopped, Workload
from ...targets.ids import accepted_id
from ...targets.secrets import hide
from ...targets.stores.store import TargetDied
from .protocol import Plan, Problem, Record, RoundDone
from .stores import TimedStore

#: A user starts on a key only when all of its group have finished the one this far back. At 1 all
#: would idle through each winner's commit; much further, and they would drift apart.
_LEAD = 2
_OPENING_AT_ONCE = 8
_MOST_ERROR_TEXT = 500

#: Is told each call's operation, nanoseconds, result and error.
Listener = Callable[[str, int, Any, Error | None], None]


class Over(Exception):
    """The step has ended, or cannot go on."""


class Member:
    """One user of a group. It is the `User` that a workload drives."""

    def __init__(self, group: UserGroup, number: int, name: str, store: TimedStore) -> None:
        self._group, self.number, self.name, self.store = group, number, name, store
        self.index, self.round = group.plan.first + number, group.round
        #: The operation, the arguments and the start of the call that it is making.
        self.in_flight: tuple[str, dict[str, Any], int] | None = None
        self._arrivals, self._names = count(), count(1)

    def id(self, name: str) -> str:
        return accepted_id(self._group.plan.profile, self._group.plan.prefix + name)

    def new_name(self) -> str:
        return f"{self.name}-{next(self._names)}"

    def call(self, op: str, args: dict[str, Any], due: int = 0) -> tuple[Any, Error | None]:
        group = self._group
        if group.over:
            raise Over
        self.in_flight = op, args, monotonic_ns()
        try:
            ok, error, start, end, waited = self.store.call(op, args)
        except BaseException:
            self.abandon("unknown")
            raise
        if self.in_flight is None:
            raise Over
        self.in_flight = None
        late = max(start - due, 0) if due else 0
        failure = None if error is None else (error.kind, hide(error.message)[:_MOST_ERROR_TEXT])
        group.records.append((self.name, op, args, start, end, ok, failure, late, waited))
        if group.listener is not None:
            group.listener(op, end - start + late, ok, error)
        return ok, error

    def abandon(self, kind: str) -> None:
        """Record the operation in flight, whose answer nobody will wait for."""
        if self.in_flight is not None:
            (op, args, start), self.in_flight, now = self.in_flight, None, monotonic_ns()
            why = f"It was given {(now - start) / 1e9:.0f} s."
            record = self.name, op, args, start, now, None, (kind, why), 0, None
            self._group.records.append(record)

    def await_arrival(self) -> int:
        group, plan, due = self._group, self._group.plan, 0
        if plan.rate is not None:
            # Users that share keys arrive all at once. Others are staggered, for an even flow.
            arrival = next(self._arrivals) * plan.claimers + self.index * self.round.endless
            due = group.origin + round(arrival * 1e9 / plan.rate)
            while not group.stopped.is_set() and (early := due - monotonic_ns()) > 0:
                group.stopped.wait(early / 1e9)
        if group.stopped.is_set():
            raise Stopped
        return due

    def together(self, keys: Sequence[Any]) -> Iterator[Any]:
        group = self._group
        for index, key in enumerate(keys):
            group.await_others(index - _LEAD)
            yield key
            group.finish_key(index)
            # Making all of the next round's keys at the end would make the next arrival late.
            if group.plan.rate is not None and index % len(group.ready) == self.number:
                self._make_key()

    def take_turn(self) -> None:
        group = self._group
        try:
            self.round = round = group.await_turn(self)
            with suppress(Stopped):
                group.workload.take_turn(self)
            while self._make_key():
                pass
            while round.look:
                group.workload.look(self, round.look.pop())
            while round.calls:
                request = round.calls.pop(0)
                self.call(request.op, request.args)
        finally:
            group.finish_turn(self)

    def _make_key(self) -> bool:
        """False if no more are wanted."""
        if not self.round.make or self._group.stopped.is_set():
            return False
        self.round.make -= 1
        if (key := self._group.workload.make_key(self)) is not None:
            self._group.made.append(key)
        return True


class UserGroup:
    def __init__(
        self,
        plan: Plan,
        workload: Workload,
        open_store: Callable[[str], TimedStore],
        report: Callable[[RoundDone], None],
        listener: Listener | None,
    ) -> None:
        self.plan, self.workload, self.listener = plan, workload, listener
        self.records: list[Record] = []
        self.problem: Problem | None = None
        #: Once `stopped`, no measured call starts; once `over`, no call at all.
        self.stopped, self.over, self.closed = Event(), False, Event()
        #: When the first operation is due, under a fixed rate.
        self.origin = 0
        #: The users that have a store; those that are prepared; those that have a turn to finish.
        self.members: set[Member] = set()
        self.ready: set[Member] = set()
        self.working: set[Member] = set()
        self.round = Round()
        #: The keys that have been made in this round.
        self.made: list[Any] = []
        self._open_store, self._report = open_store, report
        self._numbers = count()
        self._opening = Semaphore(_OPENING_AT_ONCE)
        self._next_round, self._reported = Event(), True
        #: For each of the round's keys: how many users have yet to finish it, and an event for 0.
        self._unfinished: list[int] = []
        self._finished: list[Event] = []

    def join(self) -> Member:
        number = next(self._numbers)
        name = f"w{self.plan.worker}c{number + 1}"
        with self._opening:
            if self.over:
                raise Over
            member = Member(self, number, name, self._open_store(name))
        self.members.add(member)
        return member

    def leave(self, member: Member) -> None:
        self.ready.discard(member)
        self._stop_keeping_together()
        self.finish_turn(member)
        if member in self.members:
            self.members.remove(member)
            member.store.close()

    def begin(self, round: Round) -> None:
        if round.keys or round.endless:
            self.origin = self.origin or monotonic_ns()
        self.round, self.made, self.working, self._reported = round, [], set(self.ready), False
        self._unfinished = [len(self.ready)] * len(round.keys)
        self._finished = [Event() for _ in round.keys]
        begun, self._next_round = self._next_round, Event()
        begun.set()
        self._report_if_done()

    def await_turn(self, member: Member) -> Round:
        if self.round.endless and not self.stopped.is_set():
            self.working.add(member)
        while member not in self.working and not self.over:
            self._next_round.wait()
        if self.over:
            raise Over
        return self.round

    def finish_turn(self, member: Member) -> None:
        self.working.discard(member)
        self._report_if_done()

    def await_others(self, index: int) -> None:
        if index >= 0 and not self.stopped.is_set():
            self._finished[index].wait()

    def finish_key(self, index: int) -> None:
        self._unfinished[index] -= 1
        if not self._unfinished[index]:
            self._finished[index].set()

    def stop(self) -> None:
        self.stopped.set()
        self._stop_keeping_together()
        self._report_if_done()

    def fail(self, error: UsageError) -> None:
        self.problem = self.problem or Problem(hide(str(error)), not isinstance(error, TargetDied))
        self.over = True
        self.stop()

    def close(self, kind: str) -> None:
        """Calls that are still in flight are recorded with this kind of error."""
        self.over = True
        self.stop()
        idle = [member for member in self.members if member.in_flight is None]
        for member in self.members:
            member.abandon(kind)
        self.members.clear()
        self.closed.set()
        self._next_round.set()
        gevent.joinall([gevent.spawn(member.store.close) for member in idle])

    def _report_if_done(self) -> None:
        goes_on = self.working or (self.round.endless and not self.stopped.is_set())
        if not (goes_on or self._reported or self.over):
            self._reported = True
            self._report(RoundDone(self.round.number, self.made))

    def _stop_keeping_together(self) -> None:
        for event in self._finished:
            event.set()


class StoreUser(User):
    """The Locust user that runs any workload, as a `Member` of its worker's group."""

    abstract = True
    workload: str
    #: In a locustfile: as the command's TARGET, --db, --header, --timeout, --isolate and --out.
    target: str
    db: str | None = None
    headers: Sequence[str] = ()
    timeout: float = 10.0
    isolate: bool = False
    out: str = ".deadheat"

    _member: Member | None = None

    def on_start(self) -> None:
        self._group: UserGroup = self.environment.deadheat_worker.await_group()
        self._or_stop(self._join)

    def on_stop(self) -> None:
        if self._member is not None:
            self._group.leave(self._member)

    @task
    def take_turn(self) -> None:
        assert self._member is not None
        self._or_stop(self._member.take_turn)

    def _join(self) -> None:
        self._member = self._group.join()
        self._group.workload.prepare(self._member)
        self._group.ready.add(self._member)

    def _or_stop(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (Over, UsageError) as error:
            if isinstance(error, UsageError):
                self._group.fail(error)
            raise StopUser from None
