"""Classifying SQL by its text. Text can mislead, so a scheduler may correct the kind."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

from ...models.result import Step
from ..credentials import is_credential, kind_of
from .footprint import UNKNOWN, Footprint

#: Strings, quoted names, comments and dollar-quoted bodies. A block comment can nest, so only its
#: start is matched.
_QUOTED = re.compile(
    r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*+'|'[^']*'|"[^"]*"|--[^\n]*|/\*"""
    r"""|(?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$""",
    re.DOTALL,
)
_COMMENT_MARKS = re.compile(r"/\*|\*/")
#: Semicolons also stand between the brackets of a rule, and in a function's BEGIN ATOMIC … END.
_NESTING = re.compile(r"[();]|\b(?:begin\s+atomic|case|end)\b", re.IGNORECASE)
#: Numbers, and names with a digit in them, which drivers generate for savepoints and the like.
_NUMBERED = re.compile(r"[\w.-]*\d[\w.]*")
#: Drivers send these on first use, or now and then. They touch only their own session.
_SESSION_ONLY = re.compile(
    r"(deallocate|show|set(?! constraints)|reset|unlisten|close|discard)\b.*|"
    r"select (\?|(pg_catalog\.)?(version|current_schema|current_database)\(\))|"
    r"select (pg_catalog\.)?(current_setting|set_config)\([^()]*\)( as \w+)?"
    r"(, (current_setting|set_config)\([^()]*\)( as \w+)?)*|"
)
_BUILT_IN_EFFECTS = re.compile(r"advisory|nextval|setval|pg_notify|\blo_|pg_locks|pg_stat")
#: A word that stands where a table or a function could.
_SOURCES = re.compile(r'(?:\bfrom|\bjoin|\bonly|[,(.])\s*"?(\w+)\b(?!"?\.)|(\w+)"?\s*\(')
_BRACKETS = r"\((?!select\b)(?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
_VALUE_LISTS = re.compile(rf"\b(values|in) ?{_BRACKETS}(?: ?, ?{_BRACKETS})*")
_UNLOCK_ALL = "select pg_advisory_unlock_all()"
_BEGINS = re.compile(r"begin\b|start transaction\b")
_ENDS = re.compile(r"(commit|end|rollback|abort|prepare transaction)\b")
_SAVEPOINT = re.compile(r'(savepoint|release( savepoint)?) [\w"?]+')
_ONLY_LOCKS = re.compile(
    r"select\b.*(\bfor (no key |key )?(update|share)\b|advisory|\block in share mode\b)|(un)?lock\b"
    r"|(select|do) (get|release|release_all|is_free|is_used)_locks? ?\("
)
_LASTING_SET = re.compile(r"\bset (?!local |transaction )")
_PLAIN_END = re.compile(r"(commit|end|rollback|abort)( work| transaction)?")
_DATA = re.compile(
    r"\(*(select|insert|update|delete|with|merge|call|do|execute|values|table|copy)\b"
)
_NOT_A_READ = re.compile(r"\b(insert|update|delete|merge|into|for (key )?share)\b")
#: What precedes a bracket. In a shape, a function whose name has a digit in it is `?`.
_CALLS = re.compile(r"([\w$]+|[\"?]) ?\(")
#: What gives the time at which the transaction began, and what gives any time.
TRANSACTION_TIME = re.compile(
    r"\bnow\s*\(|'now'|\b(transaction_timestamp|current_(date|time|timestamp)|localtime(stamp)?)\b",
    re.IGNORECASE,
)
ANY_TIME = re.compile(
    rf"{TRANSACTION_TIME.pattern}|\b((clock|statement)_timestamp|timeofday|unixepoch|julianday)\b",
    re.IGNORECASE,
)
#: Keywords that precede a bracket, and built-in functions that neither write nor lock.
_HARMLESS = re.compile(
    "all|and|any|array|array_agg|as|between|bool_and|bool_or|by|case|cast|clock_timestamp|"
    "coalesce|count|date_part|else|exists|extract|filter|floor|from|greatest|in|join|json_agg|"
    "json_build_object|json_extract|jsonb_agg|jsonb_build_object|julianday|lateral|least|length"
    "|limit|lower|make_interval|max|min|not|now|nullif|on|or|over|round|row|row_number|select|"
    "statement_timestamp|strftime|sum|then|to_timestamp|union|unixepoch|unnest|upper|using|"
    "values|varchar|when|where"
)

