"""The stage on SQLite: the gate is inside each actor, and talks to us over its channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..database import Database
from ..stepping.scheduler import Scheduler, StartActor, SteppedActor
from ..stepping.statements import Statement, read_statement

_INEXACT = (
    "This Python does not let deadheat be SQLite's busy handler, so a statement that had to wait "
    "was run again. With a rollback journal, it gave up its own locks meanwhile."
)


@dataclass
class _Seat:
    statement: Statement | None = None
    #: Of that statement: "held", "running", or "busy" if it waits for a lock.
    state: str = ""
    in_transaction: bool = False
    #: Whether it may have let go of a lock since we last woke the waiters.
    let_go: bool = False


class SqliteScheduler(Scheduler):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        self._seats: dict[SteppedActor, _Seat] = {}
        #: The other databases that actors have opened beside the scratch one.
        self.other_files: set[str] = set()

    def held(self, player: SteppedActor) -> Statement | None:
        seat = self._seats[player]
        return seat.statement if seat.state == "held" else None

    def settle(self) -> None:
        """SQLite keeps no queue: once a lock is free, any waiter may try next, or a newcomer."""
        super().settle()
        freeing = [seat for seat in self._seats.values() if seat.let_go]
        for seat in self._seats.values():
            seat.let_go = False
            if seat.state == "busy" and any(other is not seat for other in freeing):
                seat.state = "held"

    def wait_out(self) -> None:
        """Let a waiter wait for real, so that it ends as it would: with the lock, or an error."""
        for player in self.players:
            if self._seats[player].state == "busy" and not any(p.away for p in self.players):
                self._seats[player].state = ""
                player.actor.channel.send("wait")
                self.settle()
                return
        super().wait_out()

    def _connection_for(self, player: SteppedActor) -> tuple[Database, bool]:
        self._seats[player] = _Seat()
        return self.database, True

    def _let_through(self, player: SteppedActor) -> None:
        seat = self._seats[player]
        if seat.state == "held" and seat.statement is not None and player.has_turn:
            if player.waits_for:
                player.has_turn = False
                self.note(player, statement=seat.statement, resumed=True)
            else:
                self._started(player, seat.statement)
            seat.state = "running"
            player.actor.channel.send("go")
        elif seat.state in ("held", "busy") and not player.stepping:
            seat.state = ""
            player.actor.channel.send("open")

    def _hear(self, player: SteppedActor, message: tuple[Any, ...]) -> None:
        seat = self._seats[player]
        match message:
            case ("statement", sql, values, kept_its_locks):
                reading = read_statement(sql)
                ends = reading.kind == "end" and reading.shape.startswith(("commit", "end"))
                alone = not seat.in_transaction and reading.kind in ("data", "other")
                seat.let_go |= player.entry is not None and not kept_its_locks
                seat.statement = Statement(sql, reading, tuple(values), commits=ends or alone)
                seat.state, player.waits_for = "held", ()
                self._let_through(player)
            case ("busy",):
                others = [other for other in self.players if other is not player]
                holders = [other for other in others if self._seats[other].in_transaction]
                player.waits_for = [p.name for p in holders or others if p.acting or holders]
                player.waits_for = player.waits_for or ["another connection"]
                (player.entry or self.note(player)).waits_for = player.waits_for
                # Closing a cursor can commit, and so wait, before any statement has been held.
                seat.statement = seat.statement or Statement("", read_statement("commit"))
                seat.state = "busy"
            case ("ran", error, rows, in_transaction) if seat.statement is not None:
                seat.statement.error, seat.statement.rows = error, rows
                seat.statement.left_open = in_transaction
                seat.state, seat.in_transaction, player.waits_for = "", in_transaction, ()
            case ("stray", sql):
                self.unseen.stray(player.name, Statement(sql, read_statement(sql)))
            case ("bypass", sql):
                self.unseen.bypass(player.name, sql)
            case ("parallel",):
                self.unseen.parallel()
            case ("other file", name):
                self.other_files.add(name)
            case ("inexact",):
                self.unseen.gap(_INEXACT)
            case ("rows", count) if seat.statement is not None:
                seat.statement.fetched = (seat.statement.fetched or 0) + count
            case _:
                super()._hear(player, message)

    def _on_end(self, player: SteppedActor) -> None:
        seat = self._seats[player]
        # It may have closed its connection or a cursor, which the gate does not see.
        seat.state, seat.let_go, seat.in_transaction = "", True, False

    def _survey(self) -> tuple[bool, list[SteppedActor]]:
        seats, at_rest = self._seats, ("held", "busy")
        return False, [
            p for p in self.players if p.acting and not p.away and seats[p].state not in at_rest
        ]

    def _all_blocked(self) -> bool:
        return True
