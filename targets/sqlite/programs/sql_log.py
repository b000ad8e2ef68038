"""The SQL behind a program's steps, which preload.cjs reports from inside Node and Bun.

The preload appends to a file for as long as that exists, which is only while a finding is traced.
"""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from ....models import jsontext
from ....models.result import Step

_PRELOAD = Path(__file__).with_name("preload.cjs")


class _Line(msgspec.Struct):
    """A statement begins with a line that has its `sql`, and ends with one that has none."""

    sql: str | None = None
    values: list[str] = []
    source: str = ""
    result: str = ""


class SqlLog:
    def __init__(self, database: Path, actor: str) -> None:
        self._path = database.with_name(f"sql-{os.getpid()}{actor}.jsonl")
        #: How much of the file has been read. None while there is no file.
        self._read: int | None = None
        #: The statement that has begun and not ended, and whether a step already shows it.
        self._running: Step | None = None
        self._shown = False

    def preloading(self, environment: dict[str, str]) -> dict[str, str]:
        options = {"NODE_OPTIONS": "--require", "BUN_OPTIONS": "--preload"}
        return {**environment, "DEADHEAT_SQL_LOG": str(self._path)} | {
            name: f'{environment.get(name, "")} "{flag}={_PRELOAD}"'.lstrip()
            for name, flag in options.items()
        }

    def record(self, on: bool) -> None:
        if on:
            self._path.write_bytes(b"")
        elif self._read is not None:
            self._path.unlink()
        self._read, self._running = 0 if on else None, None

    def ended(self) -> tuple[str, list[Step]] | None:
        """Since the last call: the result of the statement that a step showed, if that has ended,
        and the statements that began and ended with no step of their own."""
        if self._read is None:
            return None
        lines, _, _ = self._path.read_bytes()[self._read :].rpartition(b"\n")
        self._read += len(lines)
        result, others = "", []
        for line in (
            msgspec.convert(jsontext.loads(each), _Line) for each in lines.split(b"\n") if each
        ):
            if line.sql is not None:
                self._running = Step("", "", line.sql, line.values, source=line.source)
                self._shown = False
            elif self._running is not None:
                if self._shown:
                    result = line.result
                else:
                    others.append(msgspec.structs.replace(self._running, result=line.result))
                self._running = None
        return result, others

    def running(self) -> Step | None:
        """The statement that has caused the next step, unless an earlier step shows it."""
        shown, self._shown = self._shown, True
        return None if shown else self._running
