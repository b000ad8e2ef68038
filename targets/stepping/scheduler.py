"""The scheduler holds each actor's next statement, and lets one through at a time.

After every step it waits until each actor is held, done, blocked in the database, or waiting in its
own code, so that the next choice is made while nothing runs. Each database has a subclass, which
knows how to hold statements and who is blocked.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from ...models.history import Error
from ..actor import START_TIMEOUTS, Actor, Reply, dismiss
from ..scratch_database import Database, Pace
from ..stores.store import TargetDied
from .idle_detection import Processes
from .poller import Poller
from .silences import SilenceLimits
from .statements import Statement
from .stepped_actor import Entry, Script, SteppedActor
from .unseen import CLIENT_WAIT, Unseen

#: Starts the actor with this name, and passes the other two arguments to `Actor.open`.
StartActor = Callable[[str, Database, bool], Actor]

#: How long, after each step, an actor that waits in its own code is given to go on.
_RESUME_SECONDS = 0.02
#: The others wait for a silent actor for at most this share of the timeout.
_LONGEST_SILENCE = 0.7
#: The most polls in `catch_up`. A store's background thread may never stop sending.
_MOST_PENDING = 1000
#: How long a statement may go unanswered before the server is asked whether it is blocked.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0004, 0.02


class Scheduler(ExitStack, ABC):
    #: Whether the actors may share connections, and with them a process and its memory.
    shares_connections = False

    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__()
        self.database, self.timeout = database, timeout
        self.actors: list[SteppedActor] = []
        self.log: list[Entry] = []
        #: Whether to merge a step with its neighbour where no other actor could tell.
        self.reduce = True
        #: Whether to collect source lines and row counts, which only a report needs.
        self.tracing = False
        #: Whether to spend time on making each deadlock end with the same victim.
        self.pins_deadlock_victim = False
        #: Whether timing or the database decided something in the last step, which may not repeat.
        self.chance = False
        #: The last deadlock of this schedule, in words.
        self.cycle = ""
        self.unseen = Unseen()
        #: How often the actors have connected to a server.
        self.connections_opened = 0
        #: Whether this schedule had a step that may have been background, and should be run again.
        self.disturbed = False
        #: With shared connections: what must be at rest between steps. Actors are added to it.
        self.processes = Processes()
        #: Whether to give a silent actor the longest limit. A serial order must not switch early.
        self.waits_longest = False
        #: Called when actors are found to be waiting outside the database.
        self.on_client_wait: Callable[[], None] = lambda: None
        #: Asked when a client names another database of the server than the scratch one.
        self.may_log_in_to: Callable[[str], bool] = lambda name: True
        #: Lets a paused actor go on.
        self.on_resume: Callable[[SteppedActor], None] = lambda actor: None
        self._start_actor = start_actor
        self._started_actors: list[SteppedActor] = []
        self._poller = Poller()
        self._limits = SilenceLimits()
        self.callback(lambda: dismiss(each.process for each in self._started_actors if each.alive))

    @classmethod
    def take_over(cls, scheduler: Scheduler) -> None:
        """Of a shared scheduler: between schedules, turn an ordinary one into one of this class.

        Its ports and sessions stay, since a program connects its pool only once.
        """
        raise NotImplementedError

    @abstractmethod
    def held(self, actor: SteppedActor) -> Statement | None:
        """The statement that waits for this actor's turn."""

    @abstractmethod
    def _connection_for(self, actor: SteppedActor) -> Database:
        """How a new process of this actor is to reach the database."""

    @abstractmethod
    def _release_statement(self, actor: SteppedActor) -> None:
        """Let the actor's held statement go, if it may step or is no longer being stepped."""

    @abstractmethod
    def _activity(self) -> tuple[bool, list[SteppedActor]]:
        """Whether the database is running any statement, and the silent actors: those in an
        operation with no statement held or running, and not known to wait in the client."""

    def _all_blocked(self) -> bool:
        """Whether each running statement waits for a lock that only a later step can free."""
        return True

    def tables_written_by(self, statement: Statement) -> frozenset[str] | None:
        """The tables in which it matters whether this or another uncommitted write comes first.
        None if that may matter anywhere."""
        return None

    def private_steps_commute(self) -> bool:
        """Whether no statement of this schedule could notice one that `is_private`."""
        return False

    def reuse_sessions(self) -> None:
        """From now on, give the session that an actor closes to its next connection, as if new.

        Sessions that were kept before are dropped, as they may predate a change of settings.
        """

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        """Between schedules: end the transactions that actors have left open on a server.

        With `forget_ids`, sessions also drop the ids that they have cached, and with `unlock` the
        locks that outlast a transaction.
        """

    def hear_notifications(self) -> None:
        """Before any actor connects: collect what they send to listeners, for `notifications`."""

    def notifications(self) -> list[tuple[str, str]]:
        """The channel and payload of each that has been delivered since this was last asked."""
        return []

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        """Whether anything but the actors and the sessions `ours` has connected to the server."""
        return False

    def run_losing_reply(self, actor: SteppedActor) -> None:
        """Run the held statement, and if possible keep its answer from the actor."""
        self.step(actor)

    def steps_have_changed(self) -> bool:
        """Whether the last schedule let statements pass that must be steps from now on."""
        return False

    def await_background(self, seconds: float) -> None:
        """Between schedules: learn which statements the program sends when nobody calls it."""

    def cut(self, actor: SteppedActor) -> None:
        """Break the actor's connections. With an embedded database, that means killing it."""
        self.kill(actor, Error("unknown"))

    def _on_message(self, actor: SteppedActor, message: tuple[Any, ...]) -> None:
        actor.answer = message

    def _on_end(self, actor: SteppedActor) -> None:
        """The actor's operation has ended, or its process has."""

    def ensure_actors(self, names: Sequence[str]) -> list[SteppedActor]:
        """Make these the current actors, with a new process for any that has died."""
        for name in names[len(self._started_actors) :]:
            self._started_actors.append(SteppedActor(name))
        self.actors = self._started_actors[: len(names)]
        for actor in self.actors:
            if not actor.alive:
                self._start(actor)
        return self.actors

    def _start(self, actor: SteppedActor) -> None:
        actor.process = self._start_actor(actor.name, self._connection_for(actor), True)
        descriptor, actor.answer, actor.has_sent = actor.process.channel.fileno(), None, False
        self._poller.readers[descriptor] = lambda: self._read(actor)
        self._until(lambda: actor.answer is not None, self.timeout * START_TIMEOUTS)
        if actor.answer is None:
            self._poller.forget(descriptor)
            raise actor.process.too_slow_to_start(self.timeout)
        actor.process.unwrap(actor.answer)

    def reset(self, scripts: Sequence[Script]) -> None:
        self.log, self.cycle, self.unseen.in_this_schedule = [], "", False
        for actor, script in zip(self.actors, scripts, strict=True):
            actor.script, actor.replies, actor.entry = script, [], None

    def enabled(self, actor: SteppedActor) -> bool:
        return not actor.done and (not actor.acting or actor.paused or self.held(actor) is not None)

    def begin(self, actor: SteppedActor, stepping: bool = True) -> None:
        """Start the actor's next operation. `settle` then takes it as far as it may go."""
        actor.acting, actor.stepping, actor.entry = True, stepping, None
        actor.timed_out = False
        pace: Pace = "free" if not stepping else "traced" if self.tracing else "stepped"
        actor.process.begin(*actor.script[len(actor.replies)], pace)

    def step(self, actor: SteppedActor) -> None:
        """Run the actor's next statement, starting its next operation first if need be."""
        self.chance = False
        if not actor.acting:
            self.begin(actor)
        actor.may_step = True
        self._release_statement(actor)
        self._resume(actor)
        self.settle()
        actor.may_step = False

    def go_to_statement(self, actor: SteppedActor) -> None:
        """Take an enabled actor as far as its next statement, which stays held."""
        if not actor.acting:
            self.begin(actor)
            self.settle()
        while actor.paused:
            self._resume(actor)
            self.settle()

    def _resume(self, actor: SteppedActor) -> None:
        if actor.paused:
            actor.paused = False
            self.on_resume(actor)

    def call_freely(self, actor: SteppedActor, calls: Script) -> list[Reply]:
        """Make calls that race with nothing, outside any schedule."""
        actors, log, self.actors, self.log = self.actors, self.log, [actor], []
        actor.script, actor.replies = calls, []
        while not actor.done:
            if actor.acting:
                self.wait_out()
            else:
                self.begin(actor, stepping=False)
                self.settle()
        self.actors, self.log = actors, log
        return actor.replies

    def catch_up(self) -> None:
        """Handle the messages that have arrived since the last step."""
        for _ in range(_MOST_PENDING):
            if not self._poller.poll(0):
                break

    def listen(self, seconds: float, until: Callable[[], bool] = bool) -> None:
        """Handle messages as they arrive, and give nobody a step."""
        self._until(until, seconds)

    def set_free(self, actor: SteppedActor) -> None:
        """Let the rest of the actor's operation run without being held."""
        actor.stepping = False
        self._release_statement(actor)
        self._resume(actor)

    def settle(self) -> None:
        """Wait until nothing runs, or end the schedule at the timeout."""
        start = last_message = time.monotonic()
        pause, waiters = _FIRST_PAUSE, [actor for actor in self.actors if actor.waits_in_client]
        while True:
            running, silent = self._activity()
            silent = [actor for actor in silent if not actor.paused]
            if not running and not silent:
                break
            if pause > _FIRST_PAUSE and self._is_stalled(running, silent, last_message):
                break
            # An actor that is silent while no other runs is just slow, so its time is recorded.
            lone = pause == _LONGEST_PAUSE and len(silent) == 1 and self._is_alone(silent[0])
            place = self._place(silent[0]) if lone else None
            # A short timeout makes select slower, so it is used only if a statement may be blocked.
            if self._poller.poll(pause if running and not silent else _LONGEST_PAUSE):
                if lone:
                    self._limits.ended_by_itself(place, time.monotonic() - last_message)
                last_message, pause = time.monotonic(), _FIRST_PAUSE
            else:
                pause = min(pause * 2, _LONGEST_PAUSE)
            if time.monotonic() - start > self.timeout and any(self._activity()):
                self.give_up(f"It was given {self.timeout:g} s")
                return
        if waiters:
            # The step may have freed a lock in the client, so its waiters get time to go on.
            self.chance = True
            if self._until(lambda: not all(w.waits_in_client for w in waiters), _RESUME_SECONDS):
                self.settle()

    def _is_stalled(self, running: bool, silent: list[SteppedActor], last_message: float) -> bool:
        """Whether every actor that has not answered is waiting, in the database or the client."""
        if running and not self._all_blocked():
            return False
        if not silent:
            return True
        if all(actor.done or actor in silent for actor in self.actors):
            return False
        if time.monotonic() - last_message < max(map(self._silence_limit, silent)):
            return False
        self._note_client_wait(silent)
        return True

    def _note_client_wait(self, silent: list[SteppedActor]) -> None:
        for actor in silent:
            self._limits.exceeded(self._place(actor), self._is_alone(actor))
            actor.waits_in_client, actor.may_step, self.chance = True, False, True
        if not all(actor.waits_for for actor in silent):
            self.unseen.gap(CLIENT_WAIT)
            self.on_client_wait()

    def _silence_limit(self, actor: SteppedActor) -> float:
        most = self.timeout * _LONGEST_SILENCE
        if self.waits_longest and not actor.listens:
            return most
        place, alone = self._place(actor), self._is_alone(actor)
        return min(self._limits.limit(place, alone, actor.listens), most)

    def _place(self, actor: SteppedActor) -> Hashable:
        """Where the actor is in its operation, as far as its last statement tells."""
        last = actor.entry and actor.entry.statement
        return actor.name, actor.process.doing, last and last.parsed.shape

    def _is_alone(self, actor: SteppedActor) -> bool:
        return not any(other.acting for other in self.actors if other is not actor)

    def wait_out(self) -> None:
        """No actor can be given a turn. Wait for one to go on by itself, or report them stuck.

        Even a wait for a lock that nobody will free can end, by a `lock_timeout`.
        """
        ended = sum(len(actor.replies) for actor in self.actors)

        def moved() -> bool:
            more = sum(len(actor.replies) for actor in self.actors) > ended
            return more or any(map(self.enabled, self.actors))

        if self._until(moved, self.timeout):
            self.settle()
        else:
            self.give_up(f"It was given {self.timeout:g} s after nobody else could go on")

    def give_up(self, why: str, suspects: Sequence[SteppedActor] = ()) -> None:
        """End the schedule. The suspects' operations are stuck, and the others' are unknown.

        By default, the suspects are the actors that are not just waiting for a turn.
        """
        acting = [actor for actor in self.actors if actor.acting]
        suspects = suspects or [actor for actor in acting if not self.enabled(actor)] or acting
        for actor in acting:
            if actor in suspects:
                waits = f", waiting for {', '.join(actor.waits_for)}" if actor.waits_for else ""
                self._poller.forget(actor.process.channel.fileno())
                reply = actor.process.give_up(why + waits, self.last_statement_text(actor))
                self._end(actor, reply)
            else:
                self.kill(actor, Error("unknown"))
        for actor in self.actors:
            actor.script = ()

    def kill(self, actor: SteppedActor, error: Error) -> None:
        self._poller.forget(actor.process.channel.fileno())
        reply = actor.process.abandon(error)
        if actor.acting:
            self._end(actor, reply)
        else:
            self._on_end(actor)

    def last_statement_text(self, actor: SteppedActor) -> str:
        """A sentence about the actor's last statement, to append to an error."""
        ran = [e.statement for e in self.log if e.actor == actor.name and e.statement is not None]
        own = [each for each in ran if each.parsed.shape != "(autocommit)"]
        if not own:
            return " It had sent no statement."
        return f" Its last statement: {' '.join(own[-1].sql.split())[:300]}"

    def note(self, actor: SteppedActor, **fields: Any) -> Entry:
        actor.entry = Entry(actor.name, len(actor.replies), **fields)
        self.log.append(actor.entry)
        return actor.entry

    def note_sent(self, actor: SteppedActor, statement: Statement) -> None:
        """The statement has gone to the database, which uses up the actor's step."""
        actor.may_step, actor.sent_during_others = False, not self._is_alone(actor)
        actor.has_sent = True
        self.note(actor, statement=statement, source=actor.process.where() if self.tracing else "")

    def _read(self, actor: SteppedActor) -> None:
        message = actor.process.channel.receive()
        actor.waits_in_client = False
        if message[0] in ("gone", "died", "fatal"):
            self._poller.forget(actor.process.channel.fileno())
        if message[0] == "gone":
            actor.process.end()
        if message[0] == "paused":
            actor.paused = True
            if actor.may_step or not actor.stepping:
                self._resume(actor)
            return
        if not actor.acting or message[0] not in ("done", "gone", "died", "fatal"):
            self._on_message(actor, message)
            return
        try:
            reply = actor.process.reply(message)
        except TargetDied as death:
            first, _, log = str(death).partition("\n")
            text = f"{first}{self.last_statement_text(actor)}\n{log}".strip()
            reply = actor.process.abandon(Error("failed", text))
        self._end(actor, reply)

    def _end(self, actor: SteppedActor, reply: Reply) -> None:
        (actor.entry or self.note(actor)).returned = True
        if actor.timed_out and reply.error is not None and reply.error.kind != "stuck":
            reply = reply._replace(error=Error("unknown", reply.error.message))
        actor.replies.append(reply)
        actor.acting = actor.stepping = actor.may_step = actor.waits_in_client = False
        actor.waits_for, actor.paused = (), False
        self._on_end(actor)

    def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._poller.poll(left)
        return True
