"""The shapes that arguments and results must have before the checker can judge them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import msgspec

from .contracts import OPERATIONS


class ShapeError(Exception):
    """Says what was expected, in words that can follow "must be"."""


class Foreign(msgspec.Struct, frozen=True):
    """Stands for a Python value that has no JSON form."""

    python_type: str


def describe(value: Any) -> str:
    """A value's type and key names, with none of its content."""
    if isinstance(value, dict):
        return f"an object with keys {list(value)!r:.120}" if value else "an empty object"
    if isinstance(value, list):
        return f"a list whose first item is {describe(value[0])}" if value else "an empty list"
    if isinstance(value, Foreign):
        return f"of type {value.python_type}"
    return "null (None)" if value is None else f"of type {type(value).__name__}"


def _is_id(value: Any) -> bool:
    return type(value) is str or type(value) is int


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _outcome(value: Any, outcomes: tuple[str, ...], reasons: tuple[str, ...]) -> None:
    if type(value) is bool:
        return
    if type(value) is not dict or value.get("outcome") not in outcomes:
        raise ShapeError(f'a bool, or an object whose "outcome" is one of {", ".join(outcomes)}')
    for key, field in value.items():
        if field is None:
            continue
        if key in ("claimed_at", "expires_at"):
            if not _is_number(field):
                raise ShapeError(f'an object whose "{key}" is a number (epoch milliseconds)')
        elif key in ("holder", "previous_holder"):
            if type(field) is not str:
                raise ShapeError(f'an object whose "{key}" is a handle (a string)')
        elif key == "reason" and value["outcome"] == "refused" and field not in reasons:
            raise ShapeError(f'an object whose "reason" is one of {", ".join(reasons)}')


def _claim(value: Any) -> None:
    _outcome(value, ("claimed", "held", "lost", "refused"), ("unknown", "dm", "own", "not_member"))


def _release(value: Any) -> None:
    _outcome(value, ("released", "refused"), ("unknown", "not_claimed", "not_allowed"))


def _receipt(item: Any) -> bool:
    return (
        type(item) is dict
        and item.get("kind") in ("claimed", "taken_over")
        and _is_id(item.get("message"))
        and type(item.get("by")) is str
    )


def _row(item: Any) -> bool:
    return (
        type(item) is dict
        and type(item.get("message")) is dict
        and (item.get("position") is None or _is_number(item["position"]))
    )


def _must_be(expected: str, test: Callable[[Any], bool]) -> Callable[[Any], None]:
    def check(value: Any) -> None:
        if not test(value):
            raise ShapeError(expected)

    return check


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is list and all(map(test, value))


_id = _must_be("an id (a string or an integer)", _is_id)
_text = _must_be("a string", lambda value: type(value) is str)
_bool = _must_be("a bool", lambda value: type(value) is bool)
_integer = _must_be("an integer", lambda value: _is_number(value) and value == int(value))

#: Operations that are not here return nothing; whatever they do return is ignored.
RESULTS: dict[str, Callable[[Any], None]] = {
    "claim": _claim,
    "release": _release,
    "post": _id,
    "dm": _id,
    "inbox": _must_be(
        'a list of {"kind": "claimed" or "taken_over", "message", "by"}', _list_of(_receipt)
    ),
    "read": _must_be(
        'a list of {"message": an object, "position": optional number, "role": optional}',
        _list_of(_row),
    ),
    "append_once": _bool,
    "finalize": _bool,
    "count_user_messages": _integer,
    "next_position": _integer,
}

# A transcript's messages may be anything: sending a malformed one is part of the contract.
_ARGUMENTS: dict[str, Callable[[Any], None]] = {
    **dict.fromkeys(("handle", "author", "to", "message_id", "expected_role"), _text),
    **dict.fromkeys(("room", "chat"), _id),
    "seconds": _must_be("a number, 0 or more", lambda v: _is_number(v) and 0 <= v < 1e15),
    "messages": _must_be("a list", lambda value: type(value) is list),
    "finalize_ids": _must_be("a list of strings", _list_of(lambda value: type(value) is str)),
}
_CHECKS = {
    op: [
        (name, _id if name == "message" and "handle" in names else _ARGUMENTS.get(name))
        for name in names
        if name != "text"
    ]
    for op, names in OPERATIONS.items()
}


def check_arguments(op: str, args: dict[str, Any]) -> None:
    """Raise ValueError, with the reason, unless these are arguments that `op` can take."""
    for name, check in _CHECKS[op]:
        if name not in args:
            raise ValueError(f'{op} needs the argument "{name}"')
        if check is not None:
            try:
                check(args[name])
            except ShapeError as error:
                raise ValueError(
                    f'the argument "{name}" of {op} must be {error}, but it is '
                    f"{describe(args[name])}"
                ) from None


def check_result(op: str, value: Any) -> None:
    """Raise ValueError, with the reason, unless this is a result that `op` can give."""
    check = RESULTS.get(op)
    if check is not None:
        try:
            check(value)
        except ShapeError as error:
            raise ValueError(
                f"the result of {op} must be {error}, but it is {describe(value)}"
            ) from None
