"""A history's times, from however they were recorded to nanoseconds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from .history import Operation
from .jsontext import describe

SECOND = 10**9
UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FRACTION = re.compile(r"(?<=\d)[.,](\d+)")
#: The seconds since 1970 of the years 2001 to 2065.
_RECENT = (10**9, 3 * 10**9)


class Times:
    """Those of one file, or of one part of it that has a header of its own."""

    def __init__(self, unit: str | None) -> None:
        self.unit = unit
        self.scale = UNITS[unit or "ns"]
        #: Whether a number had a fraction of a nanosecond, which is lost.
        self.rounded = False
        #: Whether the ISO times so far have said their offset from UTC. None before the first.
        self.zoned: bool | None = None

    def nanoseconds(self, value: Any) -> int:
        """Raises ValueError, with the reason, for what is no time."""
        # JavaScript has to write a count of nanoseconds as a string.
        if type(value) in (int, float) or re.fullmatch(r"\d{1,30}(\.\d{1,30})?", str(value)):
            exact = Decimal(str(value)) * self.scale
            if not exact.is_finite():
                raise ValueError("its times exceed 64 bits")
            self.rounded |= exact != int(exact)
            return int(exact)
        if not isinstance(value, str):
            raise ValueError(
                f"a time must be a number or an ISO 8601 string, not {describe(value)}"
            )
        fraction = _FRACTION.search(value)
        try:
            moment = datetime.fromisoformat(_FRACTION.sub("", value.upper(), 1))
        except ValueError:
            raise ValueError(f"{value!r:.50} is no ISO 8601 time") from None
        if self.zoned not in (None, zoned := moment.tzinfo is not None):
            raise ValueError("some times have an offset from UTC and some have none")
        self.zoned = zoned
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
        return seconds * SECOND + int((fraction[1] if fraction else "").ljust(9, "0")[:9])

    def likely_unit(self, operations: Sequence[Operation]) -> str | None:
        """With no unit given: the one in which its times would be dates of these years."""
        if self.unit is not None or self.zoned is not None or not operations:
            return None
        ends = (operations[0].start, operations[-1].start)
        for unit in ("s", "ms", "us"):
            if all(_RECENT[0] <= time * UNITS[unit] // SECOND < _RECENT[1] for time in ends):
                return unit
        return None

    def allow_for_rounding(self, operations: Sequence[Operation]) -> None:
        """A clock of whole seconds says only in which second a call ended, so take its end."""
        if self.unit != "s" and self.zoned is None:
            return
        if not any(op.start % SECOND or (op.end or 0) % SECOND for op in operations):
            for operation in operations:
                if operation.end is not None:
                    operation.end += SECOND * 99 // 100
