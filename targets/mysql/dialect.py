"""Reading MySQL's SQL, whose quotes, comments and statements differ from the standard's."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from ..stepping.statements import Kind, ParsedSql, parse_sql


def _tokens(escape: str) -> re.Pattern[str]:
    """The server runs what is inside a comment that begins with `/*!`, so only its marks go."""
    text, double = (rf"{q}(?:[^{q}\\]++|{escape}|{q}{q})*+{q}" for q in "'\"")
    return re.compile(
        rf"(?P<text>{text})|(?P<double>{double})|(?P<name>`(?:[^`]++|``)*+`)"
        r"|(?P<blank>/\*M?!\d*|/\*.*?\*/|\*/(?!\*)|(?:--(?=\s|$)|\#)[^\n]*)"
        r"|(?P<number>(?<![\w$@])(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?)(?![\w$]))|(?P<end>;)",
        re.DOTALL,
    )


#: By whether a backslash escapes the next character, as it does but under NO_BACKSLASH_ESCAPES.
_TOKENS = {True: _tokens(r"\\."), False: _tokens(r"\\")}
#: These have statements inside them, and only the server can tell where they end.
_COMPOUND = re.compile(
    r"(create|alter) (or replace )?(definer ?= ?\S+ )?(aggregate )?"
    r"(procedure|function|trigger|event|package)\b"
    r"|begin (?!work$)|(if|case|loop|while|repeat|for|declare)\b|\w+ ?:(?!=)"
)
#: In a SET, this changes a setting of the whole server.
SETS_GLOBALLY = r"\b(global|persist(_only)?)(?= transaction\b|[ .][\w$\"?.]+ ?:?=)"
#: Drivers send these on connecting, or now and then. They touch only their own session.
_SESSION_ONLY = re.compile(
    r"use\b.*|(deallocate|drop) prepare .*|get (current )?diagnostics .*|"
    r"show (session |local |global )?(variables|warnings|errors|count|collation|char|engines).*|"
    rf"set\b(?! ?(password|default role|statement)\b)(?!.*(\bselect\b|{SETS_GLOBALLY})).*|"
    r"(select|do)\b(?!.*\b(from(?! dual\b)|value for)\b).*|"
)
_SESSION_FUNCTIONS = re.compile(
    "and|cast|coalesce|concat|connection_id|convert|convert_tz|count|current_user|database|"
    "find_in_set|found_rows|if|ifnull|in|last_insert_id|lower|not|or|replace|row_count|schema|"
    "select|timediff|upper|user|version"
)
_CALLS = re.compile(r'([\w$"]+) ?\(')
_QUERY = re.compile(r"[( ]*(select|with|values|table)\b")
_CHANGE = re.compile(r"(insert|update|delete|replace)\b|with\b.*\) ?(update|delete)\b")
_DESCRIBES = re.compile(r"(show|describe|desc|explain(?! analyze))\b")
_LOCKING = re.compile(r"\b(for (update|share)|lock in share mode)\b")
_DEFINITION = re.compile(r"(create|alter|drop|rename|truncate)\b")
_COMMIT_FIRST = ("lock table", "grant", "revoke", "analyze table", "optimize", "repair", "flush")
_CLOCK = re.compile(
    r"\b(now|sysdate|curdate|curtime|uuid\w*) ?\(|\bunix_timestamp ?\( ?\)"
    r"|\b((current|utc)_(date|time|timestamp)|localtime(stamp)?)\b"
)
_PART_OF_A_NAME = re.compile(
    r"'[^'\\]*'|\d+|\s+|[,)]|(concat(_ws)?|database|left|lower|md5|sha[12]?)\(", re.IGNORECASE
)
#: These look at, take or free a lock that has a name, and that outlasts its transaction.
NAMED_LOCKS = frozenset(
    ("get_lock", "release_lock", "release_all_locks", "is_free_lock", "is_used_lock")
)


class Sql(NamedTuple):
    parsed: ParsedSql
    #: In lower case, without comments, with each value as `?` and each quoted name in "…".
    code: str
    is_query: bool
    #: Whether it is an INSERT, an UPDATE, a DELETE or a REPLACE.
    changes_rows: bool
    locks_rows: bool
    defines: bool
    #: Whether the server runs statements for it that the proxy does not see.
    runs_others: bool

    @property
    def commits_first(self) -> bool:
        """Whether the server commits an open transaction before it runs this."""
        if self.defines:
            return not self.code.startswith(("create temporary", "drop temporary"))
        return self.parsed.kind == "begin" or self.code.startswith(_COMMIT_FIRST)


def read(sql: str, backslashes: bool = True) -> Sql:
    """`sql` is one statement."""
    quoted: list[str] = []

    def plain(token: re.Match[str]) -> str:
        kind = token.lastgroup
        if kind == "name":
            return '"' + re.sub(r"\W", "$", token[0][1:-1]) + '"'
        if kind == "double":
            quoted.append(token[0])
        return " " if kind in ("blank", "end") else "?"

    found = _classified(_TOKENS[backslashes].sub(plain, sql))
    if quoted:
        # Under ANSI_QUOTES these are names, and otherwise they are strings.
        words = found.parsed.words.union(words_in(" ".join(quoted)))
        return found._replace(parsed=found.parsed._replace(words=words))
    return found


def words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower()))


def reads_clock(text: str) -> bool:
    return _CLOCK.search(text.lower()) is not None


@lru_cache(maxsize=4096)
def _classified(code: str) -> Sql:
    code = " ".join(code.lower().split())
    # MariaDB can run one statement with other settings.
    main = re.sub(r"^set statement .*? for ", "", code)
    changes, words, clock = bool(_CHANGE.match(main)), words_in(code), reads_clock(code)
    is_query, locks = bool(_QUERY.match(main)) and not changes, bool(_LOCKING.search(main))
    defines, compound = bool(_DEFINITION.match(main)), bool(_COMPOUND.match(main))
    kind: Kind = "other"
    if _SESSION_ONLY.fullmatch(main) and all(
        map(_SESSION_FUNCTIONS.fullmatch, _CALLS.findall(main))
    ):
        kind = "read" if clock else "session"
    elif re.match(r"begin( work)?$|start transaction\b", main):
        kind = "begin"
    elif re.match(r"(commit|rollback)\b", main):
        kind = "end"
    elif _DESCRIBES.match(main) or (is_query and not locks and words.isdisjoint(NAMED_LOCKS)):
        kind = "read"
    elif is_query or changes or re.match(r"(call|do|execute|load|set)\b", main):
        kind = "data"
    parsed = ParsedSql(parse_sql(code).shape, kind, clock, words)
    runs_others = main.startswith(("call", "execute")) or (compound and not defines)
    return Sql(parsed, main, is_query, changes, locks, defines, runs_others)


def split(sql: str, backslashes: bool = True) -> list[str]:
    """The statements of a text. From a compound one on, the rest stays in one piece."""
    if ";" not in sql.rstrip("; \t\r\n"):
        return [sql]
    parts, start = [], 0
    for token in _TOKENS[backslashes].finditer(sql):
        if token.lastgroup == "end":
            code = read(sql[start : token.start()], backslashes).code
            # An empty statement is an error, which the server must find in its place.
            if _COMPOUND.match(code) or not code:
                break
            parts.append(sql[start : token.start()])
            start = token.end()
    rest = sql[start:]
    return [*parts, rest] if not parts or read(rest, backslashes).code else parts


def with_standard_quotes(sql: str, backslashes: bool = True) -> str:
    """The same with `''` for each `\\'`, so that reports can tell where its strings end."""

    def doubled(token: re.Match[str]) -> str:
        if token.lastgroup != "text":
            return token[0]
        return re.sub(r"\\.", lambda it: "''" if it[0] == "\\'" else it[0], token[0], flags=re.S)

    return _TOKENS[True].sub(doubled, sql) if backslashes and "\\'" in sql else sql


def without_comments(sql: str, backslashes: bool = True) -> str:
    """With names as they are written, and a `?` for each string that cannot be a name."""

    def kept(token: re.Match[str]) -> str:
        is_prose = token.lastgroup == "double" and not re.fullmatch(r'"[\w$-]+"', token[0])
        if is_prose or token.lastgroup == "text":
            return "?"
        return " " if token.lastgroup == "blank" else token[0]

    return _TOKENS[backslashes].sub(kept, sql)


def lock_name_in(sql: str) -> str | None:
    """The first argument of its one GET_LOCK, if any session would make the same name of that.

    It is `?` for the statement's first parameter.
    """
    before, *calls = re.split(r"(?i)\bget_lock\s*\(", sql)
    if len(calls) != 1 or "?" in before:
        return None
    if re.match(r"\s*\?\s*,", calls[0]):
        return "?"
    at = depth = 0
    while part := _PART_OF_A_NAME.match(calls[0], at):
        if part[0] == "," and not depth:
            return calls[0][:at]
        at, depth = part.end(), depth + (part[0][-1] == "(") - (part[0] == ")")
    return None
