"""A stage: actors whose statements each wait for a turn.

After every step it waits until each actor is held, done, blocked, or away (silent in its own
code), so the next choice is made with nothing in motion. How statements are held is up to the
subclass for each database.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ...models.history import Error
from ..actor import START_TIMEOUTS, Actor, Reply, dismiss
from ..database import Database
from ..stores.store import TargetDied
from .poller import Poller
from .silences import Silences
from .statements import Statement
from .unseen import Unseen

#: Starts an actor and begins to open its store: by name, on this database, with the SQLite gate?
StartActor = Callable[[str, Database, bool], Actor]

#: How long an actor that was away is given to come back after each step.
_RETURN = 0.02
#: However slow an actor is, the others are let go on before this share of the timeout is over.
_MOST_PATIENCE = 0.7
#: So that an actor's thread which never stops sending cannot keep us from going on.
_MOST_PENDING = 1000
#: How long a statement may go unanswered before the server is asked whether it is blocked.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0004, 0.02


@dataclass(eq=False)
class Entry:
    """A line of the stage's log."""

    actor: str
    #: Which of the actor's operations it belongs to.
    index: int
    statement: Statement | None = None
    waits_for: Sequence[str] = ()
    #: The statement was shown earlier, when it began to wait.
    resumed: bool = False
    returned: bool = False
    note: str = ""
    source: str = ""


@dataclass(eq=False)
class SteppedActor:
    name: str
    actor: Actor = field(init=False)
    script: Sequence[tuple[str, dict[str, Any]]] = ()
    replies: list[Reply] = field(default_factory=list)
    #: Whether an operation is in flight, and whether its statements are being held.
    acting: bool = False
    stepping: bool = False
    has_turn: bool = False
    away: bool = False
    waits_for: Sequence[str] = ()
    #: Whether it has asked for notifications, and so may be waiting for one.
    listens: bool = False
    #: Whether another actor was in an operation when its last statement was let through.
    sent_beside_others: bool = False
    #: Whether such a statement timed out in this operation. Our steps make the others slow.
    timed_out: bool = False
    entry: Entry | None = None
    #: The answer to something other than an operation.
    heard: tuple[Any, ...] | None = None

    @property
    def done(self) -> bool:
        return not self.acting and (len(self.replies) >= len(self.script) or not self.actor.alive)


