"""Reading times out of values, and comparing them as offsets from the clock of their own run."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

#: When a run began and when it ended, in seconds since 1970.
Window = tuple[float, float]

_DAY = 86400
_MARK = r"(?:[:_.-]|%3A)?"
_DATE_AND_TIME = (
    r"(?P<year>(?:19|2[01])\d\d)(?P<dash>[-/]?)(?P<month>[01]\d)(?P=dash)(?P<day>[0-3]\d)"
    rf"(?:[T _+-]?(?P<hour>[0-2]\d){_MARK}(?P<minute>[0-5]\d)"
    rf"(?:{_MARK}(?P<second>[0-5]\d(?:\.\d+)?))?(?P<zone>Z|[+-]\d\d:\d\d)?|(?<=[-/]\d\d))"
)
#: In any other form, such as `Thu, 31 Dec 2026 10:15:00 GMT`, only the time of day is read. The
#: date stays the same while a race runs, and so is compared as text. A duration, such as
#: `-00:00:00.012`, has that form too.
_TIME_OF_DAY = r"(?P<minus>(?<!\w)-)?(?P<of_day>[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?)"
_SINCE_1970 = r"(?<![a-f])(?P<number>\d{10}(?:\.\d+|(?:\d{3}){0,3}))(?![a-f])"
_TIME = re.compile(rf"(?<!\d)(?:{_DATE_AND_TIME}|{_TIME_OF_DAY}|{_SINCE_1970})(?!\d)")
#: A number counts as a time if it is within this many seconds of now.
_NEAR_NOW = 12 * 365 * _DAY
_JULIAN_DAY_OF_1970 = 2440587.5
#: Clocks that count in these units are common. The last also covers the rounding of floats.
_RESOLUTIONS = (_DAY, 3600, 60, 1, 0.005)


@dataclass(frozen=True)
class Moment:
    """A time that differs from run to run."""

    seconds: float
    #: Whether it has no date, so that `seconds` counts from some midnight.
    is_of_day: bool = False
    #: By how many seconds two readings of it may differ although nothing raced.
    tolerance: float = field(default=0, compare=False)

    def offset(self, window: Window) -> float:
        """How far it lies after the middle of its run."""
        return self._wrapped(self.seconds - sum(window) / 2)

    def gap(self, window: Window, other: Moment, other_window: Window) -> float:
        """By how many seconds the two offsets differ, beyond what the runs' lengths explain."""
        if self == other:
            return 0
        explained = (window[1] - window[0] + other_window[1] - other_window[0]) / 2
        apart = self._wrapped(self.offset(window) - other.offset(other_window))
        if self.is_of_day and other.is_of_day:
            # They may be durations, which do not move with the clock.
            apart = min(abs(apart), abs(self.seconds - other.seconds))
        return max(abs(apart) - explained - self.tolerance, 0)

    def is_now(self, window: Window) -> bool:
        """Whether it is a plain reading of the clock, in UTC or in local time, or a duration that
        was measured within the run."""
        if self.is_of_day and abs(self.seconds) <= window[1] - window[0]:
            return True
        zones = (0, time.localtime().tm_gmtoff)
        return any(not self.gap(window, Moment(sum(window) / 2 + it), window) for it in zones)

    def text(self, window: Window) -> str:
        offset = self.offset(window)
        if self.is_now(window):
            return "(now)"
        # Whole minutes, unless the offset is so short that its seconds matter.
        unit = 60 if abs(offset) > 600 else 1
        length = str(timedelta(seconds=round(abs(offset) / unit) * unit))
        return f"(now {'-' if offset < 0 else '+'} {length.removesuffix(', 0:00:00')})"

    def _wrapped(self, seconds: float) -> float:
        return (seconds + _DAY / 2) % _DAY - _DAY / 2 if self.is_of_day else seconds


def gaps_between(
    ours: Sequence[Moment], window: Window, theirs: Sequence[Moment], other_window: Window
) -> list[float]:
    """For two runs' times in one place, paired from the earliest to the latest."""
    ours = sorted(ours, key=lambda each: each.offset(window))
    theirs = sorted(theirs, key=lambda each: each.offset(other_window))
    return [a.gap(window, b, other_window) for a, b in zip(ours, theirs, strict=True)]


def split_at_times(text: str) -> list[str]:
    """Every second piece is a time, as with `re.split`."""
    pieces, start = [], 0
    for match in _TIME.finditer(text):
        if _moment_in(match) is not None:
            pieces += [text[start : match.start()], match[0]]
            start = match.end()
    return [*pieces, text[start:]]


def moment_of(value: object) -> Moment | None:
    """None unless the whole value is a time."""
    if isinstance(value, float | Decimal):
        return _moment_of_number(float(value))
    match = _TIME.fullmatch(str(value)) if isinstance(value, str | int) else None
    return _moment_in(match) if match else None


def resolution(moments: Iterable[Moment]) -> float:
    """The unit of the clock that they were all read from."""
    seconds = [each.seconds for each in moments]
    whole = (unit for unit in _RESOLUTIONS if not any(each % unit for each in seconds))
    return next(whole, _RESOLUTIONS[-1])


def _moment_in(match: re.Match[str]) -> Moment | None:
    if match["number"]:
        return _moment_of_number(float(match["number"]))
    if match["of_day"]:
        parts = zip(match["of_day"].split(":"), (3600, 60, 1), strict=False)
        seconds = sum(float(part) * unit for part, unit in parts)
        return Moment(-seconds if match["minus"] else seconds, is_of_day=True)
    with suppress(ValueError):
        year, month, day, hour, minute = (
            int(match[name] or 0) for name in ("year", "month", "day", "hour", "minute")
        )
        zone = datetime.strptime(match["zone"], "%z").tzinfo if match["zone"] else UTC
        start = datetime(year, month, day, hour, minute, tzinfo=zone)
        return Moment(start.timestamp() + float(match["second"] or 0))
    return None


def _moment_of_number(number: float) -> Moment | None:
    """It may be a Julian day, or count seconds down to nanoseconds since 1970."""
    readings = [(number - _JULIAN_DAY_OF_1970) * _DAY, *(number / 10**n for n in (0, 3, 6, 9))]
    return next((Moment(it) for it in readings if abs(it - time.time()) < _NEAR_NOW), None)