#: A statement's values are cut to this many characters.
LONGEST_VALUE = 200
#: A longer value than this is shown only as "1 row".
_LONGEST_RESULT = 40

#: `session` touches only its own session, and is no step. `lookup` reads `pg_type`, as drivers do.
#: `unlock` is a pool's reset, which frees advisory locks. `read` is a plain SELECT that names no
#: function that could write or lock, and `data` is any other query or change of rows.
Kind = Literal["session", "lookup", "unlock", "begin", "end", "read", "data", "other"]


class ParsedSql(NamedTuple):
    #: The text without its values, which is the same whenever the same code runs.
    shape: str
    kind: Kind
    reads_clock: bool
    #: Its words, in lower case, and those of them that may name a table or a function.
    words: frozenset[str] = frozenset()
    sources: frozenset[str] = frozenset()

    @property
    def outline(self) -> str:
        """Its shape without the lists of values, so that a batch of any size has the same."""
        return _outline(self.shape)

    @property
    def is_commit(self) -> bool:
        return self.kind == "end" and self.shape.startswith(("commit", "end"))

    @property
    def sets_or_releases_savepoint(self) -> bool:
        return self.kind == "other" and _SAVEPOINT.fullmatch(self.shape) is not None

    @property
    def may_write(self) -> bool:
        """Whether it is of a kind that may change a row."""
        may_write = self.kind in ("data", "other") and not self.sets_or_releases_savepoint
        return may_write and not _ONLY_LOCKS.match(self.shape)

    @property
    def changes_a_setting(self) -> bool:
        """For the rest of the session, and not only of the transaction."""
        return "set_config" in self.words or _LASTING_SET.search(self.shape) is not None

    @property
    def ends_own_transaction(self) -> bool:
        return self.kind == "end" and _PLAIN_END.fullmatch(self.shape) is not None


@dataclass(eq=False)
class Statement:
    """One step's statement, from being held until its answer."""

    #: By kind of race, its cause and remedy in this database's terms, where the usual ones in
    #: `stress/findings/cause.py` do not fit or lack that kind.
    causes: ClassVar[Mapping[str, str]] = {}

    sql: str
    parsed: ParsedSql
    #: Its parameters: as text, or as bytes that a subclass decodes in `parameters`.
    values: bytes | tuple[str, ...] = ()
    #: Whether its success makes the transaction's writes permanent.
    commits: bool = False
    #: Whether it commits the open transaction without saying so, as DDL does on MySQL.
    commits_implicitly: bool = False
    #: Whether a transaction was still open after it.
    left_open: bool = False
    #: Set by the database when the statement has been answered.
    footprint: Footprint = UNKNOWN
    rows: int = -1
    #: The rows that the store fetched, if the database gives no count. Only a report needs them.
    fetched: int | None = None
    error: str | None = None
    #: Whether a timeout on a lock or on the statement ran out.
    timed_out: bool = False
    #: For the victim of a deadlock: which of `causes` it was, if the database has told.
    deadlock: str = ""
    #: A hash of the rows that came back.
    digest: int = field(default=0, repr=False)
    #: The server's id for the session that it came on, where there is a server.
    session: int = 0
    #: In a traced schedule: the value of a read that gave just one, from `value_text`.
    value: str = ""
    #: Where a step is not one statement, what a traced program has told of it: its line, its
    #: result, and the statements that ran after it within the same step.
    source: str = ""
    result: str = ""
    followers: Sequence[Step] = ()
    #: Whether it is a further step of the statement that the actor's last step was of.
    continues: bool = False

    @property
    def own_sql(self) -> str:
        """Where a step is not one statement, `sql` begins with the kind of step. This does not."""
        return self.sql.removeprefix(f"{self.parsed.shape}: ")

    def parameters(self) -> Sequence[str]:
        """As text, for a report."""
        return () if isinstance(self.values, bytes) else self.values

    def result_text(self) -> str:
        rows = self.rows if self.fetched is None else self.fetched
        if self.error is not None:
            return f"error {self.error}"
        if rows == 1 and self.value:
            return self.value
        return f"{rows} row{'s' * (rows != 1)}" if rows >= 0 else self.result


