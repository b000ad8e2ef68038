"""The last statement of an operation that hung or died where nobody was watching its SQL."""

from __future__ import annotations

from contextlib import suppress

from ...models.errors import UsageError
from ...targets.secrets import hide
from ..bench import Bench
from .play import play
from .stage import why_not_explorable
from .theatre import open_theatre

#: It has had its full timeout once. This is only to see how far it gets.
_SECONDS = 2.0


def with_last_statement(text: str, bench: Bench, op: str = "") -> str:
    """Add to the first line of `text`, if the same requests fail again when they are watched."""
    headline, newline, log = text.partition("\n")
    return f"{headline}{_last_words(bench, op)}{newline}{log}"


def _last_words(bench: Bench, op: str) -> str:
    """Of the request that fails, or of the first `op`."""
    if bench.playing is None or why_not_explorable(bench.target, bench.database.kind):
        return ""
    case = bench.new_case()
    with suppress(UsageError), open_theatre(bench, min(bench.timeout, _SECONDS)) as theatre:
        stage = theatre.stage
        for request in bench.playing.requests():
            theatre.act(case, [[request]], lambda: play(stage, ()))
            if not stage.players[0].actor.alive or request.op == op:
                return hide(case.plain(stage.last_words(stage.players[0])))
    return ""
