"""The statement holder for a program. A step runs from one `Action` to the next.

It runs in the actor, which is the program's parent and so may read its memory. Whenever the actor
would wait, for a reply or for a message, it answers the program's system calls meanwhile.
"""

from __future__ import annotations

import fcntl
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...channel import Channel
from ...file_locks import LOCK_CALLS
from ...processes import Program
from ...scratch_database import Pace, StatementHolder
from ...seccomp import Listener, Rule, SystemCall, start_filtered
from ..paths import path_of
from .locks import FRAME_HEADER_BYTES, Action, Lock, Locks
from .sql_log import SqlLog

RULES = (
    *LOCK_CALLS,
    Rule("pwrite", 2, FRAME_HEADER_BYTES),
    Rule("nanosleep"),
    # With no flags: a busy handler sleeps for a length of time, not until a moment.
    Rule("clock_nanosleep", 1, 0),
)
_SHARING = (
    "One process used several connections to the database. Those share their locks without the "
    "kernel, so where their transactions overlap, some were not stepped."
)


class _Request(NamedTuple):
    lock: Lock
    action: Action | None


class _Held(NamedTuple):
    call: SystemCall
    #: None for a busy handler's sleep.
    action: Action | None
    lock: Lock | None = None
    #: See `Locks.read_state`.
    read_state: bytes = b""


