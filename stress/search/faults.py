"""Injecting one fault at an actor's held statement, for the `faults` engine and for races."""

from __future__ import annotations

from ...models.history import Error
from ...models.result import FaultKind
from ...targets.stepping.scheduler import Scheduler
from ...targets.stepping.statements import Statement
from ...targets.stepping.stepped_actor import SteppedActor

NOTES = {
    "kill": "the process is killed",
    "cut": "the connection is cut",
    "lose-reply": "the reply to that is lost",
}


def can_strike(kind: FaultKind, statement: Statement) -> bool:
    """Losing any other reply than a commit's is the same as cutting the connection."""
    return kind != "lose-reply" or statement.commits


def inject(scheduler: Scheduler, actor: SteppedActor, kind: FaultKind) -> None:
    if kind == "lose-reply":
        scheduler.run_losing_reply(actor)
    if actor.acting:
        scheduler.note(actor, note=NOTES[kind])
        if kind == "kill":
            scheduler.kill(actor, Error("unknown"))
        else:
            scheduler.cut(actor)
