"""Marking the race in a finding's steps, and naming its kind.

This goes by the text of the SQL alone, so it is a hint to the reader and never part of a verdict.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...models.result import STALE_READ, Fault, Step

_CAME_BETWEEN = "this write comes in between"
_NAME = r'(?:"?\w+"?\.)?"?(\w+)"?'
_READS = re.compile(rf"\b(?:from|join)\s+(?:only\s+)?{_NAME}")
_WRITES = re.compile(
    rf"\b(insert|replace|merge|delete|(?<!for )(?<!do )(?<!key )update)\s+(?:or \w+\s+)?"
    rf"(?:into\s+|from\s+)?(?:only\s+)?{_NAME}"
)
_COMMITS = re.compile(r"(commits?|end)\b")
_BUSY = re.compile("SQLITE_BUSY|database is locked")

_KINDS = {
    "check then write": (
        "{a} reads at step {read}, {b} writes at step {between}, and {a} then acts on what it "
        "read. Let one statement decide (a unique key with ON CONFLICT, or the condition in the "
        "write's WHERE), or lock before reading: FOR UPDATE on a row that exists, or BEGIN "
        "IMMEDIATE on SQLite."
    ),
    "lost update": (
        "{a} reads at step {read}, {b} changes that at step {between}, and {a} writes over it. "
        "Compute the value in the UPDATE, repeat what was read in its WHERE, or read FOR UPDATE."
    ),
    "write skew": (
        "{a} and {b} each read what the other writes (steps {read} and {between}), and write "
        "different rows, so neither waits. Lock one row that both need, add a constraint, or use "
        "SERIALIZABLE and retry."
    ),
    "read before the write lock": (
        "{a}'s transaction reads at step {read} and then cannot wait for the write lock, which {b} "
        "takes at step {between}. Begin it with BEGIN IMMEDIATE, and set a busy timeout."
    ),
    "lock order": (
        "Each holds a lock that another wants. Take the locks in one order everywhere, such as "
        "sorted by key, or retry the transaction that loses."
    ),
    "retry after a commit": (
        "The commit went through and only its reply was lost, so the retry met its own first "
        "attempt. Give the write a key that a retry repeats, and look for that key first."
    ),
    "split transaction": (
        "Part of the call was committed at step {commit}, and the rest never was. Make its writes "
        "one transaction."
    ),
}


@dataclass(eq=False)
class _Access:
    """A step that reads or writes. Steps are numbered from 1."""

    number: int
    step: Step
    tables: set[str]
    #: Empty for a read.
    verb: str = ""
    #: For a write: the step at which others can see it.
    visible: int = 0

    @property
    def rows(self) -> tuple[set[str], str, list[str]]:
        """Equal for two writes that surely name the same rows."""
        _, _, where = self.step.sql.lower().partition(" where ")
        return self.tables, where, self.step.parameters[-len(re.findall(r"[$?]", where)) or 99 :]


@dataclass
class _Call:
    actor: str
    accesses: list[_Access] = field(default_factory=list)
    end: int = 0

    def writes(self) -> list[_Access]:
        return [each for each in self.accesses if each.verb]


def mark_cause(steps: Sequence[Step], deadlock: bool, fault: Fault | None = None) -> str:
    """Sets the steps' marks. Returns the kind of race in words, or "" if it is no known kind."""
    if deadlock:
        return _sentence("lock order")
    if fault is not None:
        return _after_a_fault(steps, fault)
    # The call that ends last has had the most time to go stale, and its latest read is the nearest.
    race = max(_races(_calls(steps)), key=lambda each: (each[0].end, each[1].number), default=None)
    if race is None:
        return ""
    call, read, other, between = race
    read.step.mark, between.step.mark = STALE_READ, _CAME_BETWEEN
    kind = _kind(call, read, other, between)
    return _sentence(kind, a=call.actor, b=other.actor, read=read.number, between=between.number)


def _sentence(kind: str, **places: object) -> str:
    return f"Likely cause: {kind}. " + _KINDS[kind].format(**places)


def _after_a_fault(steps: Sequence[Step], fault: Fault) -> str:
    if fault.kind == "lose-reply" and not steps[-1].returned.startswith("unknown"):
        return _sentence("retry after a commit")
    visible = [write.visible for call in _calls(steps) for write in call.writes() if write.visible]
    return _sentence("split transaction", commit=min(visible)) if visible else ""


def _calls(steps: Sequence[Step]) -> list[_Call]:
    calls: list[_Call] = []
    current: dict[str, _Call] = {}
    in_transaction: set[str] = set()
    for number, step in enumerate(steps, 1):
        if step.actor not in current:
            calls.append(current.setdefault(step.actor, _Call(step.actor)))
        call, sql = current[step.actor], re.sub(r"'[^']*'", "''", step.sql.lower())
        call.end = number
        if sql.startswith("begin"):
            in_transaction.add(step.actor)
        if written := _WRITES.findall(sql):
            call.accesses.append(_Access(number, step, {t for _, t in written}, written[0][0]))
            call.accesses[-1].visible = 0 if step.actor in in_transaction else number
        elif tables := _READS.findall(sql):
            call.accesses.append(_Access(number, step, set(tables)))
        elif sql in ("begins to read", "asks for the write lock"):
            # A program whose SQL is not known may be reading or writing any table.
            call.accesses.append(_Access(number, step, {""}, "write" * ("write" in sql)))
        if _COMMITS.match(sql):
            in_transaction.discard(step.actor)
            late = call.writes()[-1:] if "autocommit" in sql else []
            for write in (each for each in call.writes() if not each.visible or each in late):
                write.visible = number
        if step.returned:
            del current[step.actor]
    return calls


def _races(calls: Sequence[_Call]) -> Iterator[tuple[_Call, _Access, _Call, _Access]]:
    """A read, and another's write to its tables that it missed and that precedes its call's end."""
    for call in calls:
        last_write = max((each.number for each in call.writes()), default=0)
        reads = [each for each in call.accesses if not each.verb and each.number < last_write]
        # SQLite fixes a transaction's snapshot at its first read.
        for read in reads[:1] if _is_busy(call) else reads:
            for other in (each for each in calls if each.actor != call.actor):
                for write in other.writes():
                    missed = (write.visible or other.end) > read.number
                    conflicts = write.tables & read.tables or _is_busy(call)
                    if (
                        missed
                        and conflicts
                        and write.number < call.end
                        and write.step.result != "0 rows"
                    ):
                        yield call, read, other, write
                        break


def _is_busy(call: _Call) -> bool:
    return any(_BUSY.search(each.step.result) for each in call.writes())


def _kind(call: _Call, read: _Access, other: _Call, between: _Access) -> str:
    if _is_busy(call):
        return "read before the write lock"
    writes = [each for each in call.writes() if each.number > read.number]
    updates = [each for each in writes if each.verb == "update"]
    if between.verb == "update" and any(each.rows == between.rows for each in updates):
        return "lost update"
    theirs = {table for each in other.accesses if not each.verb for table in each.tables}
    elsewhere = all(
        not each.tables & between.tables or "update" == each.verb == between.verb for each in writes
    )
    if elsewhere and any(each.tables & theirs for each in writes):
        return "write skew"
    return "check then write"
