"""What each step of a finding reads or writes, as far as the text of its SQL tells."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...models.result import Step
from ...reports.sqltext import with_values

_NAME = r'(?:"?\w+"?\.)?"?(\w+)"?'
_READS = re.compile(rf"\b(?:from|join)\s+(?:only\s+)?{_NAME}")
_WRITES = re.compile(
    rf"\b(insert|replace|merge|delete|(?<!for )(?<!do )(?<!key )update)\s+(?:or \w+\s+|ignore\s+)?"
    rf"(?:into\s+|from\s+)?(?:only\s+)?{_NAME}"
)
#: A call to a stand-in cannot be taken back, so it counts as a write that is visible at once.
_OUTSIDE = re.compile(r"\(outside [^)]+\)")
_COMMITS = re.compile(r"(commits?|end)\b")
_EQUALS = re.compile(rf"{_NAME} ?= ?('[^']*'|-?\d+\b)(?=(?:::\w+)?\)*(?: [a-z]|;|$))")
_NOT_ONLY_AND = re.compile(r"\b(or|not|select|case)\b")


@dataclass(eq=False)
class Access:
    """A step that reads or writes. Steps are numbered from 1."""

    number: int
    step: Step
    tables: set[str]
    #: Empty for a read.
    verb: str = ""
    #: For a write, the step at which others can see it. For a read, that at which it was answered.
    moment: int = 0

    @cached_property
    def _parts(self) -> tuple[str, str]:
        """Before and after WHERE, with the values in place."""
        sql = with_values(self.step.sql, self.step.parameters)[0].lower()
        sql = re.sub('["`]', "", sql)
        head, _, where = sql.partition(" where ")
        return head, where.partition(" returning ")[0]

    @cached_property
    def _assigned(self) -> dict[str, str]:
        """For an update: what it sets each column to."""
        parts = re.split(r"(?:^|, ?)(\w+) ?= ?", self._parts[0].partition(" set ")[2])
        return dict(zip(parts[1::2], parts[2::2], strict=True))

    @cached_property
    def _key(self) -> dict[str, str]:
        """The columns that all of its rows have one value in."""
        where = self._parts[1]
        if len(self.tables) > 1 or self.verb == "insert" or _NOT_ONLY_AND.search(where):
            return {}
        return {column: value.strip("'") for column, value in _EQUALS.findall(where)}

    def is_apart_from(self, other: Access) -> bool:
        """Whether the two surely touch different rows."""
        if not self.tables & other.tables:
            return True
        fixed = self._key.keys() & other._key.keys() - {*self._assigned, *other._assigned}
        return any(self._key[column] != other._key[column] for column in fixed)

    def overwrites(self, other: Access) -> bool:
        """Whether it sets a column of the same rows, and takes no account of what that holds."""
        where, columns = self._parts[1], self._assigned.keys() & other._assigned.keys()
        if not (self.verb == other.verb == "update" and self.tables == other.tables):
            return False
        heeded = (re.search(rf"\b{it}\b", f"{self._assigned[it]} {where}") for it in columns)
        return bool(columns) and where == other._parts[1] and not any(heeded)


@dataclass
class Call:
    actor: str
    accesses: list[Access] = field(default_factory=list)
    #: Its last step, and the last that committed.
    end: int = 0
    committed: int = 0

    def reads(self) -> list[Access]:
        return [each for each in self.accesses if not each.verb]

    def writes(self) -> list[Access]:
        return [each for each in self.accesses if each.verb]


def calls_in(steps: Sequence[Step], implicit_commits: Collection[int] = ()) -> list[Call]:
    calls: list[Call] = []
    current: dict[str, Call] = {}
    in_transaction: set[str] = set()
    for number, step in enumerate(steps, 1):
        if step.actor not in current:
            calls.append(current.setdefault(step.actor, Call(step.actor)))
        call, sql = current[step.actor], re.sub(r"'[^']*'", "''", step.sql.lower())
        sql = sql.replace("`", '"')
        if sql.startswith(("begin", "start transaction")):
            in_transaction.add(step.actor)
        if outside := _OUTSIDE.match(sql):
            call.accesses.append(Access(number, step, {outside[0]}, "call", number))
        elif written := _WRITES.findall(sql):
            call.accesses.append(Access(number, step, {t for _, t in written}, written[0][0]))
            call.accesses[-1].moment = 0 if step.actor in in_transaction else number
        elif tables := _READS.findall(sql):
            call.accesses.append(Access(number, step, set(tables), moment=number))
        elif sql in ("begins to read", "asks for the write lock"):
            # A program whose SQL is not known may be reading or writing any table.
            verb = "write" * ("write" in sql)
            call.accesses.append(Access(number, step, {""}, verb, 0 if verb else number))
        elif sql == "(goes on)" and call.reads() and call.reads()[-1].moment == call.end:
            # A read that has waited for a lock sees what the lock's holder wrote.
            call.reads()[-1].moment = number
        if _COMMITS.match(sql) or number in implicit_commits:
            late = call.writes()[-1:] if "(autocommit)" in sql else []
            if not late and step.actor not in in_transaction:
                # With autocommit off, a transaction begins without a statement that says so.
                late = [each for each in call.writes() if each.number > call.committed]
            in_transaction.discard(step.actor)
            call.committed = number
            for write in (each for each in call.writes() if not each.moment or each in late):
                write.moment = number
        call.end = number
        if step.returned:
            del current[step.actor]
    return calls
