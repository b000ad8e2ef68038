"""Putting the gate into `sqlite3.connect`, and noticing what reaches the database another way."""

from __future__ import annotations

import os
import re
import sqlite3
import sqlite3.dbapi2
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..channel import Channel
from .classes import GatedConnection, mixed, opening
from .holder import Gate

_real_connect = sqlite3.connect
#: By the folder of the database, as it was spelt for that actor.
_gates: dict[Path, Gate] = {}
#: Connections to a gated database that `connect` did not make.
_ungated: list[tuple[Gate, sqlite3.Connection]] = []
_POSITIONAL = (
    *("timeout", "detect_types", "isolation_level", "check_same_thread", "factory"),
    *("cached_statements", "uri"),
)


def install(url: str, channel: Channel) -> Gate:
    """Gate every connection that this process opens to the database at `url`."""
    spelt = Path(url.removeprefix("sqlite:///"))
    gate = Gate(channel, spelt.resolve())
    gate.peers = next((each.peers for each in _gates.values() if each.file == gate.file), [])
    gate.peers.append(gate)
    _gates[spelt.parent] = gate
    if sqlite3.connect is not _connect:
        _rebind(_real_connect, _connect)
    _watch_for_other_ways()
    return gate


def uninstall(url: str) -> None:
    gate = _gates.pop(Path(url.removeprefix("sqlite:///")).parent)
    gate.shut = gate.idle = False
    gate.peers.remove(gate)
    if not _gates:
        _rebind(_connect, _real_connect)
        _ungated.clear()


def watch_ungated_connections() -> None:
    """From now on, those that are still open report each statement as one that was not held."""
    while _ungated:
        gate, connection = _ungated.pop()
        # One that is closed, or tied to its thread, is of no use to an actor.
        with suppress(sqlite3.ProgrammingError):
            connection.set_trace_callback(partial(gate.report, "bypass"))


def _file(database: Any) -> Path:
    path = os.fsdecode(database)
    path = unquote(path[5:].partition("?")[0]) if path.startswith("file:") else path
    return Path(re.sub("^/+", "/", path))


def _gate_for(file: Path) -> Gate | None:
    if file.name in ("", ":memory:"):
        return None
    if file.parent in _gates:
        return _gates[file.parent]
    folder = file.parent.resolve()
    # Under another spelling it is the last actor's, which for race() is the set-up.
    return next((gate for gate in reversed(_gates.values()) if gate.file.parent == folder), None)


def _connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
    file = _file(database)
    if (gate := _gate_for(file)) is None:
        return _real_connect(database, *args, **options)  # type: ignore[no-any-return]
    if file.name != gate.file.name:
        gate.report("other file", file.name)
    options.update(zip(_POSITIONAL, args, strict=False))
    options["factory"] = mixed(
        options.get("factory", sqlite3.Connection), GatedConnection, sqlite3.Connection
    )
    if gate.any_thread:
        options["check_same_thread"] = False
    opening.settings = gate, int(options.get("timeout", 5) * 1000)
    connection: sqlite3.Connection = _real_connect(database, **options)
    if isinstance(connection, GatedConnection):
        # Made on first use, which must be while the settings are this connection's.
        _ = connection.deadheat
    return connection


def _rebind(old: object, new: object) -> None:
    """In sqlite3, and in each module that has already done `from sqlite3 import connect`."""
    sqlite3.connect = sqlite3.dbapi2.connect = new  # type: ignore[assignment]
    for name, module in list(sys.modules.items()):
        # Asking a lazily loaded module for anything would load it.
        if type(module) is type(sys) and name != "_sqlite3" and vars(module).get("connect") is old:
            vars(module)["connect"] = new


@cache
def _watch_for_other_ways() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    """`sqlite3.Connection(path)` goes round `connect`, and so does another program."""
    if not _gates:
        return
    if event == "sqlite3.connect":
        opening.gate = _gate_for(_file(args[0]))
    elif event == "sqlite3.connect/handle" and not isinstance(args[0], GatedConnection):
        if (gate := getattr(opening, "gate", None)) is None:
            return
        if any(peer.shut for peer in gate.peers):
            gate.report("bypass", "a connection that sqlite3.connect did not make")
        else:
            _ungated.append((gate, args[0]))
    elif event in ("subprocess.Popen", "os.system"):
        for gate in _gates.values():
            if gate.shut and gate.file.parent.name in str(args):
                gate.report("bypass", "another program that was given the database")