class ProgramHolder(StatementHolder):
    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        self.url, self._channel, self._file = url, channel, path_of(url).resolve()
        self._locks, self._sql = Locks(self._file), SqlLog(self._file, thread_name)
        self._listener: Listener
        #: False until the program has been started, and again once it has ended.
        self._listening = False
        self._holding = self._idle = self._in_step = self._really_waits = False
        self._held: _Held | None = None
        self._while_held = select.poll()
        self._while_held.register(channel, select.POLLIN)
        #: The lock request that was let through last, until we have seen how it went.
        self._requested: _Request | None = None
        #: The same, if it was refused or its snapshot was out of date.
        self._failed: _Request | None = None
        #: The actions that SQLite is about to repeat within the step that is running.
        self._repeats: list[Action] = []
        self._calls = self._steps = self._steps_since_failure = 0
        #: Messages that will go to the scheduler with the next one, so that it wakes only once.
        self._unsent: list[tuple[Any, ...]] = []

    def start_program(
        self, start: Callable[[dict[str, str]], Program], environment: dict[str, str]
    ) -> Program:
        program, self._listener = start_filtered(
            lambda: start(self._sql.preloading(environment)), RULES
        )
        self._listening = True
        self._while_held.register(self._listener, select.POLLIN)
        return program

    def begin_call(self, pace: Pace) -> None:
        self._holding, self._idle = pace != "free", False
        self._failed, self._repeats, self._steps_since_failure = None, [], 0
        self._calls += 1
        self._sql.record(pace == "traced")

    def end_call(self) -> None:
        with suppress(OSError):
            self._see_how_it_went()
        self._end_step()
        self._sql.record(False)
        self._holding, self._idle = False, True
        while self._locks.other_databases:
            self._unsent.append(("other file", self._locks.other_databases.pop()))
        if self._unsent:
            self._send()

    def await_message(self) -> None:
        while not self.select([self._channel], [], None)[0]:
            pass

    def select(
        self, readers: Sequence[Any], writers: Sequence[Any], seconds: float | None
    ) -> tuple[list[Any], list[Any]]:
        """While a call is held it does not return, so an operation cannot end before its step."""
        waiting = select.poll()
        for each in readers:
            waiting.register(each, select.POLLIN)
        for each in writers:
            waiting.register(each, select.POLLOUT)
        listener = self._listener.fileno() if self._listening else -1
        if self._listening:
            waiting.register(listener, select.POLLIN)
        while True:
            if self._held is not None:
                ready = dict(self._while_held.poll())
                if self._channel.fileno() in ready:
                    self._obey(self._held, self._channel.receive()[0])
                    continue
            else:
                ready = dict(waiting.poll(None if seconds is None else seconds * 1000))
                if len(ready) != 1 or listener not in ready:
                    readable = [each for each in readers if each.fileno() in ready]
                    return readable, [each for each in writers if each.fileno() in ready]
            if (call := self._listener.receive(ready[listener])) is not None:
                try:
                    self._on_call(call)
                except OSError:
                    # The process has ended, or the call has a bad argument and will fail by itself.
                    self._listener.answer(call)
            if self._listener.ended:
                self._listening = False
                waiting.unregister(listener)
                self._while_held.unregister(listener)

    def _on_call(self, call: SystemCall) -> None:
        if self._held is not None and call.thread == self._held.call.thread:
            # Before Linux 5.19, a signal makes a held call start again.
            self._held = self._held._replace(call=call)
            return
        if self._requested and self._requested.lock.call.thread == call.thread:
            self._see_how_it_went()
        # Even a routine call could hide how another thread's request went.
        lock = self._locks.lock_in(call, skips_routine=self._requested is None)
        if lock:
            self._see_how_it_went()
        elif call.name == "fcntl":
            self._listener.answer(call)
            return
        sleeps = call.name.endswith("nanosleep")
        if sleeps and self._failed and self._failed.lock.call.thread == call.thread:
            self._on_busy_handler(call, self._failed)
            return
        action = self._locks.action_of(lock) if lock else None
        action = Action.COMMIT if self._locks.is_commit(call) else action
        if action in self._repeats:
            del self._repeats[: self._repeats.index(action) + 1]
        elif action and self._holding and self._held is None:
            self._hold(call, action, lock)
            return
        elif action and self._holding:
            self._channel.send("gap", _SHARING)
        elif action and self._idle:
            self._channel.send("stray", action.value)
        self._let_run(call, action, lock)

    def _on_busy_handler(self, sleep: SystemCall, failed: _Request) -> None:
        """A thread that sleeps just after it failed to get a lock is going to try again."""
        self._failed = None
        self._repeats = [Action.READ] * (failed.action == Action.WRITE)
        self._repeats += [failed.action] if failed.action else []
        if failed.action == Action.WRITE and self._locks.is_stale:
            self._listener.answer(sleep, run=False)
        elif self._holding and self._held is None and not self._really_waits:
            self._held = _Held(sleep, None)
            self._report_released()
            self._send(("busy",))
        else:
            self._listener.answer(sleep)

    def _hold(self, call: SystemCall, action: Action, lock: Lock | None) -> None:
        state = self._locks.read_state(lock) if lock and action == Action.READ else b""
        # Pools open their connections as they go, so look again now and then.
        if self._calls.bit_count() == 1 and self._locks.connections(call) > 1:
            self._channel.send("gap", _SHARING)
        self._end_step()
        if action == Action.COMMIT and lock and lock.in_shm:
            self._unsent.append(("visible",))
        self._held, self._in_step = _Held(call, action, lock, state), True
        self._failed, self._repeats, self._really_waits = None, [], False
        self._steps += 1
        self._steps_since_failure += 1
        self._send(
            ("action", action.name, self._steps_since_failure, *self._sql.running(call.thread))
        )

    def _obey(self, held: _Held, order: str) -> None:
        """The order `go` runs a step, `wait` lets a busy handler sleep, and others end stepping."""
        self._held, self._really_waits = None, order == "wait"
        self._holding &= order in ("go", "wait")
        if held.action is None:
            # The lock has been freed since, so there is nothing to sleep for.
            self._listener.answer(held.call, run=order != "go")
            return
        if held.lock and held.read_state and held.read_state != self._locks.read_state(held.lock):
            self._repeats = [Action.READ]
        self._let_run(held.call, held.action, held.lock)

    def _let_run(self, call: SystemCall, action: Action | None, lock: Lock | None) -> None:
        if lock is not None:
            self._locks.give_up(lock)
            if lock.type != fcntl.F_UNLCK:
                self._requested = _Request(lock, action)
        self._listener.answer(call)

    def _see_how_it_went(self) -> None:
        """The kernel does not tell us a call's result, so look at which locks the program has."""
        if (request := self._requested) is None:
            return
        self._requested, (lock, action) = None, request
        self._locks.is_stale &= action != Action.WRITE
        if granted := self._locks.was_granted(lock):
            self._locks.take(lock, action)
        # A connection that closes in WAL mode tries for a lock, and does not mind a refusal.
        refused = not granted and (lock.in_shm or action is not None or self._locks.writing)
        if refused or (action == Action.WRITE and self._locks.is_stale):
            self._failed = request
        elif action or not self._failed or not self._failed.action:
            self._failed = None

    def _end_step(self) -> None:
        ended = self._sql.ended()
        if not (self._in_step and self._holding):
            self._in_step = False
            return
        self._in_step, error = False, None
        if self._failed and (self._failed.action or self._locks.writing):
            stale = self._failed.action == Action.WRITE and self._locks.is_stale
            error = "SQLITE_BUSY_SNAPSHOT" if stale else "SQLITE_BUSY"
            self._steps_since_failure = 0
        self._report_released()
        self._unsent.append(("ran", error, -1, self._locks.writing or self._locks.reading))
        if ended:
            self._unsent.append(("sql", *ended))

    def _report_released(self) -> None:
        if self._locks.released():
            self._unsent.append(("released",))

    def _send(self, *last: tuple[Any, ...]) -> None:
        messages, self._unsent = [*self._unsent, *last], []
        self._channel.send("several", messages)
