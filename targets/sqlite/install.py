"""Putting the holder into `sqlite3.connect`, and noticing connections that are made another way."""

from __future__ import annotations

import os
import re
import sqlite3
import sqlite3.dbapi2
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..channel import Channel
from ..subclasses import combined_class
from .connection import HeldConnection, opening
from .holder import SqliteHolder
from .paths import path_of, url_of

_real_connect = sqlite3.connect
#: The installed holders, by the folder in each one's URL. Symbolic links are not resolved.
_holders: dict[Path, InstalledHolder] = {}
#: What `connect_through` was given.
_outer: list[object] = []
_ATTACH = re.compile(r"\battach\b", re.IGNORECASE)
POSITIONAL = (
    *("timeout", "detect_types", "isolation_level", "check_same_thread", "factory"),
    *("cached_statements", "uri"),
)


class InstalledHolder(SqliteHolder):
    """Until it is closed, it holds every connection that this process opens to its database."""

    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        file = path_of(url)
        if thread_name:
            # Each actor gets its own link to the folder, so a path tells whose connection it is,
            # on whichever thread it is opened.
            (file.parent / thread_name).symlink_to(".")
            file = file.parent / thread_name / file.name
        super().__init__(url_of(file), channel)
        #: If so, the scheduler's thread calls `roll_back`, so any thread may use its connections.
        self.shares_process = bool(thread_name)
        #: Connections to its database that `held_connect` did not make.
        self.unheld: list[sqlite3.Connection] = []
        self.peers = next((each.peers for each in _holders.values() if each.file == self.file), [])
        self.peers.append(self)
        _holders[file.parent] = self
        self.prepare_for_imports()
        _watch_for_bypasses()

    @staticmethod
    def prepare_for_imports() -> None:
        if sqlite3.connect is not held_connect and not _outer:
            _rebind(_real_connect, held_connect)

    def watch_open_connections(self) -> None:
        while self.unheld:
            # This fails for a connection that is closed or tied to another thread, which an actor
            # cannot use either.
            with suppress(sqlite3.ProgrammingError):
                self.unheld.pop().set_trace_callback(partial(self.report, "bypass"))

    def close(self) -> None:
        del _holders[path_of(self.url).parent]
        self.holding = self.idle = False
        self.peers.remove(self)
        self.unheld.clear()
        if not (_holders or _outer):
            _rebind(held_connect, _real_connect)


def connect_through(outer: Callable[..., sqlite3.Connection]) -> None:
    """Make it `sqlite3.connect` for as long as the process lasts. It must call `held_connect`."""
    _outer.append(outer)
    _rebind(sqlite3.connect, outer)


def path_in(database: Any) -> Path:
    path = os.fsdecode(database)
    path = unquote(path[5:].partition("?")[0]) if path.startswith("file:") else path
    return Path(re.sub("^/+", "/", path))


def _holder_for(file: Path) -> InstalledHolder | None:
    if file.name in ("", ":memory:"):
        return None
    if file.parent in _holders:
        return _holders[file.parent]
    folder = file.parent.resolve()
    # A path that is no actor's own counts as the last actor's, which for race() is the set-up.
    return next(
        (holder for holder in reversed(_holders.values()) if holder.file.parent == folder), None
    )


# Not named `connect`, since `_rebind` would then replace it here too.
def held_connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
    file = path_in(database)
    if (holder := _holder_for(file)) is None:
        other: sqlite3.Connection = _real_connect(database, *args, **options)
        # A subclass may have set a callback of its own by now.
        if type(other) is sqlite3.Connection:
            other.set_trace_callback(partial(_watch_for_attach, []))
        return other
    if file.name != holder.file.name:
        holder.report("other file", file.name)
    options.update(zip(POSITIONAL, args, strict=False))
    options["factory"] = combined_class(
        options.get("factory", sqlite3.Connection), HeldConnection, sqlite3.Connection
    )
    if holder.shares_process:
        options["check_same_thread"] = False
    opening.settings = holder, int(options.get("timeout", 5) * 1000)
    connection: sqlite3.Connection = _real_connect(database, **options)
    if isinstance(connection, HeldConnection):
        # The property is cached on first use, which must be before `opening` changes again.
        _ = connection.deadheat
    return connection


def _watch_for_attach(attached: list[InstalledHolder], sql: str) -> None:
    """Traces a connection to some other database. If that attaches ours, it cannot be stepped."""
    if _ATTACH.search(sql):
        attached += [each for each in _holders.values() if each.file.parent.name in sql]
    for holder in attached:
        if holder.holding:
            holder.report("bypass", sql)


def _rebind(old: object, new: object) -> None:
    """Replace `connect` in sqlite3, and in each module that has already imported it by name."""
    sqlite3.connect = sqlite3.dbapi2.connect = new  # type: ignore[assignment]
    for name, module in list(sys.modules.items()):
        # Asking a lazily loaded module for anything would load it.
        if type(module) is type(sys) and name != "_sqlite3" and vars(module).get("connect") is old:
            vars(module)["connect"] = new


@cache
def _watch_for_bypasses() -> None:
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    """Notice what bypasses `connect`: `sqlite3.Connection(path)`, and other programs."""
    if not _holders:
        return
    if event == "sqlite3.connect":
        opening.holder = _holder_for(path_in(args[0]))
    elif event == "sqlite3.connect/handle" and not isinstance(args[0], HeldConnection):
        if (holder := getattr(opening, "holder", None)) is None:
            return
        if any(peer.holding for peer in holder.peers):
            holder.report("bypass", "a connection that sqlite3.connect did not make")
        else:
            holder.unheld.append(args[0])
    elif event in ("subprocess.Popen", "os.system"):
        for holder in _holders.values():
            if holder.holding and holder.file.parent.name in str(args):
                holder.report("bypass", "another program that was given the database")
