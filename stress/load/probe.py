"""Finding out whether a store lets other greenlets run while it waits.

One that does not would make all users in a process take turns. The trial runs in a process of its
own, patched as a Locust worker is, so a store that hangs or crashes under gevent harms nothing.
"""

from __future__ import annotations

import os
import pickle
import resource
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...models.profile import Profile
    from ...targets.database import Database
    from ...targets.stores.store import Store
    from ...targets.target import Target

_CALLS = 24
_PATIENCE = 1.0
#: Where a greenlet stands when it has yielded for a socket or a pipe. A sleep or a lock also
#: yields, but says nothing about the driver.
_WAITS = ("waiting", "select", "selectors", "_socketcommon", "_socket3", "ssl", "_fileobjectposix")


def yields(
    target: Target, profile: Profile, contract: str, database: Database, timeout: float
) -> bool:
    if target.kind == "python" and database.kind == "sqlite":
        return False  # SQLite is a library: there is no socket to wait on.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(int(timeout * 3) + 1)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **database.environment},
        start_new_session=True,
    )
    try:
        process.communicate(pickle.dumps((target, profile, contract, database.url)))
    finally:
        # A group keeps its id for as long as a member lives, such as the store's own program.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return process.returncode == 0


def _requests(store: Store, profile: Profile, contract: str) -> Iterator[tuple[str, Any]]:
    from ...targets.ids import accepted_id

    prefix = f"probe{secrets.token_hex(4)}"
    name, author = accepted_id(profile, prefix), accepted_id(profile, f"{prefix}a")
    if contract == "transcript":
        store.call("create_chat", {"chat": name})
    elif profile.ops >= {"join", "post"}:
        for handle in (author, name):
            store.call("join", {"room": name, "handle": handle})
    for number in range(_CALLS):
        key: Any = accepted_id(profile, f"{prefix}-{number}")
        if contract == "transcript":
            yield "persist", {"chat": name, "messages": [{"id": key, "role": "user"}]}
            continue
        if "post" in profile.ops:
            key, _ = store.call("post", {"room": name, "author": author, "text": "?"})
        yield "claim", {"message": key, "handle": name}


def _trial(target: Target, profile: Profile, contract: str, url: str) -> bool:
    """It must yield for input, and must not also put the whole process to sleep."""
    import time

    import greenlet  # type: ignore[import-untyped]

    from ...targets.stores.kinds import open_store
    from .waiting import make_psycopg_yield

    waits = blocks = calls = blocked = 0

    def sleeps() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        nonlocal waits, blocks
        if greenlets[0] is caller:
            waits += Path(caller.gr_frame.f_code.co_filename).stem in _WAITS
            blocks += sleeps()
        elif greenlets[1] is caller:
            blocks -= sleeps()

    if target.kind == "python":
        make_psycopg_yield()
    store, caller = open_store(target, url), greenlet.getcurrent()
    deadline = time.monotonic() + _PATIENCE
    for op, args in _requests(store, profile, contract):
        blocks = -sleeps()
        greenlet.settrace(on_switch)
        _, error = store.call(op, args)
        greenlet.settrace(None)
        calls, blocked = calls + 1, blocked + (blocks + sleeps() > 0)
        # One thread runs one event loop at a time, so async stores cannot share a thread.
        if error is not None or getattr(store, "loop", None) is not None:
            return False
        if calls >= 4 and time.monotonic() > deadline:
            break
    store.close()
    return waits > 0 and blocked <= calls / 4


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))
    from gevent import monkey  # type: ignore[import-untyped]

    monkey.patch_all()
    os._exit(0 if _trial(*pickle.load(sys.stdin.buffer)) else 1)
