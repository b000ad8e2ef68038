"""Telling SQL that follows a call's reply from the program's own background work.

A statement that arrives while no call is in flight may be a poller's, or the flush of a buffer.
Tables that only such statements write are not compared. But it may also be a call's own, sent after
a sleep, and then it must be stepped like the rest. An experiment tells which: when a call is made
twice, only its own SQL comes twice, each time after the same delay.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterator
from typing import Protocol

from ....targets.snapshot import Change
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.statements import ParsedSql
from .trial import CallsTrial

#: How long to listen after each call has first been made, and in all before a pass.
_AFTER_A_CALL, _AFTER_THE_CALLS, _BEFORE_A_PASS = 0.02, 0.4, 2.0
#: After a very short delay, SQL may come just before the call counts as ended, and so be missed.
_TRIES = 4
#: The longest wait for a call's late SQL, or for a flush. Many buffers are flushed every 5 s.
_LONGEST_DELAY = 5.5
#: On a busy machine, a delay shorter than this cannot be measured. Such SQL counts as the call's
#: own, since a mistake that way costs time, and the other way it could hide a race.
_SLACK = 0.1
#: A call is waited for this many times as long as its late SQL has been seen to take.
_MARGIN = 1.5


class Program(Protocol):
    """What the experiments need of a runner."""

    scheduler: Scheduler

    def lone_calls(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Each call's label, and what makes that call alone from the set-up's rows."""

    def listen(self, seconds: float, until: Callable[[], bool]) -> None:
        """Let the program run, and add what it sends to the scheduler's `unseen`."""


