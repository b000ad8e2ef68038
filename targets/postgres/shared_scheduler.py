"""The scheduler for calls that share a URL, a pool or a connection.

A connection no longer tells whose a statement is. So only one thing moves at a time: a call starts,
a held statement goes to the server, or a call that was blocked gets its answer. Once the program
has come to rest, the statements that it has sent belong to whoever just moved, or to a call that
was waiting inside the program and has been woken.

A statement that arrives while nobody moves is background, such as a poller's, and is let through.
Its shape is remembered, without its lists of values. A later statement of that shape is a step only
if a call waits for it.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Hashable, Sequence
from typing import cast

from ..actor import Reply
from ..scratch_database import Database
from ..stepping.attribution import Attribution
from ..stepping.idle_detection import SILENCE
from ..stepping.scheduler import Scheduler, StartActor
from ..stepping.statements import Statement
from ..stepping.stepped_actor import Script, SteppedActor
from ..stepping.unseen import PARALLEL_STATEMENTS
from .connection import ProxiedConnection
from .scheduler import PostgresScheduler
from .session import AUTOCOMMIT, Session
from .shared_session import SharedSession

_FIRST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.005
#: How long a statement may go unanswered before the server is asked whether it is blocked.
_MAY_BE_BLOCKED = 0.0006
#: How long a program gets to come to rest, and how long once it has failed to so often in a row.
_TO_REST, _IF_RESTLESS, _RESTLESS = 2.0, 0.02, 3
#: A background statement that takes longer than this, such as a long poll, is not waited for.
_LONGEST_BACKGROUND = 0.05
#: The most background statements that are let through after a step. A poller may never pause.
_MOST_PASSED = 8
#: A lone call that stays silent for so long is waiting for the statement that is being held.
_NEEDS_IT = 0.5
#: After a disturbed schedule: how long to listen for a poller, and how many times at most.
_LISTEN_SECONDS, _LISTENS = 1.2, 2


class SharedScheduler(PostgresScheduler):
    shares_connections = True

    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        self._begin_sharing()

    @classmethod
    def take_over(cls, scheduler: Scheduler) -> None:
        scheduler.__class__ = cls
        assert isinstance(scheduler, cls)
        scheduler._begin_sharing()
        scheduler.processes.watch(os.getpid())
        for connection in scheduler._open_connections():
            SharedSession.take_over(connection.session, scheduler._on_unstepped)

    def _begin_sharing(self) -> None:
        self._attribution = Attribution()
        self._movers: list[SteppedActor] = []
        #: The actors that wait inside the program, in the order in which they began to.
        self._waiters: list[SteppedActor] = []
        #: A call has ended only when the statements that follow its reply have run too.
        self._replies: dict[SteppedActor, Reply] = {}
        #: The actors that have used their own URLs, and those whose URLs others have used.
        self._use_own_url: set[SteppedActor] = set()
        self._lend_url: set[SteppedActor] = set()
        self._found_background = False
        #: The shapes that have disturbed this schedule.
        self._suspects: set[str] = set()
        self._listens_left = _LISTENS
        #: Set while statements are expected that are neither a call's nor background.
        self._housekeeping = False
        self._restless = 0
        #: Since when the program has been at rest with a mover that has sent nothing.
        self._silent_since: float | None = None

    def _new_session(self, actor: SteppedActor) -> Session:
        parts = self, actor, self._inspector, self._on_answer
        return SharedSession(*parts, on_unstepped=self._on_unstepped)

    def _start(self, actor: SteppedActor) -> None:
        if hasattr(actor, "process"):
            # It may have died with a process that it shared, and not have been read since.
            self._poller.forget(actor.process.channel.fileno())
            actor.process.end()
        self._housekeeping = True
        super()._start(actor)
        assert actor.answer is not None
        self.processes.watch(actor.answer[1] or os.getpid())
        self._housekeeping = False

    def _sessions(self) -> list[tuple[ProxiedConnection, SharedSession]]:
        return [(each, cast(SharedSession, each.session)) for each in self._open_connections()]

    def _owned_by(self, actor: SteppedActor) -> list[ProxiedConnection]:
        return [each for each, session in self._sessions() if session.owner is actor]

    def _owners(self) -> dict[int, SteppedActor]:
        return {session.pid: session.owner for _, session in self._sessions() if session.owner}

    def _holding(self, actor: SteppedActor) -> list[ProxiedConnection]:
        held = [c for c, s in self._sessions() if s.held and s.decided and s.owner is actor]
        # Parallel statements arrive in any order, and must be stepped in the same one each time.
        return sorted(held, key=_held_order) if len(held) > 1 else held

    def reset(self, scripts: Sequence[Script]) -> None:
        self.catch_up()
        self._let_background_finish()
        suspects, self._suspects = self._suspects, set()
        if suspects and self._listens_left:
            self._listens_left -= 1
            self._until(lambda: not suspects.isdisjoint(self.unseen.background), _LISTEN_SECONDS)
            self._let_background_finish()
        super().reset(scripts)
        self._found_background = self.disturbed = False

    def steps_have_changed(self) -> bool:
        return super().steps_have_changed() or self._found_background

    def await_background(self, seconds: float) -> None:
        self.listen(seconds)

    def _let_background_finish(self) -> None:
        def is_idle() -> bool:
            return not any(c.busy or (s.in_block and not s.owner) for c, s in self._sessions())

        self._until(is_idle, _LONGEST_BACKGROUND)

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        self._let_background_finish()
        self._housekeeping = True
        super().reset_sessions(forget_ids, unlock)
        self._housekeeping = False

    def _cut_leaks(self, own: list[ProxiedConnection]) -> None:
        """A pool that all calls share may rightly be large."""

    def begin(self, actor: SteppedActor, stepping: bool = True) -> None:
        if not self._movers:
            self._poller.poll(0)
        self._movers.append(actor)
        super().begin(actor, stepping)
        self._attribution.begin(actor)

    def step(self, actor: SteppedActor) -> None:
        """Starting a call is a step of its own, since it decides the order in a pool's queue."""
        self.chance = False
        self._poller.poll(0)
        while self._assign():
            pass
        if actor.acting:
            super().step(actor)
        else:
            self.begin(actor)
            self.settle()

    def note_sent(self, actor: SteppedActor, statement: Statement) -> None:
        super().note_sent(actor, statement)
        self._move(actor)
        if statement.parsed is not AUTOCOMMIT:
            self._attribution.advance(actor, statement.parsed.outline)

    def set_free(self, actor: SteppedActor) -> None:
        self._move(actor)
        super().set_free(actor)

    def cut(self, actor: SteppedActor) -> None:
        self._move(actor)
        for connection in self._owned_by(actor):
            connection.cut()

    def _resume(self, actor: SteppedActor) -> None:
        if actor.paused:
            self._move(actor)
        super()._resume(actor)

    def _move(self, actor: SteppedActor) -> None:
        if actor.acting and actor not in self._movers:
            self._movers.append(actor)

    def _release_statement(self, actor: SteppedActor) -> None:
        held = self._holding(actor)
        if not any(each.stepping for each in self.actors):
            held = list(self._open_connections())
        elif len(held) > 1 and actor.stepping:
            self.unseen.gap(PARALLEL_STATEMENTS)
        for connection in held:
            connection.advance()

    def _end(self, actor: SteppedActor, reply: Reply) -> None:
        if actor.alive:
            self._note_progress(actor)
            self._replies[actor] = reply
            self._move(actor)
        else:
            super()._end(actor, self._replies.pop(actor, reply))

    def _on_end(self, actor: SteppedActor) -> None:
        super()._on_end(actor)
        self._movers = [each for each in self._movers if each is not actor]
        self._release_statement(actor)

    def settle(self) -> None:
        deadline, passed = time.monotonic() + self.timeout, 0
        while self._await_rest(deadline):
            if (passed < _MOST_PASSED or self._silent_movers()) and self._assign():
                passed += 1
            elif self._assign(let_through=False) or self._await_silent_movers():
                continue
            elif not (self._await_late_sql() or self._wake_one()):
                break
        else:
            self.give_up(f"It was given {self.timeout:g} s")
        self._end_calls()
        self._movers, self._silent_since = [], None

    def wait_out(self) -> None:
        deadline, ended = time.monotonic() + self.timeout, sum(len(a.replies) for a in self.actors)
        while (left := deadline - time.monotonic()) > 0:
            if self._poller.poll(left):
                self.settle()
            more = sum(len(actor.replies) for actor in self.actors) > ended
            if more or any(map(self.enabled, self.actors)):
                return
        self.give_up(f"It was given {self.timeout:g} s after nobody else could go on")

    def _await_rest(self, deadline: float) -> bool:
        """Wait until the program sleeps and the server runs nothing. False at the deadline."""
        start = last_message = time.monotonic()
        pause = _FIRST_PAUSE
        while (now := time.monotonic()) < deadline:
            impatient = now - start > _LONGEST_BACKGROUND
            busy = [
                connection
                for connection, session in self._sessions()
                if connection.busy and not (impatient and _runs_background(session))
            ]
            quiet = now - last_message
            if quiet >= SILENCE and (not busy or (quiet > _MAY_BE_BLOCKED and self._blocked(busy))):
                rests = self.processes.at_rest()
                limit = _IF_RESTLESS if self._restless >= _RESTLESS else _TO_REST
                if rests or now - start > min(limit, self.timeout / 4):
                    if not self._poller.poll(0):
                        self._restless = 0 if rests else self._restless + 1
                        return True
                    last_message = time.monotonic()
                    continue
            if self._poller.poll(max(pause, _MAY_BE_BLOCKED * bool(busy))):
                last_message, pause = time.monotonic(), _FIRST_PAUSE
            else:
                pause = min(pause * 2, _LONGEST_PAUSE)
        return False

    def _blocked(self, busy: list[ProxiedConnection]) -> bool:
        if not self._are_blocked(busy):
            return False
        for connection, session in self._sessions():
            # The step that frees it also answers its own call, and the two must not move at once.
            connection.delays_replies |= connection in busy and session.owner is not None
        return True

    def _wake_one(self) -> bool:
        """Give one call the answer to a statement that was blocked."""
        woken = [(c, s.actor) for c, s in self._sessions() if c.delays_replies and not c.busy]
        if not woken:
            return False
        connection, actor = min(woken, key=lambda each: each[1].name)
        self._end_calls()
        self._movers, connection.delays_replies = [actor] * actor.acting, False
        connection.advance()
        return True

    def _end_calls(self) -> None:
        for actor in [each for each in self._replies if not self._has_statement(each)]:
            if actor.stepping and actor.late_sql_seconds:
                self._attribution.end(actor)
            super()._end(actor, self._replies.pop(actor))

    def _may_send_late_sql(self, actor: SteppedActor) -> bool:
        has_replied = actor in self._replies and not self._has_statement(actor)
        if not (has_replied and actor.late_sql_seconds):
            return False
        return not (actor.stepping and self._attribution.always_ends_here(actor))

    def _await_late_sql(self) -> bool:
        """A call may sleep after its reply, and then go on. False once none is likely to."""
        late = [each.late_sql_seconds for each in self._movers if self._may_send_late_sql(each)]
        if not late or (left := max(late) - self._silence()) <= 0:
            return False
        self._poller.poll(min(left, _LONGEST_BACKGROUND))
        return True

    def _has_statement(self, actor: SteppedActor) -> bool:
        return any(
            (session.held and session.decided) or session.running or connection.delays_replies
            for connection, session in self._sessions()
            if session.owner is actor
        )

    def _is_silent(self, actor: SteppedActor) -> bool:
        going = actor.acting and not actor.paused and actor not in self._replies
        return going and not self._has_statement(actor)

    def _silent_movers(self) -> list[SteppedActor]:
        return [each for each in self._movers if not each.waits_in_client and self._is_silent(each)]

    def _silence(self) -> float:
        self._silent_since = self._silent_since or time.monotonic()
        return time.monotonic() - self._silent_since

    def _await_silent_movers(self) -> bool:
        """A mover may sleep, or call another service. False once none is worth waiting for."""
        if not (silent := self._silent_movers()):
            return False
        if all(actor.done or actor in silent for actor in self.actors):
            limit = math.inf
        else:
            limit = max(map(self._silence_limit, silent))
        if (left := limit - self._silence()) > 0:
            self._poller.poll(min(left, _LONGEST_BACKGROUND))
            return True
        self._waiters = [*self._still_waiting(), *silent]
        self._note_client_wait(silent)
        self._silent_since = None
        return False

    def _still_waiting(self) -> list[SteppedActor]:
        return [actor for actor in self._waiters if actor.waits_in_client]

    def _silence_limit(self, actor: SteppedActor) -> float:
        if self._is_alone(actor) or self.waits_longest or self._restless:
            return super()._silence_limit(actor)
        return min(self._limits.limit_at_rest(self._place(actor)), self.timeout / 2)

    def _place(self, actor: SteppedActor) -> Hashable:
        return self._attribution.place(actor), super()._place(actor)

    def _note_progress(self, actor: SteppedActor) -> None:
        if actor in self._movers and not actor.waits_in_client:
            self._limits.ended_by_itself(self._place(actor), self._silence())
            self._silent_since = None

    def _on_unstepped(self, statement: Statement) -> None:
        if not self._housekeeping and not any(actor.acting for actor in self.actors):
            self._learn_background(statement)

    def _learn_background(self, statement: Statement) -> None:
        parsed = statement.parsed
        if parsed.kind != "end" and self.unseen.add_background(parsed):
            self._attribution.forget(parsed.outline)
            self._found_background = True

    def _assign(self, let_through: bool = True) -> bool:
        """Give the new statements their owners. True as soon as one has gone to the server."""
        new = [(c, s) for c, s in self._sessions() if s.held and not s.decided]
        known = self.unseen.background
        new.sort(key=lambda each: (_held_order(each[0])[0] in known, _held_order(each[0])))
        for connection, session in new:
            if (statement := session.held) is None or connection.delays_replies:
                continue
            shape, candidates = statement.parsed.outline, [*self._still_waiting(), *self._movers]
            if not candidates:
                self._learn_background(statement)
            if shape in known and statement.parsed.kind == "begin":
                # It takes no lock and no snapshot, and nothing would tell a poller's from a call's.
                candidates = []
            elif shape in known:
                candidates = [each for each in candidates if self._waits_for(each, shape)]
                if not candidates and self._may_yet_need_it():
                    continue
            if candidates:
                self._give(session, self._likeliest(candidates, session, shape), shape)
            elif let_through:
                session.give_to(None)
            else:
                continue
            if session.owner is None or not session.owner.stepping:
                connection.advance()
                return True
        return False

    def _waits_for(self, actor: SteppedActor, shape: str) -> bool:
        """Whether a statement that looks like background is this actor's after all."""
        if not (self._is_silent(actor) or self._may_send_late_sql(actor)):
            return False
        if actor.waits_in_client:
            return self._attribution.sends_next(actor, shape)
        if self._attribution.ever_sends(actor, shape):
            return True
        return self._is_alone(actor) and self._silence() >= _NEEDS_IT

    def _may_yet_need_it(self) -> bool:
        return any(map(self._is_alone, self._silent_movers()))

    def _likeliest(
        self, candidates: list[SteppedActor], session: SharedSession, shape: str
    ) -> SteppedActor:
        opener = session.opener
        acting = {actor for actor in self.actors if actor.acting}
        has_own_url = opener in candidates or (opener in acting and acting <= self._use_own_url)
        if has_own_url and opener not in self._lend_url:
            return opener

        def likelihood(actor: SteppedActor) -> tuple[bool, ...]:
            expected = self._attribution.sends_next(actor, shape)
            in_its_transaction = session.in_block and session.owner is actor
            # Pools and connections serve their queues in order, and waiters come first in the list.
            return (
                expected,
                in_its_transaction and not session.mixes_calls,
                self._is_silent(actor),
                expected or not actor.waits_in_client,
            )

        return max(candidates, key=likelihood)

    def _give(self, session: SharedSession, actor: SteppedActor, shape: str) -> None:
        if self._is_silent(actor) or self._may_send_late_sql(actor):
            self._note_progress(actor)
        else:
            # It may be a poller's that is not known yet, which a second run will not have here.
            shapes = [shape, *(_held_order(each)[0] for each in self._holding(actor))]
            if self._attribution.is_new_surplus(actor, shapes):
                self.disturbed = True
                self._suspects.update(set(shapes).difference(self.unseen.background))
        if self._still_waiting():
            self.chance = True
        else:
            self._attribution.learn(actor, shape)
        if session.opener is actor:
            self._use_own_url.add(actor)
        else:
            self._lend_url.add(session.opener)
        # A poller's statement of the same shape may have been taken for this one.
        self.chance |= shape in self.unseen.background
        actor.waits_in_client = False
        session.give_to(actor)


def _held_order(connection: ProxiedConnection) -> tuple[str, int]:
    held = connection.session.held
    return (held.parsed.outline, len(held.values)) if held else ("", 0)


def _runs_background(session: SharedSession) -> bool:
    return session.owner is None and session.logged_in
