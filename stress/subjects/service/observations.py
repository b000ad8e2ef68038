"""What the trials have shown of a file's calls, besides their flaws."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from ....reports.text import clipped
from ....targets.secrets import hide
from ...oracles.serial.answers import Answer
from ..calls.trial import CallsTrial, brief
from .race_file import Call
from .success import why_no_success

_MOST_STATUSES, _MOST_TEXT = 4, 90


class Meetings:
    """How the calls of one group have met so far."""

    def __init__(self) -> None:
        self.was_stepped = self.was_sampled = self._interleaved = False
        #: Whether a call has had to wait for another inside the service.
        self.waited = False
        #: How many calls have failed with no fault.
        self.failures = 0
        #: The names of the calls that have written on a path that they take in no serial order.
        self.write_after_a_conflict: set[str] = set()
        self._was_blocked = False
        #: By a call's name, each sequence of statements that it sends in a serial order.
        self._paths: dict[str, set[tuple[str, ...]]] = defaultdict(set)

    def add(self, calls: dict[str, Call], trial: CallsTrial, one_waited: bool) -> None:
        senders = [entry.actor for entry in trial.log if entry.statement is not None]
        is_interleaved = len(list(groupby(senders))) > len(trial.labels)
        self.was_stepped |= bool(senders)
        self._interleaved |= is_interleaved
        self._was_blocked |= any(entry.waits_for for entry in trial.log)
        # Two calls of one statement each cannot be interleaved in any case.
        self.waited |= one_waited and len(senders) > len(trial.labels)
        for actor in trial.callers:
            name, sent = calls[actor].name, list(dict.fromkeys(trial.statements(actor)))
            path = tuple(each.parsed.outline for each in sent)
            if not is_interleaved:
                self._paths[name].add(path)
                continue
            usual = max((_common_start(path, it) for it in self._paths[name]), default=0)
            if any(each.parsed.may_write for each in sent[usual:]):
                self.write_after_a_conflict.add(name)

    @property
    def had_a_conflict(self) -> bool:
        """Whether a call has waited for a lock, or goes otherwise once another has been made."""
        return self._was_blocked or any(len(each) > 1 for each in self._paths.values())

    @property
    def ran_one_at_a_time(self) -> bool:
        return self.waited and not self._interleaved


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


class _Seen(NamedTuple):
    """An answer in words, since only the process that got it knows the credentials to hide."""

    text: str
    succeeded: bool


class AnswersSeen:
    def __init__(self) -> None:
        #: By a call's name: its first answer with each status, and whether any was a success.
        self._first: dict[str, dict[str, _Seen]] = defaultdict(dict)
        self.succeeded: set[str] = set()
        #: The same, for what it met in place of a success.
        self._met: dict[str, str] = {}
        #: The tables that any trial has changed, with those of the stand-ins.
        self.tables: set[str] = set()

    @staticmethod
    def of_all(parts: Iterable[AnswersSeen]) -> AnswersSeen:
        """As if one had seen what each of the parts has, in that order."""
        whole = AnswersSeen()
        for part in parts:
            whole.succeeded |= part.succeeded
            whole.tables |= part.tables
            whole._met = part._met | whole._met
            for name, by_status in part._first.items():
                for status, seen in by_status.items():
                    whole._first[name].setdefault(status, seen)
        return whole

    def add(self, calls: dict[str, Call], trial: CallsTrial) -> None:
        """`calls` are by their actors' names."""
        self.tables.update(trial.changes)
        for actor in trial.callers:
            call, answer = calls[actor], trial.results[actor]
            if not isinstance(answer, Answer):
                continue
            if answer.status not in self._first[call.name]:
                self._first[call.name][answer.status] = _Seen(brief(answer), answer.succeeded)
            if call.name not in self.succeeded:
                if why := why_no_success(call, answer, _tables_written(trial, actor)):
                    self._met.setdefault(call.name, why)
                else:
                    self.succeeded.add(call.name)

    def notes(self, calls: Iterable[Call]) -> Iterator[str]:
        for call in calls:
            answers = list(self._first[call.name].values())[:_MOST_STATUSES]
            if texts := [clipped(hide(answer.text), _MOST_TEXT) for answer in answers]:
                yield f"{call.label} answered {'; and '.join(texts)}"

    def why_never_succeeded(self, call: Call) -> str | None:
        if call.name in self.succeeded or call.name not in self._met:
            return None
        status, first = next(iter(self._first[call.name].items()))
        if not first.succeeded:
            remedy = f"Correct it, or the seed. If that is meant, give it expect = {status}."
            remedy = "Correct it, or the seed." if call.run else remedy
            return f"{call.label} never succeeded. Alone it gave {hide(first.text)}. {remedy}"
        return (
            f"{call.label} never succeeded: it only met {self._met[call.name]}. Alone it gave "
            f"{hide(first.text)}. Log in first with a [[before]], or correct the call. If that "
            f"answer is its success, give it expect = {status}."
        )


def _tables_written(trial: CallsTrial, actor: str) -> list[str]:
    """Known only of a call that ran alone. With invariants no rows are read, so its SQL tells."""
    if trial.callers != [actor]:
        return []
    writes = (
        each.parsed for each in trial.statements() if each.parsed.kind == "data" and each.rows
    )
    return [*trial.changes] or [" ".join(each.shape.split()[:3]) for each in writes]
