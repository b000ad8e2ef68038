"""A program's actions as the statements that the scheduler and the search work with."""

from __future__ import annotations

from ....models.result import Step
from ...stepping.statements import Kind, ParsedSql, Statement
from .locks import Action

#: With the write lock, a transaction changes nothing that others can see until it ends. Asking for
#: the exclusive lock keeps new readers out, so no read may be reordered around it.
_KINDS: dict[Action, Kind] = {
    Action.READ: "read",
    Action.WRITE: "data",
    Action.EXCLUDE: "other",
    Action.COMMIT: "end",
    Action.UNLOCK: "end",
}


def statement_of(action: Action, steps_since_failure: int, cause: Step | None) -> Statement:
    """`cause` is the SQL that led to it, if that is known."""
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
