"""The ways in which functions can act where `race()` cannot step them, or cannot undo it."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable

from ...targets.stepping.scheduler import Entry, Scheduler
from .threads import thread_positions
from .verdicts import Inconclusive

_OWN_URL = "Each function must send all its SQL through the URL that it is given"
STRANGER = (
    "Something connected to the scratch database by another address than the URLs that race() "
    f"gave out, so its statements were not stepped. {_OWN_URL}."
)
#: What is kept outside the scratch database, and so outside its snapshot.
_BEYOND_THE_DATABASE = re.compile(
    r"\b(create|alter|drop)\s+(role|user|group|database|tablespace|system)\b(?!\s+mapping)"
    r"|^\s*attach\b(?!.*(:memory:|mode=memory|''))",
    re.IGNORECASE,
)


def refuse_strays(scheduler: Scheduler, setup: str) -> None:
    if (stray := scheduler.unseen.first_stray) is None:
        return
    owner, sql = stray
    where = f"on a connection of function {owner}, while that function was not running"
    if scheduler.database.kind == "sqlite":
        where = "past sqlite3.connect, or on a thread that was not running a function"
    elif owner == setup:
        where = "through the URL that the set-up got, or a connection that the set-up had opened"
    raise Inconclusive(
        f"SQL went round the scheduler: `{sql}` was sent {where}. {_OWN_URL}, and wait for "
        "the answer before it returns."
    )


def beyond_the_database(log: Iterable[Entry], other_files: Iterable[str]) -> str | None:
    """Something that the functions may have changed and no restore reaches."""
    for name in other_files:
        return f"the second database {name}"
    for entry in log:
        if entry.statement is not None and entry.statement.reading.kind in ("other", "data"):
            shape, sql = entry.statement.reading.shape, entry.statement.sql
            # A DO block has its statements inside a string.
            text = sql if shape.startswith(("do ", "attach")) else shape
            if match := _BEYOND_THE_DATABASE.search(text):
                return f"what `{match[0].strip()}` changes"
    return None


class SharedThreads:
    """Notices a function that cannot go on because another's statement is held on its thread.

    Left alone, that thread would be free between any two statements. Held, it lets the functions
    run only one after the other.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._at_rest: dict[threading.Thread, tuple[object, int]] = {}
        self._occupied: str | None = None
        scheduler.on_away = self._look

    def begin(self) -> None:
        self._at_rest = thread_positions()

    def _look(self) -> None:
        scheduler = self._scheduler
        waiting = any(player.away and not player.listens for player in scheduler.players)
        if waiting and any(map(scheduler.held, scheduler.players)):
            for thread, position in thread_positions().items():
                if self._at_rest.get(thread, position) != position:
                    self._occupied = thread.name

    def refuse(self) -> None:
        if self._occupied is not None:
            raise Inconclusive(
                f"One function could not go on while another's statement was held on the thread "
                f"{self._occupied}, so they cannot be interleaved. Let each send its SQL from its "
                "own thread."
            )
