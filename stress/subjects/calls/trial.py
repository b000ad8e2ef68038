"""A trial of functions or requests: what they answered and changed, and how to word that."""

from __future__ import annotations

import functools
import operator
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import takewhile
from typing import Any

from ....models.result import Finding
from ....models.user_code import summary, users_line
from ....reports.text import clipped
from ....reports.tracebacks import traceback_in
from ....targets.secrets import LONGEST_SECRET, hide, remember_statement
from ....targets.snapshot import Change
from ....targets.stepping.statements import Statement
from ....targets.stepping.stepped_actor import Entry
from ...findings.flaws import Flaw
from ...oracles.serial.outcome import Outcome
from ...search.trial import Trial

_MOST_TEXT, _MOST_OF_A_LABEL = 200, 60
_ONLY_LOCKS = re.compile(
    r"select\b.*(\bfor (no key |key )?(update|share)\b|advisory|\block in share mode\b)|(un)?lock\b"
    r"|(select|do) (get|release|release_all|is_free|is_used)_locks? ?\("
)


@dataclass(kw_only=True)
class CallsTrial(Trial):
    """Functions are known by their actors' names: a, b, c and so on."""

    labels: dict[str, str]
    #: The actors that made their calls, in the order in which they began.
    callers: list[str]
    #: What each function returned or raised. What was raised is in `errors` too.
    results: dict[str, Any]
    errors: dict[str, BaseException]
    #: For each function that never ended, what is known of it.
    hangs: dict[str, str]
    #: The functions that never ended, and the others that were stopped with them.
    cut_off: set[str]
    #: Functions whose statement timed out while the scheduler was holding another function.
    timed_out: set[str]
    #: Why the user's check failed, if it did.
    check_failure: str | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    #: In `literal`, an id from a counter that was not moved is a number. In `outcome` it is a Name.
    literal: Outcome = field(default_factory=lambda: Outcome({}, {}))
    outcome: Outcome = field(default_factory=lambda: Outcome({}, {}))
    has_moved_ids: bool = False
    #: The same schedule with its ids moved, once that has been played.
    twin: CallsTrial | None = None
    #: A run of each serial order, once an oracle has judged it.
    serial_orders: Sequence[CallsTrial] = field(default=(), repr=False, compare=False)
    #: For a service: reads what that has logged during the trial.
    service_log: Callable[[], str] | None = None

    @property
    def is_of_a_service(self) -> bool:
        return self.service_log is not None

    def statements(self, actor: str | None = None) -> list[Statement]:
        """Those of one actor, or of all."""
        return [e.statement for e in self.log if e.statement and actor in (None, e.actor)]

    @property
    def struck(self) -> str | None:
        """The actor that the fault was injected at."""
        return list(self.labels)[self.order[self.fault.step - 1]] if self.fault else None

    @staticmethod
    def is_a_write(statement: Statement) -> bool:
        """Whether it is of a kind that may change a row."""
        parsed = statement.parsed
        may_write = parsed.kind in ("data", "other") and not parsed.sets_or_releases_savepoint
        return may_write and not _ONLY_LOCKS.match(parsed.shape)

    def wrote(self, actor: str) -> bool:
        """Whether it has committed a statement that may have changed a row."""
        pending = aborted = False
        for each in self.statements(actor):
            ends = each.parsed.kind == "end" and not each.parsed.shape.startswith("prepare")
            if each.error is not None:
                aborted = True
            elif ends and not each.commits:
                # After a rollback to a savepoint, the transaction's earlier writes still stand.
                pending, aborted = pending and each.left_open, False
            else:
                pending |= self.is_a_write(each) and each.rows != 0
            if not each.left_open:
                if pending and not aborted:
                    return True
                pending = aborted = False
        return False

    def finding(self, flaw: Flaw, where: str) -> Finding:
        for statement in self.statements():
            remember_statement(statement.sql, statement.parameters())
            for each in statement.followers:
                remember_statement(each.sql, each.parameters)
        finding = super().finding(flaw, where)
        finding.summary = "\n".join(filter(None, (finding.summary, self.cycle)))
        finding.rank, finding.harms = int(flaw.rank), sorted(flaw.harms)
        if self.service_log is not None and self.errors:
            finding.traceback = traceback_in(self.service_log())
        return finding

    def departures(self) -> list[Entry]:
        """Against the order in which the actor comes last, and so misses no write."""
        found = []
        for actor in self.labels:
            ours = self._sent_by(actor)
            paths = (it._sent_by(actor) for it in self.serial_orders if it.callers[-1:] == [actor])
            same = (
                sum(takewhile(bool, map(operator.eq, ours.values(), it.values()))) for it in paths
            )
            found += list(ours)[max(same, default=len(ours)) :][:1]
        return found

    def _sent_by(self, actor: str) -> dict[Entry, str]:
        own = (entry for entry in self.log if entry.actor == actor and not entry.resumed)
        return {entry: entry.statement.parsed.outline for entry in own if entry.statement}

    def calls_text(self) -> str:
        """The subject of a sentence, such as "POST /checkout, sent twice,"."""
        labels = [
            it.partition(": ")[2] if self.is_of_a_service else it for it in self.labels.values()
        ]
        first, *others = (clipped(each, _MOST_OF_A_LABEL) for each in labels)
        is_request = re.match(r"[A-Z]+ [/$]", first)
        verb = "called" if not self.is_of_a_service else "sent" if is_request else "run"
        if len(set(labels)) > 1:
            return f"{first}, {verb} together with {' and '.join(others)},"
        times = {1: "once", 2: "twice"}.get(len(labels), f"{len(labels)} times")
        return f"{first}, {verb} {times},"

    def ending_text(self, actor: str) -> str:
        """It follows the actor's name, such as "got HTTP 500"."""
        text = self.result_text(actor)
        return text if text.startswith("raised") else f"got {text}"

    def call_text(self, entry: Entry) -> str:
        return self.labels[entry.actor]

    def returned_text(self, entry: Entry) -> str:
        if entry.actor in self.cut_off:
            return "stuck" if entry.actor in self.hangs else "stopped"
        return self.result_text(entry.actor)

    def result_text(self, actor: str) -> str:
        if (error := self.errors.get(actor)) is None:
            return brief(self.results[actor])
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        first = hide(text).strip().partition("\n")[0][:_MOST_TEXT]
        if self.is_of_a_service:
            return first
        return f"raised {type(error).__name__}{f': {first}' * bool(first)}"


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        values = [*map(brief, function.args)]
        values += [f"{key}={brief(value)}" for key, value in function.keywords.items()]
        return f"{name_of(function.func)}({', '.join(values)})"
    return str(getattr(function, "__name__", type(function).__name__))


def brief(value: Any) -> str:
    try:
        text = str(value) if isinstance(value, Decimal) else repr(value)
        return clipped(hide(text[:LONGEST_SECRET]), _MOST_TEXT)
    except Exception:
        return f"<{type(value).__name__}>"


def check_failure_text(value: Any) -> str:
    """`value` is what the check raised, or the false value that it returned."""
    if not isinstance(value, BaseException):
        return f"The check returned {value!r}."
    if not isinstance(value, AssertionError):
        return f"The check raised {summary(value)}."
    frames = traceback.extract_tb(value.__traceback__)
    place = users_line((frame.filename, frame.lineno) for frame in reversed(frames))
    text = hide(str(value)).strip()[:2000] or frames[-1].line
    return f"The check failed{f' at {place}' * bool(place)}: {text}"
