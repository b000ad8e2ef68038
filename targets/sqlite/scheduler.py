"""The scheduler for SQLite. Each actor has a statement holder, which reports over its channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ..scratch_database import Database
from ..stepping.scheduler import Scheduler, StartActor
from ..stepping.statements import Statement, parse_sql
from ..stepping.stepped_actor import SteppedActor
from .programs.locks import Action
from .programs.steps import statement_of

_UNHELD = "past sqlite3.connect, or while no function was running"
_BYPASS = (
    "Some of its SQL reached the database by another way than Python's sqlite3.connect, and could "
    "not be stepped."
)


@dataclass
class _ActorState:
    statement: Statement | None = None
    #: What that statement is doing. It is "busy" while it waits for a lock.
    phase: Literal["", "held", "running", "busy"] = ""
    in_transaction: bool = False
    #: Whether it may have let go of a lock since we last woke the waiters.
    freed_a_lock: bool = False
    #: Whether its holder sees every lock call, and so reports each lock that is freed.
    sees_locks: bool = False


class SqliteScheduler(Scheduler):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        self._states: dict[SteppedActor, _ActorState] = {}
        #: Whether every waiter has tried for its lock again since a statement last ran.
        self._all_tried_again = False

    def held(self, actor: SteppedActor) -> Statement | None:
        state = self._states[actor]
        return state.statement if state.phase == "held" else None

    def tables_written_by(self, statement: Statement) -> frozenset[str]:
        """None at all: a second writer waits before it has done anything."""
        return frozenset()

    def settle(self) -> None:
        """SQLite keeps no queue: once a lock is free, any waiter may try next, or a newcomer."""
        super().settle()
        freeing = [state for state in self._states.values() if state.freed_a_lock]
        for state in self._states.values():
            state.freed_a_lock = False
            if state.phase == "busy" and any(other is not state for other in freeing):
                state.phase = "held"

    def wait_out(self) -> None:
        """Let a waiter wait for real, so that it ends as it would: with the lock, or an error."""
        busy = [actor for actor in self.actors if self._states[actor].phase == "busy"]
        if len(busy) > 1 and not self._all_tried_again:
            # An actor's other thread may have freed a lock unseen. If one waiter then waited for
            # real, it would time out behind another that only lacks a turn.
            self._all_tried_again = True
            for actor in busy:
                self._states[actor].phase = "held"
        elif busy and not any(actor.waits_in_client for actor in self.actors):
            self._states[busy[0]].phase = ""
            busy[0].process.channel.send("wait")
            self.settle()
        else:
            super().wait_out()

    def _connection_for(self, actor: SteppedActor) -> Database:
        self._states[actor] = _ActorState()
        return self.database

    def _release_statement(self, actor: SteppedActor) -> None:
        state = self._states[actor]
        if state.phase == "held" and state.statement is not None and actor.may_step:
            if actor.waits_for:
                actor.may_step = False
                self.note(actor, statement=state.statement, resumed=True)
            else:
                self.note_sent(actor, state.statement)
            state.phase = "running"
            actor.process.channel.send("go")
        elif state.phase in ("held", "busy") and not actor.stepping:
            state.phase = ""
            actor.process.channel.send("free")

    def _on_message(self, actor: SteppedActor, message: tuple[Any, ...]) -> None:
        state = self._states[actor]
        match message:
            case ("statement", sql, values, kept_its_locks):
                parsed = parse_sql(sql)
                autocommits = not state.in_transaction and parsed.kind in ("data", "other")
                state.freed_a_lock |= actor.entry is not None and not kept_its_locks
                state.statement = Statement(
                    sql, parsed, tuple(values), commits=parsed.is_commit or autocommits
                )
                state.phase, actor.waits_for = "held", ()
                self._release_statement(actor)
            case ("action", name, steps_since_failure, cause):
                state.statement = statement_of(Action[name], steps_since_failure, cause)
                state.phase, state.sees_locks, actor.waits_for = "held", True, ()
                self._release_statement(actor)
            case ("visible",) if state.statement is not None:
                # The commit came before the holder could stop it, so it is part of the last step.
                state.statement.left_open = False
            case ("released",):
                state.freed_a_lock = True
            case ("sql", result, followers) if state.statement is not None:
                state.statement.result, state.statement.followers = result, followers
            case ("busy",):
                # SQLite does not say who has the lock, so name the actors that may have it.
                others = [other for other in self.actors if other is not actor]
                holders = [other.name for other in others if self._states[other].in_transaction]
                acting = [other.name for other in others if other.acting]
                actor.waits_for = holders or acting or ["another connection"]
                (actor.entry or self.note(actor)).waits_for = actor.waits_for
                # Closing a cursor can commit, and so wait, before any statement has been held.
                state.statement = state.statement or Statement("", parse_sql("commit"))
                state.phase = "busy"
            case ("ran", error, rows, in_transaction) if state.statement is not None:
                state.statement.error, state.statement.rows = error, rows
                state.statement.left_open, self._all_tried_again = in_transaction, False
                state.phase, state.in_transaction, actor.waits_for = "", in_transaction, ()
            case ("stray", sql):
                self.unseen.stray(actor.name, Statement(sql, parse_sql(sql)), _UNHELD)
            case ("bypass", sql):
                if self.unseen.racing:
                    stray = actor.name, sql[:80], _UNHELD
                    self.unseen.first_stray = self.unseen.first_stray or stray
                    self.unseen.doubt(_BYPASS)
            case ("other file", name):
                self.unseen.other_databases.add(name)
            case ("gap", text):
                self.unseen.gap(text)
            case ("rows", count) if state.statement is not None:
                state.statement.fetched = (state.statement.fetched or 0) + count
            case _:
                super()._on_message(actor, message)

    def _on_end(self, actor: SteppedActor) -> None:
        state = self._states[actor]
        state.phase = ""
        if not (state.sees_locks and actor.alive):
            # It may have closed its connection or a cursor, which the holder does not see.
            state.freed_a_lock, state.in_transaction = True, False

    def _activity(self) -> tuple[bool, list[SteppedActor]]:
        active = (each for each in self.actors if each.acting and not each.waits_in_client)
        return False, [each for each in active if self._states[each].phase not in ("held", "busy")]
