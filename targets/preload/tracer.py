"""Which line of a service sent a statement that the proxy holds.

A preload tells what each connection is about to send. A statement gets a source only if it has that
connection and that text, and if no other line could have sent it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from ..stepping.state import Tracer
from ..stepping.statements import Statement, split
from ..stepping.stepped_actor import SteppedActor
from .log import VARIABLE, Line, LogReader

#: Python's drivers put a value, or the server's own placeholder, in place of each of these.
_PLACEHOLDER = re.compile(r"(?<!%)%(?:\([^)]*\))?[sbt]")


class ServiceTracer(Tracer):
    def __init__(self, log: Path, folder: Path) -> None:
        """Paths in source lines start from `folder`."""
        self.log, self.folder = log, folder
        self.variables = {VARIABLE: str(log)}
        self._reader: LogReader
        #: By session: the lines that no statement has matched yet, and the last that one has.
        self._pending: dict[int, list[Line]] = defaultdict(list)
        self._current: dict[int, Line] = {}

    def record(self, on: bool) -> None:
        self._pending.clear()
        self._current.clear()
        if on:
            self.log.write_bytes(b"")
            self._reader = LogReader(self.log, self.folder)
        else:
            self.log.unlink(missing_ok=True)

    def source_of(self, actor: SteppedActor, statement: Statement) -> str:
        if not (session := statement.session):
            return ""
        for line in self._reader.new_lines():
            self._pending[line.session].append(line)
        pending = self._pending[session]
        if matches := [at for at, line in enumerate(pending) if _sends(line, statement.sql)]:
            first = self._current[session] = pending[matches[0]]
            # One of them may be left from a statement that was no step, such as a poller's.
            if any(pending[at].source != first.source for at in matches):
                self._current[session] = Line()
            del pending[: matches[0] + 1]
        # One call may send several statements, as `executemany` does.
        current = self._current.get(session, Line())
        return current.source if _sends(current, statement.sql) else ""


def _sends(line: Line, sql: str) -> bool:
    sent, told = _bare(sql), line.sql or ""
    return any(sent == each or _fills(sent, each) for each in map(_bare, {told, *split(told)}))


def _bare(sql: str) -> str:
    """The proxy may have put the standard's escape for a quote in place of MySQL's."""
    return sql.strip("; \t\r\n").replace("\\'", "''")


def _fills(sql: str, template: str) -> bool:
    first, *rest = (piece.replace("%%", "%") for piece in _PLACEHOLDER.split(template))
    if not rest or not sql.startswith(first):
        return sql == first
    at = len(first)
    for piece in rest[:-1]:
        if (at := sql.find(piece, at)) < 0:
            return False
        at += len(piece)
    return sql[at:].endswith(rest[-1])
