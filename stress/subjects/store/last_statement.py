"""The last statement of an operation that hung or died while its SQL was not being logged."""

from __future__ import annotations

from contextlib import suppress

from ....models.errors import UsageError
from ....targets.secrets import hide
from ...search.schedule import play
from .context import EngineContext
from .scenario_runner import ensure_actors, open_scheduler, run_scripts

#: The operation has had its full timeout already. This rerun is only to see how far it gets.
_SECONDS = 2.0


def with_last_statement(text: str, context: EngineContext, op: str = "") -> str:
    """Add to the first line of `text`, if the same requests fail again on the scheduler."""
    headline, newline, log = text.partition("\n")
    return f"{headline}{_last_statement(context, op)}{newline}{log}"


def _last_statement(context: EngineContext, op: str) -> str:
    """A sentence on the last statement of the request that fails, or of the first `op`."""
    if context.playing is None or context.why_not_steppable:
        return ""
    case = context.new_case()
    context.source.await_room(context.database, context.timeout)
    with suppress(UsageError), open_scheduler(context) as scheduler:
        [actor] = ensure_actors(scheduler, 1)
        scheduler.timeout = min(context.timeout, _SECONDS)
        for request in context.playing.requests():
            run_scripts(scheduler, case, [[request]], lambda: play(scheduler, ()))
            if not actor.alive or request.op == op:
                return hide(case.plain(scheduler.last_statement_text(actor)))
    return ""
