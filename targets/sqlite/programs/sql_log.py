"""The SQL behind a program's steps, which a preload reports from inside Node, Bun and Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ....models.result import Step
from ...preload.log import VARIABLE, LogReader, preloading
from ...stepping.statements import value_text


class SqlLog:
    def __init__(self, database: Path, actor: str) -> None:
        self._path = database.with_name(f"sql-{os.getpid()}{actor}.jsonl")
        self._folder = Path.cwd()
        #: For a file that several programs write: whether a sender is at work for this actor.
        self._is_ours: Callable[[str], bool] | None = None
        #: None while there is no file.
        self._reader: LogReader | None = None
        #: By thread, the statement that has begun and not ended.
        self._running: dict[int, Step] = {}
        #: The statement that the last step shows.
        self._shown: Step | None = None

    def share(self, path: Path, folder: Path, is_ours: Callable[[str], bool]) -> None:
        """Read a file that somebody else makes and removes."""
        self._path, self._folder, self._is_ours = path, folder, is_ours

    def preloading(self, environment: dict[str, str]) -> dict[str, str]:
        return preloading({**environment, VARIABLE: str(self._path)})

    def record(self, on: bool) -> None:
        if self._is_ours is None and on:
            self._path.write_bytes(b"")
        elif self._is_ours is None and self._reader is not None:
            self._path.unlink()
        self._reader = LogReader(self._path, self._folder) if on else None
        self._running, self._shown = {}, None

    def ended(self) -> tuple[str, list[Step]] | None:
        """Since the last call: the result of the statement that a step showed, if that has ended,
        and the statements that began and ended with no step of their own."""
        if self._reader is None:
            return None
        ended: list[Step] = []
        latest: dict[int, Step] = {}
        for line in self._reader.new_lines():
            if self._is_ours is not None and not self._is_ours(line.sender):
                continue
            if line.sql is not None:
                self._running[line.thread] = Step("", "", line.sql, line.values, source=line.source)
                continue
            if line.thread in self._running:
                ended.append(self._running.pop(line.thread))
                latest[line.thread] = ended[-1]
            # Python's rows are fetched after the statement has ended, and are told of then.
            if (step := latest.get(line.thread)) is not None:
                cell = next(iter(line.cell.items()), None)
                step.result = (cell and value_text(*cell)) or line.result
        result = next((step.result for step in ended if step is self._shown), "")
        return result, [step for step in ended if step is not self._shown]

    def running(self, thread: int) -> tuple[Step | None, bool]:
        """The statement that has caused the thread's step, and whether it caused the last too."""
        last, self._shown = self._shown, self._running.get(thread) or self._running.get(0)
        return self._shown, last is not None and last is self._shown
