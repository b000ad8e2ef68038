"""The interceptor for SQLite. Each actor has a statement holder, which reports on its channel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ...models.result import Step
from ..scratch_database import Database
from ..stepping.footprint import UNKNOWN
from ..stepping.interceptor import Interceptor
from ..stepping.state import SchedulerState
from ..stepping.statements import Kind, ParsedSql, Statement, parse_sql
from ..stepping.stepped_actor import SteppedActor
from .footprints import LOCKS, WAITS, Footprints
from .programs.locks import Action

_UNHELD = "past sqlite3.connect, or while no function was running"
_BYPASS = (
    "Some of its SQL reached the database by another way than Python's sqlite3.connect, and could "
    "not be stepped."
)
#: With the write lock, a transaction changes nothing that others can see until it ends. Asking for
#: the exclusive lock keeps new readers out, so no read may be reordered around it.
_KINDS: dict[Action, Kind] = {
    Action.READ: "read",
    Action.WRITE: "data",
    Action.EXCLUDE: "other",
    Action.COMMIT: "end",
    Action.UNLOCK: "end",
}


@dataclass
class _Progress:
    statement: Statement | None = None
    #: What that statement is doing. It is "busy" while it waits for a lock.
    phase: Literal["", "held", "running", "busy"] = ""
    in_transaction: bool = False
    #: Whether it may have let go of a lock since we last woke the waiters.
    freed_a_lock: bool = False
    #: Whether its holder sees every lock call, and so reports each lock that is freed.
    sees_locks: bool = False
    footprints: Footprints = field(default_factory=Footprints)


class SqliteInterceptor(Interceptor):
    def __init__(self, state: SchedulerState) -> None:
        super().__init__(state)
        self._progress: dict[SteppedActor, _Progress] = {}
        #: Whether every waiter has tried for its lock again since a statement last ran.
        self._all_tried_again = False

    def held(self, actor: SteppedActor) -> Statement | None:
        progress = self._progress[actor]
        return progress.statement if progress.phase == "held" else None

    def after_settling(self) -> None:
        """SQLite keeps no queue: once a lock is free, any waiter may try next, or a newcomer."""
        freeing = [progress for progress in self._progress.values() if progress.freed_a_lock]
        for progress in self._progress.values():
            progress.freed_a_lock = False
            if progress.phase == "busy" and any(other is not progress for other in freeing):
                progress.phase = "held"

    def retry_waiters(self) -> bool:
        """Let a waiter wait for real, so that it ends as it would: with the lock, or an error."""
        busy = [actor for actor in self._state.actors if self._progress[actor].phase == "busy"]
        if len(busy) > 1 and not self._all_tried_again:
            # An actor's other thread may have freed a lock unseen. If one waiter then waited for
            # real, it would time out behind another that only lacks a turn.
            self._all_tried_again = True
            for actor in busy:
                self._progress[actor].phase = "held"
        elif busy and not any(actor.waits_in_client for actor in self._state.actors):
            self._progress[busy[0]].phase = ""
            busy[0].process.channel.send("wait")
        else:
            return False
        return True

    def connection_for(self, actor: SteppedActor) -> Database:
        self._progress[actor] = _Progress()
        return self._state.database

    def release(self, actor: SteppedActor) -> None:
        progress = self._progress[actor]
        if progress.phase == "held" and progress.statement is not None and actor.may_step:
            if actor.waits_for:
                actor.may_step = False
                self._state.note(actor, statement=progress.statement, resumed=True)
            else:
                self._state.note_sent(actor, progress.statement)
            progress.phase = "running"
            actor.process.channel.send("go")
        elif progress.phase in ("held", "busy") and not actor.stepping:
            progress.phase = ""
            actor.process.channel.send("free")

    def on_message(self, actor: SteppedActor, message: tuple[Any, ...]) -> None:
        progress = self._progress[actor]
        match message:
            case ("statement", sql, values, kept_its_locks):
                parsed = parse_sql(sql)
                autocommits = not progress.in_transaction and parsed.kind in ("data", "other")
                if actor.entry is not None and not kept_its_locks:
                    self._may_have_closed(progress)
                progress.statement = Statement(
                    sql, parsed, tuple(values), commits=parsed.is_commit or autocommits
                )
                progress.phase, actor.waits_for = "held", ()
                self.release(actor)
            case ("action", name, steps_since_failure, cause, continues):
                action = Action[name]
                # The steps that end a statement need not show its SQL once more.
                cause = None if continues and action not in (Action.READ, Action.WRITE) else cause
                progress.statement = _statement_of(action, steps_since_failure, cause)
                progress.statement.continues = continues and cause is not None
                progress.phase, progress.sees_locks, actor.waits_for = "held", True, ()
                self.release(actor)
            case ("visible",) if progress.statement is not None:
                # The commit came before the holder could stop it, so it is part of the last step.
                progress.statement.left_open, progress.statement.footprint = False, UNKNOWN
            case ("released",):
                progress.freed_a_lock = True
            case ("sql", result, followers) if progress.statement is not None:
                progress.statement.result, progress.statement.followers = result, followers
            case ("busy",):
                # SQLite does not say who has the lock, so name the actors that may have it.
                others = [other for other in self._state.actors if other is not actor]
                holders = [other.name for other in others if self._progress[other].in_transaction]
                acting = [other.name for other in others if other.acting]
                actor.waits_for = holders or acting or ["another connection"]
                entry = actor.entry or self._state.note(actor)
                entry.waits_for = actor.waits_for
                # A commit that waits for readers has a lock already, and keeps new readers out.
                for_a_writer = any(self._progress[it].footprints.has_write_lock for it in others)
                entry.footprint_of_wait = WAITS if for_a_writer else UNKNOWN
                # Closing a cursor can commit, and so wait, before any statement has been held.
                progress.statement = progress.statement or Statement("", parse_sql("commit"))
                progress.phase = "busy"
            case ("ran", error, rows, in_transaction) if progress.statement is not None:
                progress.statement.error, progress.statement.rows = error, rows
                progress.statement.left_open, self._all_tried_again = in_transaction, False
                progress.statement.footprint = progress.footprints.of(progress.statement)
                progress.phase, progress.in_transaction, actor.waits_for = "", in_transaction, ()
            case ("stray", sql):
                self._state.unseen.stray(actor.name, Statement(sql, parse_sql(sql)), _UNHELD)
            case ("bypass", sql):
                if self._state.unseen.racing:
                    stray = actor.name, sql[:80], _UNHELD
                    self._state.unseen.first_stray = self._state.unseen.first_stray or stray
                    self._state.unseen.doubt(_BYPASS)
            case ("other file", name):
                self._state.unseen.other_databases.add(name)
            case ("shared transaction",):
                self._state.calls_share_sessions = True
            case ("gap", text):
                self._state.unseen.gap(text)
            case ("rows", count, value) if progress.statement is not None:
                progress.statement.fetched = (progress.statement.fetched or 0) + count
                progress.statement.value = value or progress.statement.value
            case _:
                super().on_message(actor, message)

    def on_end(self, actor: SteppedActor) -> None:
        progress = self._progress[actor]
        progress.phase = ""
        if not (progress.sees_locks and actor.alive):
            self._may_have_closed(progress)
            progress.in_transaction = False

    def _may_have_closed(self, progress: _Progress) -> None:
        """Closing a connection or a cursor frees its locks, and the holder does not see that."""
        progress.freed_a_lock = True
        if progress.in_transaction:
            progress.footprints = Footprints()
            self._state.outside_statements = self._state.outside_statements.plus(LOCKS)

    def activity(self) -> tuple[bool, list[SteppedActor]]:
        active = (each for each in self._state.actors if each.acting and not each.waits_in_client)
        return False, [
            each for each in active if self._progress[each].phase not in ("held", "busy")
        ]


def _statement_of(action: Action, steps_since_failure: int, cause: Step | None) -> Statement:
    """A program's action as a statement. `cause` is the SQL that led to it, if that is known."""
    statement = Statement(
        f"{action}: {cause.sql}" if cause else action.value,
        ParsedSql(action.value, _KINDS[action], reads_clock=False),
        tuple(cause.parameters) if cause else (),
        commits=action == Action.COMMIT,
        source=cause.source if cause else "",
    )
    # All reads look alike from outside. Without this, three different ones would count as a spin.
    statement.digest = steps_since_failure
    return statement
