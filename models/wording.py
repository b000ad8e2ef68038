"""Calls and their results in a few words, the same in every report."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .history import Operation
from .signature import Signature

_MOST_ITEMS, _MOST_TEXT = 8, 70


class Wording:
    """As JSON, shortened. A contract may know a better way to put its own values."""

    #: Where it is known, the order in which arguments are shown, and which are worth showing.
    operations: Mapping[str, Signature] = {}

    def call(self, op: str, args: Mapping[str, Any]) -> str:
        names = list(args)
        if signature := self.operations.get(op):
            names = [n for n in signature.arguments if n in args and n not in signature.omissible]
        return f"{op}({', '.join(self.value(args[name]) for name in names)})"

    def ending(self, operation: Operation) -> str:
        if operation.error is None:
            return self.result(operation.op, operation.ok)
        first_line = operation.error.message.strip().partition("\n")[0]
        return operation.error.kind + (f": {first_line[:160]}" if first_line else "")

    def result(self, op: str, result: Any) -> str:
        return self.json(result)

    def value(self, value: Any) -> str:
        if isinstance(value, list):
            return listed([self.value(item) for item in value])
        return value[:_MOST_TEXT] if isinstance(value, str) and value else self.json(value)

    def json(self, value: Any) -> str:
        text = json.dumps(value, default=str, ensure_ascii=False)
        # Two long values that differ mostly do so at the end, as when something was appended.
        return text if len(text) <= 2 * _MOST_TEXT else f"{text[:_MOST_TEXT]}…{text[-_MOST_TEXT:]}"


def listed(items: list[str]) -> str:
    if len(items) > _MOST_ITEMS:
        items = [*items[:3], f"… {len(items) - 7} more", *items[-4:]]
    return f"[{', '.join(items)}]"
