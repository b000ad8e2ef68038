"""Users' text and long lists, made safe and short enough to show."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from ..models.contracts import wording_of
from ..models.history import Operation

#: Not control characters, yet XML allows neither.
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}

Item = TypeVar("Item")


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


def both_ends(items: Sequence[Item], most: int) -> list[Item | int]:
    """The items; of too many, the first and the last with the number left out between them."""
    half = most // 2
    if len(items) <= most + 1:
        return [*items]
    return [*items[:half], len(items) - 2 * half, *items[-half:]]


def grouped_by(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """In the order in which each key first comes."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def for_a_file(text: str, most: int = 4000) -> str:
    """Bounded, and made only of characters that UTF-8, HTML and XML can all hold."""
    return printable(clipped(text, most), lines=True).translate(_NOT_XML)
