"""Keeping processes that only ever take turns on one core.

The explorer, its actors and their backends hand work back and forth thousands of times a second.
Waking another core each time, or preempting the sender, costs about a third of the run.
"""

from __future__ import annotations

import os
from contextlib import suppress


def usable() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


def keep_on(core: int, pid: int = 0) -> None:
    """This only saves time, so it is no error if the system lacks it or forbids it."""
    with suppress(AttributeError, OSError):
        os.sched_setaffinity(pid, {core})
        os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
