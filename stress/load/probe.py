"""Finding out whether a store lets other greenlets run while it waits.

One that does not would make all users in a process take turns. The trial runs in a process of its
own, patched as a Locust worker is, so a store that hangs or crashes under gevent harms nothing.
"""

from __future__ import annotations

if __name__ == "__main__":
    from gevent import monkey  # type: ignore[import-untyped]

    monkey.patch_all()

import os
import pickle
import resource
import signal
import sys
import time
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from ...models.contract import Contract
from ...models.contracts import find_contract
from ...models.derivation import Derivation
from ...models.profile import Profile
from ...models.scenario import Request
from ...targets.actor import START_TIMEOUTS, Reply
from ...targets.case import Case
from ...targets.processes import PYTHON_MODULE, Program
from ...targets.scratch_database import Database
from ...targets.stores.kinds import open_store
from ...targets.target import Target

_MOST_WRITES, _FEWEST_WRITES = 24, 4
_SECONDS = 1.0
#: Where a greenlet stands when it has yielded for a socket or a pipe. A sleep or a lock also
#: yields, but says nothing about the driver.
_WAITS = {"psycopg_gevent", "waiting", "select", "selectors", "ssl"}
_WAITS |= {"_socketcommon", "_socket3", "_fileobjectposix"}


def yields(
    target: Target, profile: Profile, contract: Contract, database: Database, timeout: float
) -> bool:
    requests, seconds = Derivation(contract, profile).first_write(), timeout * START_TIMEOUTS + 1
    # Without its holders, whose drivers the trial would import as it read them.
    bare = Database(database.kind, database.url)
    trial = target, profile, contract.location or contract.name, requests, bare
    process = Program(
        [*PYTHON_MODULE, __name__, str(int(seconds))],
        stdout=DEVNULL,
        stderr=DEVNULL,
        env={**os.environ, **database.environment},
    )
    return process.stop(seconds, last_input=pickle.dumps(trial)) == 0


def _trial(
    target: Target, profile: Profile, contract: str, requests: list[Request], database: Database
) -> bool:
    """It must yield for input, and must not also put the whole process to sleep."""
    import greenlet  # type: ignore[import-untyped]

    from .psycopg_gevent import make_psycopg_yield

    waits = blocks = writes = blocked = 0

    def sleeps() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        """Counts in `blocks` only the sleeps of the process while the caller was running."""
        nonlocal waits, blocks
        if greenlets[0] is caller:
            waits += Path(caller.gr_frame.f_code.co_filename).stem in _WAITS
            blocks += sleeps()
        elif greenlets[1] is caller:
            blocks -= sleeps()

    if target.kind == "python":
        make_psycopg_yield()
    store, caller = open_store(target, database), greenlet.getcurrent()
    deadline = time.monotonic() + _SECONDS
    while writes < (_MOST_WRITES if time.monotonic() < deadline else _FEWEST_WRITES):
        case = Case(find_contract(contract), profile)
        # The write comes last, and the others only prepare for it.
        for request in requests:
            [(_, args)] = case.calls([request])
            blocks = -sleeps()
            greenlet.settrace(on_switch if request is requests[-1] else None)
            ok, error = store.call(request.op, args)
            greenlet.settrace(None)
            blocks += sleeps()
            # One thread runs one event loop at a time, so async stores cannot share a thread.
            if error is not None or getattr(store, "loop", None) is not None:
                return False
            case.record("probe", request, Reply(ok, None, 0, 0))
        writes, blocked = writes + 1, blocked + (blocks > 0)
    store.close()
    return waits > 0 and blocked <= writes / 4


if __name__ == "__main__":
    # So that it ends even if the command was killed.
    signal.alarm(int(sys.argv[1]))
    os._exit(0 if _trial(*pickle.load(sys.stdin.buffer)) else 1)
