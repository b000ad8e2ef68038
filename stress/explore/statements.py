"""What the explorer takes from a statement's text. Who blocks whom is never among it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

_OPAQUE = re.compile(
    r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
    r"""|(?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$|;""",
    re.DOTALL,
)
_NUMBERED = re.compile(r"[\w.-]*\d[\w.]*")
#: Drivers send these on first use, or now and then. They see and change nothing of the store's.
_CHATTER = re.compile(
    r"(deallocate|show|set(?! constraints)|reset|unlisten|close|discard)\b.*|"
    r"select (\?|(pg_catalog\.)?(version|current_schema|current_database)\(\))|"
    r"select (pg_catalog\.)?(current_setting|set_config)\([^()]*\)( as \w+)?"
    r"(, (current_setting|set_config)\([^()]*\)( as \w+)?)*|"
    r"(select|with)\b.*\bpg_(catalog\.pg_)?type\b.*|"
)
_UNLOCK_ALL = "select pg_advisory_unlock_all()"
_BEGINS = re.compile(r"begin\b|start transaction\b")
_ENDS = re.compile(r"(commit|end|rollback|abort|prepare transaction)\b")
_DATA = re.compile(
    r"\(*(select|insert|update|delete|with|merge|call|do|execute|values|table|copy)\b"
)
_NOT_A_READ = re.compile(r"\b(insert|update|delete|merge|into|for (key )?share)\b")
#: A function whose name has a digit in it shows as `?`.
_CALLS = re.compile(r"([\w$]+|[\"?]) ?\(")
_CLOCK = re.compile(
    r"\b(now|\w+_timestamp|localtimestamp|current_(date|time)|unixepoch|julianday)\b"
)
_HARMLESS = re.compile(
    "all|and|any|array|array_agg|as|between|bool_and|bool_or|by|case|cast|clock_timestamp|"
    "coalesce|count|date_part|else|exists|extract|filter|floor|from|greatest|in|join|json_agg|"
    "json_build_object|json_extract|jsonb_agg|jsonb_build_object|julianday|lateral|least|length"
    "|limit|lower|make_interval|max|min|not|now|nullif|on|or|over|round|row|row_number|select|"
    "statement_timestamp|strftime|sum|then|to_timestamp|union|unixepoch|unnest|upper|using|"
    "values|varchar|when|where"
)

Kind = Literal["chatter", "begin", "end", "read", "data", "other"]


class Reading(NamedTuple):
    #: The text without its values, which is the same whenever the same code runs.
    shape: str
    #: `read` is a plain SELECT that calls no function that could write or lock.
    kind: Kind
    reads_clock: bool


@dataclass(eq=False)
class Statement:
    """One step's statement, from being held until its answer."""

    sql: str
    reading: Reading
    #: A Bind message, or the values themselves.
    values: bytes | tuple[str, ...] = ()
    #: Whether its success makes the transaction's writes permanent.
    commits: bool = False
    #: Whether a transaction was still open after it.
    left_open: bool = False
    rows: int = -1
    #: On SQLite, the rows that the store took, which are counted only for a report.
    fetched: int | None = None
    error: str | None = None
    #: Stands for the rows that came back.
    digest: int = field(default=0, repr=False)


@lru_cache(maxsize=4096)
def read_statement(sql: str) -> Reading:
    def hidden(match: re.Match[str]) -> str:
        text = match[0]
        return text if text[0] == '"' else " " if text[0] in "-/;" else "?"

    shape = " ".join(_NUMBERED.sub("?", _OPAQUE.sub(hidden, sql)).lower().split())
    shape = re.sub(r"\?+", "?", shape)
    clock = bool(_CLOCK.search(shape)) or "'now'" in sql
    kind: Kind = "other"
    if len(parts := _parts(sql)) > 1:
        # A pool lets go of all locks as it takes a connection back, and then resets it.
        rest = [part for part in map(read_statement, parts) if part.shape != _UNLOCK_ALL]
        kind = "chatter" if all(part.kind == "chatter" for part in rest) else "other"
    elif _CHATTER.fullmatch(shape):
        kind = "chatter"
    elif _BEGINS.match(shape):
        kind, clock = "begin", True
    elif _ENDS.match(shape):
        kind = "end"
    elif _DATA.match(shape):
        plain = shape.lstrip("(").startswith(("select", "with")) and not _NOT_A_READ.search(shape)
        harmless = all(map(_HARMLESS.fullmatch, _CALLS.findall(shape)))
        kind = "read" if plain and harmless else "data"
    return Reading(shape, kind, clock)


def _parts(sql: str) -> list[str]:
    if ";" not in sql.rstrip("; \t\r\n"):
        return [sql]
    cuts = [0, *(match.end() for match in _OPAQUE.finditer(sql) if match[0] == ";"), len(sql)]
    parts = [sql[start:end] for start, end in pairwise(cuts)]
    return [part for part in parts if _OPAQUE.sub("", part).strip()] or [sql]


def split(sql: str) -> list[str]:
    """The statements of a simple query; the whole of it where cutting could go wrong."""
    parts = _parts(sql)
    if len(parts) == 1 or read_statement(sql).kind == "chatter" or re.search(r"/\*[^*]*/\*", sql):
        return [sql]
    # A rule or a function body may hold semicolons of its own.
    creates = any(read_statement(part).shape.startswith("create") for part in parts)
    return [sql] if creates else parts
