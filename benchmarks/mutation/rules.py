"""The rules by which a statement is mutated. They know SQL, and nothing of any store."""

import re
from collections.abc import Iterator
from typing import NamedTuple

#: These change when a statement runs, and not its text.
SPLIT, MOVE_OUT = "split the transaction", "move the read out"

_REPLACEMENTS = [
    ("drop a lock", r"\s+for (no key update|update|share)\b( skip locked)?", ""),
    ("drop a lock", r"pg_advisory_xact_lock(?=\()", "num_nonnulls"),
    ("drop a lock", r"pg_try_advisory_lock(?=\()", "0 < num_nonnulls"),
    ("drop a lock", r"^lock table .*", "select 1"),
    ("drop a key", r",\s*(constraint \w+ )?(primary key|unique) \([^()]*\)", ""),
    ("drop a key", r"(?<=[a-z]) primary key(?! \()", ""),
    ("drop a conflict clause", r"\s+on conflict do nothing|(?<=insert) or ignore", ""),
    ("drop an order", r"\s+order by [\w.]+", ""),
    ("drop a limit", r"(?<=\slimit )(?=%\(|:)", "1000 + "),
    ("weaken the isolation", r"(?<=^begin )immediate", "deferred"),
    ("weaken the isolation", r"serializable", "repeatable read"),
]
_MARKS = re.compile(
    r"[()]|\b(where|on(?! conflict)|and|or|order by|limit|returning|for|on conflict|left outer join"
    r"|join)\b",
    re.IGNORECASE,
)
_VALUE = r"(?:%\(\w+\)s|:\w+|\?)(?:::\w+)?"
_LIST = rf"\({_VALUE}(?:, {_VALUE})*\)"


class Mutation(NamedTuple):
    rule: str
    #: The piece of the statement that it is about.
    site: str
    sql: str


def shape(sql: str) -> str:
    """The same for a statement however many rows or values it has."""
    return re.sub(rf"{_LIST}(, {_LIST})*", "(…)", " ".join(sql.split()))


def mutations(sql: str) -> Iterator[Mutation]:
    for rule, pattern, replacement in _REPLACEMENTS:
        for match in re.finditer(pattern, sql, re.IGNORECASE):
            changed = sql[: match.start()] + replacement + sql[match.end() :]
            yield Mutation(rule, shape(match[0]).lstrip(", "), changed)
    for start, end in _conditions(sql):
        # The condition stays in the text, since its parameters are still sent.
        changed = f"{sql[:start]} ({sql[start:end]} or 1 = 1) {sql[end:]}"
        yield Mutation("drop a condition", shape(sql[start:end]), changed)


def _conditions(sql: str) -> Iterator[tuple[int, int]]:
    """Each term of each WHERE and each join. Terms that are joined by OR count as one."""
    # For each bracket that is open, where its current term began.
    starts: list[int | None] = [None]
    previous = ""
    for mark in _MARKS.finditer(sql):
        word = mark[0].lower()
        if word == "(":
            starts.append(None)
        elif word != "or":
            if (start := starts.pop()) is not None:
                yield start, mark.start()
            if word != ")":
                joins = word == "on" and previous.endswith("join")
                goes_on = joins or word == "where" or (word == "and" and start is not None)
                starts.append(mark.end() if goes_on else None)
        previous = word
    if starts[-1] is not None:
        yield starts[-1], len(sql)
