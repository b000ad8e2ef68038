"""Operations and users' text, put into words that are safe to show."""

from __future__ import annotations

import unicodedata

from ..models.contracts import wording_of
from ..models.history import Operation

#: Not control characters, yet XML allows neither.
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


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


def operation_text(operation: Operation, contract: str) -> str:
    wording = wording_of(contract)
    return f"{wording.call(operation.op, operation.args)} ⇒ {wording.ending(operation)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def for_a_file(text: str, most: int = 4000) -> str:
    """Bounded, and made only of characters that UTF-8, HTML and XML can all hold."""
    return printable(clipped(text, most), lines=True).translate(_NOT_XML)
