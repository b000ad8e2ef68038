"""Operations and users' text, put into words that are safe to show."""

from __future__ import annotations

import unicodedata

from ..models.history import Operation
from ..models.wording import call_text, result_text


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


def operation_text(operation: Operation) -> str:
    return f"{call_text(operation.op, operation.args)} ⇒ {result_text(operation)}"
