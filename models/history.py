"""A history: who called what, when, and what came back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

#: Later than any timestamp.
NEVER = 2**100


class Error(msgspec.Struct, frozen=True):
    """Why an operation has no result.

    rejected: refused on purpose, with nothing written. failed: any other error. unknown: a fault
    was injected, or the reply was lost. stuck: it did not end in time. All but the first may or may
    not have taken effect, at any time after the start.
    """

    kind: Literal["rejected", "failed", "unknown", "stuck"]
    message: str = ""


class Operation(msgspec.Struct, gc=False, omit_defaults=True):
    actor: str
    op: str
    args: dict[str, Any]
    start: int
    end: int | None
    ok: Any = msgspec.UNSET
    error: Error | None = None

    @property
    def uncertain(self) -> bool:
        return self.error is not None and self.error.kind != "rejected"

    @property
    def latest(self) -> int:
        """The last moment at which it can have taken effect."""
        return NEVER if self.end is None or self.uncertain else self.end

    @property
    def outcome(self) -> str:
        """One word for what came back, for counting."""
        if self.error is not None:
            return self.error.kind
        if isinstance(self.ok, bool):
            return "true" if self.ok else "false"
        if not isinstance(self.ok, dict) or not isinstance(self.ok.get("outcome"), str):
            return "ok"
        reason = self.ok.get("reason")
        return f"{self.ok['outcome']} {reason}" if reason else str(self.ok["outcome"])


def overlapping(operations: Iterable[Operation]) -> int:
    """How many of these operations were in flight together with another of them."""
    spans = sorted((op.start, NEVER if op.end is None else op.end) for op in operations)
    count, reach = 0, -NEVER
    for index, (start, end) in enumerate(spans):
        followed = index + 1 < len(spans) and spans[index + 1][0] <= end
        count += start <= reach or followed
        reach = max(reach, end)
    return count
