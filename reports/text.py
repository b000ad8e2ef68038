"""Operations and users' text, put into words that are safe to show."""

from __future__ import annotations

from ..models.history import Operation
from ..models.wording import call_text, result_text
from ..models.wording import printable as printable


def operation_text(operation: Operation) -> str:
    return f"{call_text(operation.op, operation.args)} ⇒ {result_text(operation)}"
