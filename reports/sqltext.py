"""A statement cut down to what matters in a race: its verb, its table, its conditions and locks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .text import clipped

_QUOTED = r"""'[^']*'|"[^"]*\""""
_COMMENT = re.compile(rf"({_QUOTED})|--[^\n]*|/\*.*?\*/", re.DOTALL)
_PLACEHOLDER = re.compile(rf"{_QUOTED}|(\$\d{{1,5}}|\?\d{{0,5}})(?:::\w+(?:\[\])?)?")
_QUALIFIER = re.compile(rf"({_QUOTED})|\b(?!excluded\.)[a-z_]\w*\.(?=[a-z_])", re.IGNORECASE)
_NEEDLESS_QUOTES = re.compile(r"""('[^']*')|"([a-z_][a-z0-9_]*)"|`([a-z_]\w*)`|("[^"]*")""")
_TOKEN = re.compile(rf"(?:{_QUOTED}|[\w.])+|.", re.DOTALL)
_BARE = re.compile(r"-?\d+(\.\d+)?|NULL")
_CLAUSES = frozenset(
    {"select", "from", "where", "set", "values", "on", "do", "for", "order", "limit", "returning"}
)
_MOST_VALUE = 20


def with_values(sql: str, parameters: Sequence[str]) -> tuple[str, list[str]]:
    """On one line with its values in place, and the values that it had no place for."""
    text = " ".join(_COMMENT.sub(lambda match: match[1] or " ", sql).split()) or sql
    numbered = "$1" in text
    values = [clipped(each, _MOST_VALUE) for each in parameters]
    used: list[int] = []

    def value(match: re.Match[str]) -> str:
        # Where the placeholders are $1 and $2, a question mark is an operator.
        if not match[1] or numbered != match[1].startswith("$"):
            return match[0]
        index = int(match[1][1:] or max(used, default=-1) + 2) - 1
        if not 0 <= index < len(parameters):
            return match[0]
        used.append(index)
        shown = values[index]
        return shown if _BARE.fullmatch(shown) else "'" + shown.replace("'", "''") + "'"

    text = _PLACEHOLDER.sub(value, text)
    return text, [each for index, each in enumerate(values) if index not in used]


def abridged(sql: str, wanted: int, room: int) -> str:
    """Lists and subqueries become `…` until it has the `wanted` length. What it writes and its
    conditions are cut only to fit the `room`, and from the middle, since ON CONFLICT and FOR UPDATE
    are at the end."""
    for text in _ever_shorter(sql):
        if len(text) <= wanted:
            break
    if len(text) <= room:
        return text
    head = text[: room // 2].rpartition(" ")[0] or text[: room // 2]
    tail = text[len(text) - max(room - len(head) - 3, 0) :]
    return f"{head.removesuffix(' …')} … {tail.partition(' ')[2].removeprefix('… ') or tail}"


def _ever_shorter(sql: str) -> Iterator[str]:
    yield sql
    clauses = _clauses(_NEEDLESS_QUOTES.sub(lambda match: match[match.lastindex or 0], sql))

    def text() -> str:
        return "".join(map("".join, clauses)).strip()

    def elide(keyword: str, kept: int = 1) -> Iterator[str]:
        for clause in clauses:
            if clause[0].lower() == keyword and len("".join(clause[kept:])) > 12:
                clause[kept:] = [" … "]
                yield text()

    yield text()
    yield from elide("returning")
    yield from elide("select")
    yield from elide("from", kept=3)
    clauses = _clauses(_QUALIFIER.sub(lambda match: match[1] or "", text()))
    yield text()
    others = (clause for clause in clauses if clause[0].lower() not in ("set", "values"))
    groups = [(clause, at) for clause in others for at in range(len(clause))]
    for clause, at in sorted(groups, key=lambda place: -len(place[0][place[1]])):
        if clause[at].startswith("(") and len(clause[at]) > 12:
            clause[at] = "(…)"
            yield text()


def _clauses(sql: str) -> list[list[str]]:
    """The outermost clauses, as tokens. All that is in a pair of brackets is one token."""
    clauses: list[list[str]] = [[""]]
    depth = 0
    for token in _TOKEN.findall(sql):
        joining = token.lower() == "on" and "join" in map(str.lower, clauses[-1])
        if depth:
            clauses[-1][-1] += token
        elif token.lower() in _CLAUSES and not joining:
            clauses.append([token])
        else:
            clauses[-1].append(token)
        depth = max(depth + (token == "(") - (token == ")"), 0)
    return clauses