def value_text(column: str, value: object) -> str:
    """A value that was read, as SQL writes it. Empty if it is not fit to stand beside its query."""
    if value is None or isinstance(value, bool):
        return {None: "NULL", True: "true", False: "false"}[value]
    if not isinstance(value, str | int | float | Decimal) or len(str(value)) > _LONGEST_RESULT:
        return ""
    if kind_of(column) == "password" or is_credential(column, str(value)):
        return "***"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


@lru_cache(maxsize=4096)
def parse_sql(sql: str) -> ParsedSql:
    code = _without_literals(sql).lower()
    shape = re.sub(r"\?+", "?", " ".join(_NUMBERED.sub("?", code.replace(";", " ")).split()))
    words = frozenset(re.findall(r"\w+", code))
    clock = ANY_TIME.search(sql) is not None
    kind: Kind = "other"
    if len(parts := _split(sql)) > 1:
        kinds = {
            "unlock" if part.shape == _UNLOCK_ALL else part.kind for part in map(parse_sql, parts)
        }
        if kinds <= {"session", "unlock"}:
            kind = "unlock" if "unlock" in kinds else "session"
    elif _SESSION_ONLY.fullmatch(shape):
        kind = "unlock" if shape == "discard all" else "session"
    elif _BEGINS.match(shape):
        kind = "begin"
    elif _ENDS.match(shape):
        kind = "end"
    elif _DATA.match(shape):
        kind = "data"
        if shape.lstrip("(").startswith(("select", "with")) and not _NOT_A_READ.search(shape):
            if "pg_type" in words and not _BUILT_IN_EFFECTS.search(shape):
                kind = "lookup"
            elif all(map(_HARMLESS.fullmatch, _CALLS.findall(shape))):
                kind = "read"
    sources = frozenset(map("".join, _SOURCES.findall(code) if kind == "lookup" else ()))
    return ParsedSql(shape, kind, clock, words, sources)


@lru_cache(maxsize=4096)
def _outline(shape: str) -> str:
    return _VALUE_LISTS.sub(r"\1 (…)", shape)


def _without_literals(sql: str) -> str:
    """The text at the same length, with comments as spaces and each string as question marks."""
    pieces, at = [], 0
    while match := _QUOTED.search(sql, at):
        text, end = match[0], match.end()
        if text == "/*":
            end = _end_of_comment(sql, match.start())
        filler = " " if text[0] in "-/" else "?"
        blank = re.sub(r'[^\w"]', "_", text) if text[0] == '"' else filler * (end - match.start())
        pieces += [sql[at : match.start()], blank]
        at = end
    return "".join(pieces) + sql[at:]


def comments_in(sql: str) -> Iterator[tuple[int, int]]:
    """Where each block comment starts and ends."""
    at = 0
    while match := _QUOTED.search(sql, at):
        at = match.end()
        if match[0] == "/*":
            at = _end_of_comment(sql, match.start())
            yield match.start(), at


def _end_of_comment(sql: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARKS.finditer(sql, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(sql)


def _split(sql: str) -> list[str]:
    if ";" not in sql.rstrip("; \t\r\n"):
        return [sql]
    code, cuts = _without_literals(sql), [0]
    brackets = blocks = 0
    for match in _NESTING.finditer(code):
        mark = match[0].lower()
        brackets += (mark == "(") - (mark == ")")
        if mark.startswith("begin") or (blocks and mark in ("case", "end")):
            blocks += -1 if mark == "end" else 1
        elif mark == ";" and not brackets and not blocks:
            cuts.append(match.end())
    spans = pairwise([*cuts, len(sql)])
    return [sql[start:end] for start, end in spans if code[start:end].strip("; \t\r\n")] or [sql]


def split(sql: str) -> list[str]:
    """The statements of a simple query. A pool's reset stays in one piece."""
    return [sql] if parse_sql(sql).kind in ("session", "unlock") else _split(sql)
