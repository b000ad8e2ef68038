"""The file in which a preload tells of the SQL that its program runs.

A preload appends to the file for as long as that exists, which is only while a finding is traced.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from ..source_lines import Frame, source_in_a_service

VARIABLE = "DEADHEAT_SQL_LOG"
FOLDER = Path(__file__).parent


class Line(msgspec.Struct):
    """A statement begins with a line that has its `sql`. On SQLite, later ones have its result."""

    sql: str | None = None
    #: The command that it is from, by its name in the guard's journal, and the thread if known.
    sender: str = ""
    thread: int = 0
    #: The database server's id for the connection.
    session: int = 0
    values: list[str] = []
    #: Node's preload words the source itself, and Python's gives the stack.
    source: str = ""
    frames: list[Frame] = []
    result: str = ""
    #: The column and the value, if the result is just one value.
    cell: dict[str, int | float | str | None] = {}


def preloading(environment: Mapping[str, str], sender: str = "") -> dict[str, str]:
    """The environment with the preloads added to its own settings, if it names a log."""
    if VARIABLE not in environment:
        return dict(environment)
    options = {"NODE_OPTIONS": "--require", "BUN_OPTIONS": "--preload"}
    added = {
        name: f'{environment.get(name, "")} "{flag}={FOLDER / "preload.cjs"}"'.lstrip()
        for name, flag in options.items()
    }
    path = os.pathsep.join(filter(None, (str(FOLDER / "python"), environment.get("PYTHONPATH"))))
    return {**environment, **added, "PYTHONPATH": path, "DEADHEAT_SENDER": sender}


class LogReader:
    """It begins at the present end of the file. Paths in source lines start from `folder`."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder, self._read = path, folder, path.stat().st_size

    def new_lines(self) -> Iterator[Line]:
        data = b""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._read)
            data = file.read().rpartition(b"\n")[0]
        self._read += len(data)
        for text in filter(None, data.split(b"\n")):
            # A program that was killed may have left half a line.
            with suppress(ValueError, msgspec.ValidationError):
                line = msgspec.convert(json.loads(text), Line)
                line.source = line.source or source_in_a_service(line.frames, self._folder)
                yield line