class Background:
    def __init__(self, program: Program, timeout: float) -> None:
        self._program, self._longest_delay = program, min(_LONGEST_DELAY, 0.6 * timeout)
        self._began = time.monotonic()
        #: By a call's label, for how many seconds after its reply it may still send SQL.
        self.delays: dict[str, float] = {}
        #: The shapes that are known to be background.
        self._sorted: set[str] = set()
        #: The shapes that are known to follow a call's reply.
        self._late: set[str] = set()
        #: By shape, the statements with which calls have written.
        self._own_writes: dict[str, ParsedSql] = {}
        #: The tables that have been part of an outcome.
        self._compared: set[str] = set()

    @property
    def _statements(self) -> dict[str, ParsedSql]:
        return self._program.scheduler.unseen.background

    def _has_new_write(self) -> bool:
        new = (it for shape, it in self._statements.items() if shape not in self._sorted)
        return any(each.kind == "data" for each in new)

    def listen_after_each_call(self) -> None:
        self._began = time.monotonic()
        for _, call in self._program.lone_calls():
            for _ in range(_TRIES):
                call()
                self._listen(_AFTER_A_CALL)
        self._listen(_AFTER_THE_CALLS)

    def listen_before_a_pass(self, listened: float = 0) -> None:
        """`listened` is for how many seconds it has been listening since the last call."""
        rest = self._began + _BEFORE_A_PASS - time.monotonic()
        self._listen(max(rest, _AFTER_THE_CALLS - listened, 0))

    def listen_for_a_flush(self) -> bool:
        """Returns what `sort_out` does."""
        deadline = time.monotonic() + self._longest_delay
        while (left := deadline - time.monotonic()) > 0:
            self._listen(left)
            if self.sort_out():
                return True
        return False

    def _listen(self, seconds: float) -> None:
        """It stops at a write that is new, which `sort_out` then looks into."""
        self._program.listen(seconds, self._has_new_write)

    def sort_out(self) -> bool:
        """Find out whose the writes are that have arrived between calls.

        True if earlier runs no longer count, as they were stepped or compared without knowing that.
        """
        if not self._has_new_write():
            return False
        delays = dict(self.delays)
        if self._wait_longer():
            return True
        self._experiment()
        new = [it for shape, it in self._statements.items() if shape not in self._sorted]
        for each in new:
            self._sorted.add(each.outline)
            # Until now it was put down to whichever call was moving as it came.
            self._own_writes.pop(each.outline, None)
        writes = [each for each in new if each.kind == "data"]
        return delays != self.delays or any(_is_named(it, writes) for it in self._compared)

    def _wait_longer(self) -> bool:
        """Whether a call's late SQL has come after the wait for it, which is then doubled."""
        overdue = self._late & self._statements.keys() - self._sorted
        if not overdue or max(self.delays.values()) > self._longest_delay:
            return False
        self.delays = {label: 2 * seconds for label, seconds in self.delays.items()}
        self._arrivals(max(self.delays.values()))
        self._program.scheduler.unseen.forget_background(self._late)
        return True

    def _experiment(self) -> None:
        unseen = self._program.scheduler.unseen
        # No delay can be longer than the time since the first call.
        wait = min(time.monotonic() - self._began + _AFTER_THE_CALLS, self._longest_delay)
        self._arrivals(wait)
        unsorted = self._statements.keys() - self._sorted
        writes = {shape for shape in unsorted if self._statements[shape].kind == "data"}
        polled = {shape for _, shape in self._arrivals(wait, until=writes)}
        if writes <= polled:
            return
        late: set[str] = set()
        for label, call in self._program.lone_calls():
            if sent := self._late_sql_of(call, wait, self._sorted | polled):
                late.update(shape for _, shape in sent)
                seconds = _MARGIN * max(delay for delay, _ in sent) + _SLACK
                self.delays[label] = self.delays.get(label, 0) + seconds
        if late:
            # It may also take a branch that no call takes alone.
            self._late |= late | (unsorted - polled)
            unseen.forget_background(self._late)

    def _late_sql_of(
        self, call: Callable[[], None], wait: float, known: Collection[str]
    ) -> list[tuple[float, str]]:
        """Each statement's shape, with its delay after the reply."""

        def after_the_call(seconds: float, until: Collection[str] = ()) -> list[tuple[float, str]]:
            call()
            return [each for each in self._arrivals(seconds, until) if each[1] not in known]

        def delays_of(shape: str, seconds: float, stops: bool) -> list[float]:
            return [at for at, it in after_the_call(seconds, [shape] * stops) if it == shape]

        tries = (after_the_call(seconds) for seconds in [wait, *[_SLACK] * _TRIES])
        if not (sent := next(filter(None, tries), None)):
            return []
        # Each call but the first is made just after an arrival, so a flush takes its whole period.
        first, shape = sent[0]
        later = [delays_of(shape, wait, True) for _ in range(3)][1:]
        delay = min([at for delays in later for at in delays], default=first)

        def comes_twice() -> bool:
            """One flush does for two calls. Late SQL also comes a whole delay after the second."""
            delays_of(shape, wait, True)
            after_the_call(delay / 2)
            return max(delays_of(shape, _MARGIN * delay + _SLACK, False), default=0) > 0.75 * delay

        if not (delay < _SLACK or comes_twice() or comes_twice()):
            return []
        self._arrivals(sent[-1][0] + _SLACK)
        return [*sent, (delay, shape)]

    def _arrivals(self, seconds: float, until: Collection[str] = ()) -> list[tuple[float, str]]:
        """What comes within so many seconds, or until all of the shapes `until` have come."""
        arrivals, start = self._program.scheduler.unseen.arrivals, time.monotonic()
        arrivals.clear()
        self._program.listen(
            seconds, lambda: bool(until) and {shape for _, shape in arrivals}.issuperset(until)
        )
        return [(at - start, shape) for at, shape in arrivals]

    def writes_to(self, place: str) -> bool:
        """`place` is a table, or a table's column."""
        writes = [each for each in self._statements.values() if each.kind == "data"]
        return _is_named(place, writes) or _is_named(place.rpartition(".")[0] or place, writes)

    def without_its_tables(
        self, changes: dict[str, Change], trial: CallsTrial
    ) -> dict[str, Change]:
        """Without the tables that only background statements write, as a heartbeat does."""
        writes = (each.parsed for each in trial.statements() if each.parsed.kind != "read")
        self._own_writes.update((each.outline, each) for each in writes)
        theirs = [each for each in self._statements.values() if each.kind == "data"]
        for table in [*changes] if theirs else ():
            if _is_named(table, theirs) and not _is_named(table, self._own_writes.values()):
                del changes[table]
                self._program.scheduler.unseen.gap(
                    f"Only background statements write to {table}, so it was not compared."
                )
        self._compared.update(changes)
        return changes


def _is_named(table: str, statements: Collection[ParsedSql]) -> bool:
    name = re.findall(r"\w+", table.lower())[-1:]
    return any(each.words.issuperset(name) for each in statements)
