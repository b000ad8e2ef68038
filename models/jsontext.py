"""JSON text, including the lone surrogates that `any-text` sends and msgspec refuses."""

from __future__ import annotations

import json
import math
from typing import Any

import msgspec

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode


class TooLarge(ValueError):
    """Past MAX_BYTES or MAX_DEPTH."""


class Foreign(msgspec.Struct, frozen=True):
    """Stands for a Python value that has no JSON form."""

    python_type: str


def foreign_type(value: Any) -> str | None:
    """The type of the first thing in it that has no JSON form."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(foreign_type, items)), None)
    if type(value) is float and not math.isfinite(value):
        return str(value)
    return value.python_type if isinstance(value, Foreign) else None


def describe(value: Any) -> str:
    """A value's type and key names, with none of its content."""
    if isinstance(value, dict):
        return f"an object with keys {list(value)!r:.120}" if value else "an empty object"
    if isinstance(value, list):
        return f"a list whose first item is {describe(value[0])}" if value else "an empty list"
    if isinstance(value, Foreign):
        return f"of type {value.python_type}"
    return "null (None)" if value is None else f"of type {type(value).__name__}"


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def pretty(value: Any) -> str:
    """Indented, and ASCII only, so that it survives any terminal and any editor."""
    return json.dumps(msgspec.to_builtins(value), indent=2) + "\n"


def loads(text: bytes) -> Any:
    """Parse JSON, or raise ValueError with a reason that quotes none of it."""
    if len(text) > MAX_BYTES:
        raise TooLarge(f"it is longer than {MAX_BYTES // 2**20} MiB")
    try:
        try:
            value = _decode(text)
        except msgspec.DecodeError:
            value = json.loads(text.decode(), parse_constant=_refuse)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg} at character {error.pos + 1})") from None
    except RecursionError:
        raise TooLarge(f"it is nested more than {MAX_DEPTH} deep") from None
    if not is_surely_small(text) and _too_deep(value):
        raise TooLarge(f"it is nested more than {MAX_DEPTH} deep")
    return value


def is_surely_small(text: bytes) -> bool:
    """Within both limits, as far as can be told without parsing."""
    return len(text) <= MAX_BYTES and text.count(b"[") + text.count(b"{") <= MAX_DEPTH


def _refuse(constant: str) -> None:
    raise ValueError(f"it is not JSON ({constant} is no JSON number)")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        boxes = [item for item in level if isinstance(item, dict | list)]
        if not boxes:
            return False
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
    return True


def fingerprint(value: Any) -> bytes:
    """Equal for equal JSON values, whatever the key order. 1 equals 1.0, but not true."""
    try:
        text = _encode_sorted(value)
        if b".0" not in text and b"e1" not in text and b"e2" not in text:
            return text
        return _encode_sorted(_whole_numbers(value))
    except UnicodeEncodeError:
        return json.dumps(_whole_numbers(value), sort_keys=True).encode()


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
