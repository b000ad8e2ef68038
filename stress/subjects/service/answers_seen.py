"""What each of a file's calls has answered so far, for the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ....reports.text import clipped
from ...oracles.serial.answers import Answer
from ..calls.result import RaceResult, brief
from .race_file import Call
from .success import why_no_success

_MOST_STATUSES, _MOST_TEXT = 4, 90


class AnswersSeen:
    def __init__(self) -> None:
        #: By a call's name: its first answer with each status, and whether any was a success.
        self._first: dict[str, dict[str, Answer]] = defaultdict(dict)
        self.succeeded: set[str] = set()
        #: The same, for what it met in place of a success.
        self._met: dict[str, str] = {}

    def add(self, calls: dict[str, Call], run: RaceResult) -> None:
        """`calls` are by their actors' names."""
        for actor in run.callers:
            call, answer = calls[actor], run.results[actor]
            if not isinstance(answer, Answer):
                continue
            self._first[call.name].setdefault(answer.status, answer)
            if call.name not in self.succeeded:
                if why := why_no_success(call, answer, _tables_written(run, actor)):
                    self._met.setdefault(call.name, why)
                else:
                    self.succeeded.add(call.name)

    def notes(self, calls: Iterable[Call]) -> Iterator[str]:
        for call in calls:
            answers = list(self._first[call.name].values())[:_MOST_STATUSES]
            if texts := [clipped(brief(answer), _MOST_TEXT) for answer in answers]:
                yield f"{call.label} answered {'; and '.join(texts)}"

    def why_never_succeeded(self, call: Call) -> str | None:
        if call.name in self.succeeded or call.name not in self._met:
            return None
        first = next(iter(self._first[call.name].values()))
        if not first.succeeded:
            remedy = f"Correct it, or the seed. If that is meant, give it expect = {first.status}."
            remedy = "Correct it, or the seed." if call.run else remedy
            return f"{call.label} never succeeded. Alone it gave {brief(first)}. {remedy}"
        return (
            f"{call.label} never succeeded: it only met {self._met[call.name]}. Alone it gave "
            f"{brief(first)}. Log in first with a [[before]], or correct the call. If that answer "
            f"is its success, give it expect = {first.status}."
        )


def _tables_written(run: RaceResult, actor: str) -> list[str]:
    """Known only of a call that ran alone. With invariants no rows are read, so its SQL tells."""
    if run.callers != [actor]:
        return []
    writes = (each.parsed for each in run.statements() if each.parsed.kind == "data" and each.rows)
    return [*run.changes] or [" ".join(each.shape.split()[:3]) for each in writes]
