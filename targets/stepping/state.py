"""The scheduler's settings and its log, which its policy and its interceptor also work on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...models.history import Error
from ..actor import Reply
from ..scratch_database import Database
from .footprint import NOTHING
from .idle_detection import Processes
from .policy import Policy
from .poller import Poller
from .statements import Statement
from .stepped_actor import Entry, SteppedActor
from .unseen import Unseen


class Tracer:
    """Tells which line has sent a statement. This one asks the actor, which runs that line."""

    def record(self, on: bool) -> None:
        """A traced schedule begins or ends."""

    def source_of(self, actor: SteppedActor, statement: Statement) -> str:
        return actor.process.where()


class SchedulerState:
    policy: Policy

    def __init__(self, database: Database, timeout: float) -> None:
        super().__init__()
        self.database, self.timeout = database, timeout
        self.poller = Poller()
        self.actors: list[SteppedActor] = []
        self.log: list[Entry] = []
        #: Whether to merge a step with its neighbour where no other actor could tell.
        self.reduce = True
        #: Whether to collect source lines and row counts, which only a report needs.
        self.tracing, self.tracer = False, Tracer()
        #: Whether to spend time on making each deadlock end with the same victim.
        self.pins_deadlock_victim = False
        #: Whether timing or the database decided something in the last step, which may not repeat.
        self.chance = False
        #: What the last step did besides its statements, as by closing a connection.
        self.outside_statements = NOTHING
        #: Whether a call has met another's transaction or settings in a session that they share.
        #: Which call gets which connection then matters, and no footprint tells of that.
        self.calls_share_sessions = False
        #: The last deadlock of this schedule, in words.
        self.cycle = ""
        self.unseen = Unseen()
        #: How often the actors have connected to a server.
        self.connections_opened = 0
        #: Whether this schedule had a step that may have been background, and should be run again.
        self.disturbed = False
        #: Set while statements are expected that are neither a call's nor background.
        self.housekeeping = False
        #: With shared connections: what must be idle between steps. Actors are added to it.
        self.processes = Processes()
        #: Whether to give a silent actor the longest limit. A serial order must not switch early.
        self.waits_longest = False
        #: Called when actors are found to be waiting outside the database.
        self.on_client_wait: Callable[[], None] = lambda: None
        #: Asked when a client names another database of the server than the scratch one.
        self.may_log_in_to: Callable[[str], bool] = lambda name: True
        #: Lets a paused actor go on.
        self.on_resume: Callable[[SteppedActor], None] = lambda actor: None

    @property
    def shares_connections(self) -> bool:
        return self.policy.shares_connections

    def trace(self, on: bool) -> None:
        if on != self.tracing:
            self.tracing = on
            self.tracer.record(on)

    def is_alone(self, actor: SteppedActor) -> bool:
        return not any(other.acting for other in self.actors if other is not actor)

    def note(self, actor: SteppedActor, **fields: Any) -> Entry:
        actor.entry = Entry(actor.name, len(actor.replies), **fields)
        self.log.append(actor.entry)
        return actor.entry

    def note_sent(self, actor: SteppedActor, statement: Statement) -> None:
        """The statement has gone to the database, which uses up the actor's step."""
        actor.may_step, actor.sent_during_others = False, not self.is_alone(actor)
        actor.has_sent = True
        source = self.tracer.source_of(actor, statement) if self.tracing else ""
        self.note(actor, statement=statement, source=source)
        self.policy.on_move(actor, statement)

    def note_reply(self, actor: SteppedActor, reply: Reply) -> None:
        (actor.entry or self.note(actor)).returned = True
        if actor.timed_out and reply.error is not None and reply.error.kind != "stuck":
            reply = reply._replace(error=Error("unknown", reply.error.message))
        actor.replies.append(reply)
        actor.acting = actor.stepping = actor.may_step = actor.waits_in_client = False
        actor.waits_for, actor.paused = (), False

    def last_statement_text(self, actor: SteppedActor) -> str:
        """A sentence about the actor's last statement, to append to an error."""
        ran = [e.statement for e in self.log if e.actor == actor.name and e.statement is not None]
        own = [each for each in ran if each.parsed.shape != "(autocommit)"]
        if not own:
            return " It had sent no statement."
        return f" Its last statement: {' '.join(own[-1].sql.split())[:300]}"
