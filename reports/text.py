"""Operations and users' text, put into words that are safe to show."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Mapping
from typing import Any

from ..models.contracts import OPERATIONS
from ..models.history import Operation

_MOST_ITEMS = 8


def printable(text: str, lines: bool = False) -> str:
    """Control characters, direction overrides and lone surrogates become visible escapes."""
    if text.isprintable():
        return text
    return "".join(
        char
        if (lines and char == "\n")
        or unicodedata.category(char) not in ("Cc", "Cf", "Cs", "Zl", "Zp")
        else char.encode("unicode_escape").decode()
        for char in text
    )


def call_text(op: str, args: Mapping[str, Any]) -> str:
    """In the order of the operation's parameters, whatever order a history has them in."""
    keys = [key for key in OPERATIONS.get(op, args) if key in args and key != "text"]
    return f"{op}({', '.join(_value(args[key]) for key in keys)})"


def result_text(operation: Operation) -> str:
    result = operation.ok
    if operation.error is not None:
        first_line = operation.error.message.strip().partition("\n")[0]
        return operation.error.kind + (f": {first_line[:160]}" if first_line else "")
    if operation.op == "read":
        return _list(
            [
                ("" if row.get("position") is None else f"{row['position']}=")
                + _value(row["message"])
                for row in result
            ]
        )
    if operation.op == "inbox":
        return _list([f"{each['message']} {each['kind']} by {each['by']}" for each in result])
    if operation.op in ("claim", "release") and isinstance(result, dict):
        phrases = {"holder": " to {}", "previous_holder": " from {}", "reason": " ({})"}
        if result["outcome"] != "lost":
            del phrases["holder"]
        details = (phrase.format(result[k]) for k, phrase in phrases.items() if result.get(k))
        return str(result["outcome"]) + "".join(details)
    return "ok" if result is None else _value(result)


def _value(value: Any) -> str:
    if isinstance(value, list):
        return _list([_value(item) for item in value])
    if isinstance(value, dict):
        return _message(value)
    return value[:70] if isinstance(value, str) and value else json.dumps(value, default=str)[:70]


def _message(message: Mapping[str, Any]) -> str:
    """`id:role`, and for the harness's own bodies which draft it is, if not the first."""
    key, role = (
        _value(message[name]) if name in message else f"(no {name})" for name in ("id", "role")
    )
    _, found, draft = str(message.get("content"))[:40].partition(" draft ")
    return f"{key}:{role}" + (f"~{draft}" if found and draft != "1" else "")


def _list(items: list[str]) -> str:
    if len(items) > _MOST_ITEMS:
        items = [*items[:3], f"… {len(items) - 7} more", *items[-4:]]
    return f"[{', '.join(items)}]"


#: Not control characters, yet XML allows neither.
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def operation_text(operation: Operation) -> str:
    return f"{call_text(operation.op, operation.args)} ⇒ {result_text(operation)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def for_a_file(text: str, most: int = 4000) -> str:
    """Bounded, and made only of characters that UTF-8, HTML and XML can all hold."""
    return printable(clipped(text, most), lines=True).translate(_NOT_XML)
