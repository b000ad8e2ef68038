"""Operations and users' text, put into words that are safe to show."""

from __future__ import annotations

from ..models.history import Operation
from ..models.wording import call_text, result_text
from ..models.wording import printable as printable

#: Not control characters, yet XML allows neither.
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def operation_text(operation: Operation) -> str:
    return f"{call_text(operation.op, operation.args)} ⇒ {result_text(operation)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def for_a_file(text: str, most: int = 4000) -> str:
    """Bounded, and made only of characters that UTF-8, HTML and XML can all hold."""
    return printable(clipped(text, most), lines=True).translate(_NOT_XML)