class Scheduler(ABC):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        self.database, self.timeout = database, timeout
        self.players: list[SteppedActor] = []
        self.log: list[Entry] = []
        #: Whether to skip steps that no other actor could tell from their neighbours.
        self.reduce = True
        #: Whether to spend time on what only a report needs, and on making deadlocks repeat.
        self.tracing = self.careful = False
        #: Set when the database or the machine, and not the schedule, decided something.
        self.chance = False
        #: The last deadlock of this schedule, in words.
        self.cycle = ""
        self.unseen = Unseen()
        #: Whether a silent actor is waited for as long as can be, as it must in a serial order.
        self.patient = False
        #: Called when actors are found to be waiting outside the database.
        self.on_away: Callable[[], None] = lambda: None
        self._start_actor = start_actor
        self._started_actors: list[SteppedActor] = []
        self._poller = Poller()
        self._silences = Silences()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        dismiss(player.actor for player in self._started_actors if hasattr(player, "actor"))

    @abstractmethod
    def held(self, player: SteppedActor) -> Statement | None:
        """The statement that waits for this player's turn."""

    @abstractmethod
    def _connection_for(self, player: SteppedActor) -> tuple[Database, bool]:
        """The player's own way into the database, and whether that takes the SQLite gate."""

    @abstractmethod
    def _let_through(self, player: SteppedActor) -> None:
        """The player has been given a turn, or set free."""

    @abstractmethod
    def _survey(self) -> tuple[bool, list[SteppedActor]]:
        """Whether any statement is with the database, and who seems to be in its own code."""

    @abstractmethod
    def _all_blocked(self) -> bool:
        """Whether each statement that is with the database waits for a player that is at rest."""

    def run_unheard(self, player: SteppedActor) -> None:
        """Run the held statement for a player that is about to be cut off."""
        self.step(player)

    def steps_have_changed(self) -> bool:
        """Asked after a schedule: whether statements that were no steps in it are steps now."""
        return False

    def cut(self, player: SteppedActor) -> None:
        """Part the player from the database. With no connection to cut, that takes its process."""
        self.kill(player, Error("unknown"))

    def _hear(self, player: SteppedActor, message: tuple[Any, ...]) -> None:
        player.heard = message

    def _on_end(self, player: SteppedActor) -> None:  # noqa: B027 - optional
        """The player's operation has ended, or its process has."""

    def ensure_actors(self, names: Sequence[str]) -> list[SteppedActor]:
        """Have these players ready, replacing any whose actor has died."""
        for name in names[len(self._started_actors) :]:
            self._started_actors.append(SteppedActor(name))
        self.players = self._started_actors[: len(names)]
        for player in self.players:
            if not hasattr(player, "actor") or not player.actor.alive:
                player.actor = self._start_actor(player.name, *self._connection_for(player))
                self._poller.readers[player.actor.channel.fileno()] = lambda p=player: self._read(p)  # type: ignore[misc]
                if (message := self._await(player, self.timeout * START_TIMEOUTS)) is None:
                    self._poller.forget(player.actor.channel.fileno())
                    raise player.actor.too_slow_to_start(self.timeout)
                player.actor.unwrap(message)
        return self.players

    def reset(self, scripts: Sequence[Sequence[tuple[str, dict[str, Any]]]]) -> None:
        self.log, self.cycle, self.unseen.in_this_schedule = [], "", False
        for player, script in zip(self.players, scripts, strict=True):
            player.script, player.replies, player.entry = script, [], None

    def enabled(self, player: SteppedActor) -> bool:
        return not player.done and (not player.acting or self.held(player) is not None)

    def begin(self, player: SteppedActor, stepping: bool = True) -> None:
        """Start the player's next operation. `settle` then takes it as far as it may go."""
        player.acting, player.stepping, player.entry = True, stepping, None
        player.timed_out = False
        pace = "free" if not stepping else "traced" if self.tracing else "stepped"
        player.actor.begin(*player.script[len(player.replies)], pace)  # type: ignore[arg-type]

    def step(self, player: SteppedActor) -> None:
        """Run the player's next statement, starting its next operation first if need be."""
        self.chance = False
        if not player.acting:
            self.begin(player)
        player.has_turn = True
        self._let_through(player)
        self.settle()
        player.has_turn = False

    def call_freely(
        self, player: SteppedActor, calls: Sequence[tuple[str, dict[str, Any]]]
    ) -> list[Reply]:
        """Make calls that race with nothing, outside any schedule."""
        players, log, self.players, self.log = self.players, self.log, [player], []
        player.script, player.replies = calls, []
        while not player.done:
            if player.acting:
                self.wait_out()
            else:
                self.begin(player, stepping=False)
                self.settle()
        self.players, self.log = players, log
        return player.replies

    def catch_up(self) -> None:
        """Take in whatever has arrived while nobody was looking."""
        for _ in range(_MOST_PENDING):
            if not self._poller.poll(0):
                break

    def set_free(self, player: SteppedActor) -> None:
        player.stepping = False
        self._let_through(player)

    def settle(self) -> None:
        start = heard = time.monotonic()
        pause, absent = _FIRST_PAUSE, [player for player in self.players if player.away]
        while True:
            in_motion, silent = self._survey()
            if not in_motion and not silent:
                break
            if pause > _FIRST_PAUSE and self._is_stalled(in_motion, silent, heard):
                break
            lone = pause == _LONGEST_PAUSE and len(silent) == 1 and self._is_alone(silent[0])
            place = self._place(silent[0]) if lone else None
            # A timer that is due soon costs more to set than one that is not.
            if self._poller.poll(pause if in_motion and not silent else _LONGEST_PAUSE):
                if lone:
                    self._silences.ended_by_itself(place, time.monotonic() - heard)
                heard, pause = time.monotonic(), _FIRST_PAUSE
            else:
                pause = min(pause * 2, _LONGEST_PAUSE)
            if time.monotonic() - start > self.timeout and any(self._survey()):
                self.give_up(f"It was given {self.timeout:g} s")
                return
        if absent:
            self._welcome_back(absent)

    def _is_stalled(self, in_motion: bool, silent: list[SteppedActor], heard: float) -> bool:
        """Whether those that we wait for are waiting too: in the database, or in the client."""
        if in_motion and not self._all_blocked():
            return False
        if not silent:
            return True
        if all(player.done or player in silent for player in self.players):
            return False
        if time.monotonic() - heard < max(map(self._patience, silent)):
            return False
        for player in silent:
            self._silences.outlasted_patience(self._place(player), self._is_alone(player))
            player.away, player.has_turn, self.chance = True, False, True
        if not all(player.waits_for for player in silent):
            self.unseen.wait_in_the_client()
            self.on_away()
        return True

    def _patience(self, player: SteppedActor) -> float:
        most = self.timeout * _MOST_PATIENCE
        if self.patient and not player.listens:
            return most
        place, alone = self._place(player), self._is_alone(player)
        return min(self._silences.patience(place, alone, player.listens), most)

    def _place(self, player: SteppedActor) -> Hashable:
        """Where it is in its operation, as far as its last statement tells."""
        last = player.entry and player.entry.statement
        return player.name, player.actor.doing, last and last.reading.shape

    def _is_alone(self, player: SteppedActor) -> bool:
        return not any(other.acting for other in self.players if other is not player)

    def _welcome_back(self, absent: list[SteppedActor]) -> None:
        """A step may have freed a lock in the client. Give those who wait for it time to say so."""
        self.chance = True
        if self._until(lambda: any(not player.away for player in absent), _RETURN):
            self.settle()

    def wait_out(self) -> None:
        """No player can be given a turn. Wait for one to move by itself, or call them stuck.

        Even a wait for a lock that nobody will free can end, by a `lock_timeout`.
        """
        ended = sum(len(player.replies) for player in self.players)

        def moved() -> bool:
            more = sum(len(player.replies) for player in self.players) > ended
            return more or any(map(self.enabled, self.players))

        if self._until(moved, self.timeout):
            self.settle()
        else:
            self.give_up(f"It was given {self.timeout:g} s after nobody else could go on")

    def give_up(self, why: str, suspects: Sequence[SteppedActor] = ()) -> None:
        """End the schedule. The suspects, by default those who are not just waiting for a turn,
        are stuck; the others' operations are unknown."""
        acting = [player for player in self.players if player.acting]
        suspects = suspects or [p for p in acting if self.held(p) is None] or acting
        for player in acting:
            waits = f", waiting for {', '.join(player.waits_for)}" if player.waits_for else ""
            self._poller.forget(player.actor.channel.fileno())
            if player in suspects:
                reply = player.actor.give_up(why + waits, self.last_words(player))
            else:
                reply = player.actor.abandon(Error("unknown"))
            self._end(player, reply)
        for player in self.players:
            player.script = ()

    def kill(self, player: SteppedActor, error: Error) -> None:
        self._poller.forget(player.actor.channel.fileno())
        reply = player.actor.abandon(error)
        if player.acting:
            self._end(player, reply)
        else:
            self._on_end(player)

    def last_words(self, player: SteppedActor) -> str:
        ran = [e.statement for e in self.log if e.actor == player.name and e.statement is not None]
        told = [each for each in ran if each.reading.shape != "(autocommit)"]
        if not told:
            return " It had sent no statement."
        return f" Its last statement: {' '.join(told[-1].sql.split())[:300]}"

    def note(self, player: SteppedActor, **fields: Any) -> Entry:
        player.entry = Entry(player.name, len(player.replies), **fields)
        self.log.append(player.entry)
        return player.entry

    def _started(self, player: SteppedActor, statement: Statement) -> None:
        player.has_turn, player.sent_beside_others = False, not self._is_alone(player)
        self.note(player, statement=statement, source=player.actor.where() if self.tracing else "")

    def _read(self, player: SteppedActor) -> None:
        descriptor = player.actor.channel.fileno()
        message = player.actor.channel.receive()
        player.away = False
        if message[0] in ("gone", "died", "fatal"):
            self._poller.forget(descriptor)
        if message[0] == "gone":
            player.actor.end()
        if not player.acting or message[0] not in ("done", "gone", "died", "fatal"):
            self._hear(player, message)
            return
        try:
            reply = player.actor.reply(message)
        except TargetDied as death:
            first, _, log = str(death).partition("\n")
            text = f"{first}{self.last_words(player)}\n{log}".strip()
            reply = player.actor.abandon(Error("failed", text))
        self._end(player, reply)

    def _end(self, player: SteppedActor, reply: Reply) -> None:
        (player.entry or self.note(player)).returned = True
        if player.timed_out and reply.error is not None and reply.error.kind != "stuck":
            reply = reply._replace(error=Error("unknown", reply.error.message))
        player.replies.append(reply)
        player.acting = player.stepping = player.has_turn = player.away = False
        player.waits_for = ()
        self._on_end(player)

    def _await(self, player: SteppedActor, seconds: float) -> tuple[Any, ...] | None:
        player.heard = None
        self._until(lambda: player.heard is not None, seconds)
        return player.heard

    def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._poller.poll(left)
        return True
