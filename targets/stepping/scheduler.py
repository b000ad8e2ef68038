"""The scheduler holds each actor's next statement, and lets one through at a time.

After every step it waits until each actor is held, done, blocked in the database, or waiting in its
own code, so that the next choice is made while nothing runs. The database's `Interceptor` holds the
statements, and a `Policy` says whose they are.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ...models.history import Error
from ..actor import START_TIMEOUTS, Actor, Reply, dismiss
from ..scratch_database import Database, Pace
from ..stores.store import TargetDied
from .footprint import NOTHING
from .interceptor import Interceptor
from .own_connections import OwnConnections
from .state import SchedulerState
from .stepped_actor import Script, SteppedActor

#: Starts the actor with this name, and passes the other two arguments to `Actor.open`.
StartActor = Callable[[str, Database, bool], Actor]

#: The most polls in `catch_up`. A store's background thread may never stop sending.
_MOST_PENDING = 1000


class Scheduler(SchedulerState, ExitStack):
    def __init__(
        self, kind: type[Interceptor], database: Database, start_actor: StartActor, timeout: float
    ) -> None:
        super().__init__(database, timeout)
        self._start_actor = start_actor
        self._started_actors: list[SteppedActor] = []
        self.callback(lambda: dismiss(each.process for each in self._started_actors if each.alive))
        self.interceptor = interceptor = self.enter_context(kind(self))
        self.policy = OwnConnections(self, interceptor)
        # The database alone answers these, and `Interceptor` describes them.
        self.held = interceptor.held
        self.reuse_sessions = interceptor.reuse_sessions
        self.reset_sessions = interceptor.reset_sessions
        self.hear_notifications = interceptor.hear_notifications
        self.notifications = interceptor.notifications
        self.saw_outside_connections = interceptor.saw_outside_connections

    def share_connections(self) -> None:
        """Between schedules: stop telling the actors apart by their URLs.

        Their ports and sessions stay, since a program connects its pool only once.
        """
        self.policy = self.interceptor.shared_policy()

    def ensure_actors(self, names: Sequence[str]) -> list[SteppedActor]:
        """Make these the current actors, with a new process for any that has died."""
        self._started_actors += map(SteppedActor, names[len(self._started_actors) :])
        self.actors = self._started_actors[: len(names)]
        for actor in self.actors:
            if not actor.alive:
                self._start(actor)
        return self.actors

    def _start(self, actor: SteppedActor) -> None:
        if hasattr(actor, "process"):
            # It may have died with a process that it shared, and not have been read since.
            self.poller.forget(actor.process.channel.fileno())
            actor.process.end()
        self.housekeeping = True
        actor.process = self._start_actor(actor.name, self.interceptor.connection_for(actor), True)
        descriptor, actor.answer, actor.has_sent = actor.process.channel.fileno(), None, False
        self.poller.readers[descriptor] = lambda: self._read(actor)
        self.poller.until(lambda: actor.answer is not None, self.timeout * START_TIMEOUTS)
        if actor.answer is None:
            self.poller.forget(descriptor)
            raise actor.process.too_slow_to_start(self.timeout)
        self.processes.watch(actor.process.unwrap(actor.answer)[1] or os.getpid())
        self.housekeeping = False

    def reset(self, scripts: Sequence[Script]) -> None:
        if self.shares_connections:
            self.catch_up()
        self.policy.before_schedule()
        self.interceptor.begin_schedule()
        self.log, self.cycle, self.unseen.in_this_schedule = [], "", False
        for actor, script in zip(self.actors, scripts, strict=True):
            actor.script, actor.replies, actor.entry = script, [], None

    def steps_have_changed(self) -> bool:
        """Whether the last schedule has changed which statements are steps."""
        return self.interceptor.end_schedule() or self.policy.found_background

    def enabled(self, actor: SteppedActor) -> bool:
        return not actor.done and (not actor.acting or actor.paused or self.held(actor) is not None)

    def begin(self, actor: SteppedActor, stepping: bool = True) -> None:
        """Start the actor's next operation. `settle` then takes it as far as it may go."""
        self.policy.before_call(actor)
        actor.acting, actor.stepping, actor.entry, actor.timed_out = True, stepping, None, False
        pace: Pace = "free" if not stepping else "traced" if self.tracing else "stepped"
        actor.process.begin(*actor.script[len(actor.replies)], pace)

    def step(self, actor: SteppedActor) -> None:
        """Run the actor's next statement, starting its next operation first if need be.

        With shared connections, starting is a step of its own: it decides the order in a pool's
        queue.
        """
        self.chance, self.outside_statements = False, NOTHING
        self.policy.before_step()
        if starts := not actor.acting:
            self.begin(actor)
        if not (starts and self.shares_connections):
            actor.may_step = True
            self.interceptor.release(actor)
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

    def set_free(self, actor: SteppedActor) -> None:
        """Let the rest of the actor's operation run without being held."""
        self.policy.on_move(actor)
        actor.stepping = False
        self.interceptor.release(actor)
        self._resume(actor)

    def _resume(self, actor: SteppedActor) -> None:
        if actor.paused:
            self.policy.on_move(actor)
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
            if not self.poller.poll(0):
                break

    def listen(self, seconds: float, until: Callable[[], bool] = bool) -> None:
        """Handle messages as they arrive, and give nobody a step."""
        self.poller.until(until, seconds)

    def await_background(self, seconds: float) -> None:
        """Between schedules: learn which statements the program sends when nobody calls it."""
        self.listen(seconds if self.shares_connections else 0)

    def settle(self) -> None:
        """Wait until nothing runs, or end the schedule at the timeout."""
        if not self.policy.settle():
            self.give_up(f"It was given {self.timeout:g} s")
        self.interceptor.after_settling()

    def wait_out(self) -> None:
        """No actor can be given a turn. Wait for one to go on by itself, or report them stuck.

        Even a wait for a lock that nobody will free can end, by a `lock_timeout`.
        """
        ended = sum(len(actor.replies) for actor in self.actors)

        def moved() -> bool:
            more = sum(len(actor.replies) for actor in self.actors) > ended
            return more or any(map(self.enabled, self.actors))

        if self.interceptor.retry_waiters():
            self.settle()
        elif not self.policy.wait_until(moved, self.settle):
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
                self.poller.forget(actor.process.channel.fileno())
                reply = actor.process.give_up(why + waits, self.last_statement_text(actor))
                self.policy.on_reply(actor, reply)
            else:
                self.kill(actor, Error("unknown"))
        for actor in self.actors:
            actor.script = ()

    def kill(self, actor: SteppedActor, error: Error) -> None:
        self.poller.forget(actor.process.channel.fileno())
        reply = actor.process.abandon(error)
        if actor.acting:
            self.policy.on_reply(actor, reply)
        else:
            self.interceptor.on_end(actor)

    def cut(self, actor: SteppedActor) -> None:
        """Break the actor's connections. With an embedded database, that means killing it."""
        self.policy.on_move(actor)
        if not self.interceptor.cut(actor):
            self.kill(actor, Error("unknown"))

    def run_losing_reply(self, actor: SteppedActor) -> None:
        """Run the held statement, and if possible keep its answer from the actor."""
        if not self.interceptor.lose_reply(actor):
            self.step(actor)

    def _read(self, actor: SteppedActor) -> None:
        message = actor.process.channel.receive()
        actor.waits_in_client = False
        if is_last := message[0] in ("gone", "died", "fatal"):
            self.poller.forget(actor.process.channel.fileno())
        if message[0] == "gone":
            actor.process.end()
        if message[0] == "paused":
            actor.paused = True
            if actor.may_step or not actor.stepping:
                self._resume(actor)
        elif actor.acting and (is_last or message[0] == "done"):
            try:
                reply = actor.process.reply(message)
            except TargetDied as death:
                first, _, log = str(death).partition("\n")
                text = f"{first}{self.last_statement_text(actor)}\n{log}".strip()
                reply = actor.process.abandon(Error("failed", text))
            self.policy.on_reply(actor, reply)
        else:
            for each in message[1] if message[0] == "several" else [message]:
                self.interceptor.on_message(actor, each)
