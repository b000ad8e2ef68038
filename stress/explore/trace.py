"""The last statement of an operation that hung or died where nobody was watching its SQL."""

from __future__ import annotations

import time
from contextlib import suppress

from ...models.errors import UsageError
from ...targets.secrets import hide
from ..bench import Bench
from .play import play
from .stage import why_not_explorable
from .theatre import open_theatre

#: It has had its full timeout once. This is only to see how far it gets.
_SECONDS = 2.0
_CROWDED = 50


def with_last_statement(text: str, bench: Bench, op: str = "") -> str:
    """Add to the first line of `text`, if the same requests fail again when they are watched."""
    headline, newline, log = text.partition("\n")
    return f"{headline}{_last_words(bench, op)}{newline}{log}"


def _await_a_seat(bench: Bench) -> None:
    """The backends of a store that filled the server take a moment to go."""
    if bench.database.kind == "postgres":
        from ...targets.server import backends

        deadline = time.monotonic() + bench.timeout
        while time.monotonic() < deadline:
            with suppress(UsageError):
                if len(backends(bench.database)) < _CROWDED:
                    return
            time.sleep(0.05)


def _last_words(bench: Bench, op: str) -> str:
    """Of the request that fails, or of the first `op`."""
    if bench.playing is None or why_not_explorable(bench.target, bench.database.kind):
        return ""
    case = bench.new_case()
    _await_a_seat(bench)
    with suppress(UsageError), open_theatre(bench, bench.timeout) as theatre:
        stage = theatre.stage
        stage.cast(["a"])
        stage.timeout = min(bench.timeout, _SECONDS)
        for request in bench.playing.requests():
            theatre.act(case, [[request]], lambda: play(stage, ()))
            if not stage.players[0].actor.alive or request.op == op:
                return hide(case.plain(stage.last_words(stage.players[0])))
    return ""
