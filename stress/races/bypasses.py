"""The ways in which functions can act where `race()` cannot step them."""

from __future__ import annotations

import threading

from ...targets.stepping.scheduler import Scheduler
from .threads import thread_positions
from .verdicts import Inconclusive

_OWN_URL = "Each function must send all its SQL through the URL that it is given"
OUTSIDE_CONNECTION = (
    "Something connected to the scratch database by another address than the URLs that race() "
    f"gave out, so its statements were not stepped. {_OWN_URL}."
)


def refuse_strays(scheduler: Scheduler, setup: str) -> None:
    if (stray := scheduler.unseen.first_stray) is None:
        return
    owner, sql, how = stray
    where = f"on a connection of function {owner}, while that function was not running"
    if owner == setup:
        where = "through the URL that the set-up got, or a connection that the set-up had opened"
    raise Inconclusive(
        f"SQL went round the scheduler: `{sql}` was sent {how or where}. {_OWN_URL}, and wait "
        "for the answer before it returns."
    )


class SharedThreads:
    """Notices a function that cannot go on because another's statement is held on its thread.

    Without the scheduler, that thread would be free between any two statements, and the functions
    would interleave. While a statement is held on it, they can only run one after the other.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._at_rest: dict[threading.Thread, tuple[object, int]] = {}
        self._occupied: str | None = None
        scheduler.on_client_wait = self._find_occupied

    def begin(self) -> None:
        self._at_rest = thread_positions()

    def _find_occupied(self) -> None:
        scheduler = self._scheduler
        waiting = any(actor.waits_in_client and not actor.listens for actor in scheduler.actors)
        if waiting and any(map(scheduler.held, scheduler.actors)):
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
