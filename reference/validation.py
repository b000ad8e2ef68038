"""Checks on a caller's input. An error describes a value's shape and never its content."""

from __future__ import annotations

import math
import re
from typing import TypeGuard

MAX_DEPTH = 100
MAX_SECONDS = 10**9
NAME_RULE = "a string of 1 to 255 characters, with no NUL or lone surrogate"

# PostgreSQL's text cannot hold NUL or a surrogate, and two names must fit in one index entry.
_NAME = re.compile("[^\0\ud800-\udfff]{1,255}")


def is_name(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _NAME.fullmatch(value) is not None


def check_name(what: str, value: object) -> str:
    if not is_name(value):
        raise ValueError(f"{what} must be {NAME_RULE}; got {shape(value)}")
    return value


def milliseconds(what: str, seconds: object) -> int:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"{what} must be a number; got {shape(seconds)}")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{what} must be between 0 and {MAX_SECONDS}")
    return round(seconds * 1000)


def message_id(value: object) -> int | None:
    """The id that this stands for, or None if no message could have it."""
    if isinstance(value, str) and len(value) < 64 and value.isascii() and value.isdigit():
        value = int(value)
    return value if type(value) is int and 0 < value < 2**63 else None


def is_json(value: object, depth: int = MAX_DEPTH) -> bool:
    """Whether JSON gives this back unchanged, and it nests no more than `depth` levels."""
    if isinstance(value, dict):
        return depth > 0 and all(
            isinstance(key, str) and is_json(item, depth - 1) for key, item in value.items()
        )
    if isinstance(value, list):
        return depth > 0 and all(is_json(item, depth - 1) for item in value)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int)


def shape(value: object) -> str:
    if isinstance(value, dict):
        keys = [f"{key!r:.40}" for key in list(value)[:12]] + ["..."] * (len(value) > 12)
        return f"an object with keys [{', '.join(keys)}]"
    if isinstance(value, str):
        return f"a string of length {len(value)}"
    return "null" if value is None else f"a value of type {type(value).__name__}"
