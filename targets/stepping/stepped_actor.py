"""What the scheduler keeps about each actor, and about each of its steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..actor import Actor, Reply
from .footprint import NOTHING, UNKNOWN, Footprint
from .statements import Statement

#: An actor's calls, each as an operation and its arguments.
Script = Sequence[tuple[str, dict[str, Any]]]


@dataclass(eq=False)
class Entry:
    """A line of the scheduler's log."""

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
    #: For a statement that began to wait here: what it had done by then.
    footprint_of_wait: Footprint | None = None

    @property
    def footprint(self) -> Footprint:
        if self.footprint_of_wait is not None:
            return self.footprint_of_wait
        if self.statement is None:
            return UNKNOWN if self.waits_for else NOTHING
        whole = self.statement.footprint
        return whole if self.waits_for else whole._replace(awaits=frozenset())


@dataclass(eq=False)
class SteppedActor:
    """An actor's script, and how far it has got."""

    name: str
    process: Actor = field(init=False)
    script: Script = ()
    replies: list[Reply] = field(default_factory=list)
    #: Whether an operation is in flight, and whether its statements are being held.
    acting: bool = False
    stepping: bool = False
    #: Whether its next statement may go through.
    may_step: bool = False
    #: Whether it has been silent for so long that it is taken to wait for another actor, as on a
    #: lock in the client.
    waits_in_client: bool = False
    #: Whether it has stopped in its own code and asked for a step, with no statement to hold yet.
    paused: bool = False
    #: The actors that block its statement in the database.
    waits_for: Sequence[str] = ()
    #: For how many seconds after its reply its operation may still send SQL.
    late_sql_seconds: float = 0
    #: Whether its process has had any statement stepped.
    has_sent: bool = False
    #: Whether it has asked for notifications, and so may be waiting for one.
    listens: bool = False
    #: Whether another actor was in an operation when its last statement was let through.
    sent_during_others: bool = False
    #: Whether such a statement timed out in this operation. Stepping delays the other actors, so
    #: that is not the store's fault.
    timed_out: bool = False
    #: The last log entry of its current operation.
    entry: Entry | None = None
    #: With shared connections: the outline of that operation's last statement.
    last_outline: str = ""
    #: Its last message that was not an operation's reply, such as that its store is open.
    answer: tuple[Any, ...] | None = None

    @property
    def alive(self) -> bool:
        return hasattr(self, "process") and self.process.alive

    @property
    def done(self) -> bool:
        return not self.acting and (len(self.replies) >= len(self.script) or not self.alive)

    @property
    def place(self) -> Hashable:
        """Where it is in its operation, as far as its last statement tells."""
        last = self.entry and self.entry.statement
        return self.name, self.process.doing, self.last_outline, last and last.parsed.shape
