"""`${login.json.token}` and `${API_KEY}`: values from an earlier reply, or from the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from ....models.errors import UsageError
from ....models.spelling import nearest
from ....targets.secrets import remember_given

#: `$${` stands for those two characters themselves.
_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
PARTS = ("json", "headers", "cookies", "text")


def check_references(user: str, tree: Any, earlier: Collection[str]) -> None:
    """Before anything is started: that each names a variable, or a part of an earlier reply."""
    for escaped, reference in _REFERENCE.findall(repr(tree)):
        name, *path = reference.split(".")
        uses = f"{user} uses ${{{reference:.80}}}"
        if escaped:
            continue
        if not path and name not in earlier:
            if name not in os.environ:
                raise UsageError(f"{uses}, but that variable is not set. Export it.")
            remember_given(name, os.environ[name])
        elif name not in earlier:
            remedy = nearest(name, earlier) if earlier else "Add one."
            raise UsageError(f"{uses}, but no earlier [[before]] has that name. {remedy}")
        elif not path or path[0] not in PARTS:
            raise UsageError(f"{uses}. After {name} must come one of: {', '.join(PARTS)}.")


def filled(tree: Any, replies: Mapping[str, Any]) -> Any:
    """A string that is just one reference takes that value's type."""
    if isinstance(tree, dict):
        return {key: filled(value, replies) for key, value in tree.items()}
    if isinstance(tree, list):
        return [filled(item, replies) for item in tree]
    if not isinstance(tree, str):
        return tree
    if (whole := _REFERENCE.fullmatch(tree)) and not whole[1]:
        return _value(whole[2], replies)
    return _REFERENCE.sub(lambda it: it[0][1:] if it[1] else str(_value(it[2], replies)), tree)


def _value(reference: str, replies: Mapping[str, Any]) -> Any:
    name, *path = reference.split(".")
    if not path:
        return os.environ[name]
    value = replies[name]
    for key in path:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        key = key.lower() if path[0] == "headers" else key
        if not isinstance(value, dict) or key not in value:
            remedy = nearest(key, [*value][:20]) if isinstance(value, dict) and value else ""
            raise UsageError(
                f"${{{reference}}} is not in the reply to {name}, which has no {key!r} there. "
                f"{remedy or 'Check what the service answers.'}"
            )
        value = value[key]
    return value
