"""`${API_KEY}`, `${database.host}` and `${login.json.token}`: values that a race file refers to."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ....models.errors import UsageError
from ....models.spelling import nearest
from ....targets.secrets import remember_given

#: `$${` stands for those two characters themselves.
REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
DATABASE = "database"
#: What may follow the name of the database, of a stand-in and of a `[[before]]` call.
OF_THE_DATABASE = ("host", "port", "name", "user", "password", "url", "jdbc", "path")
OF_A_STAND_IN = ("url", "host", "port")
OF_A_REPLY = ("json", "headers", "cookies", "text")
_LITERAL = "For the text itself, write $${."


class Scope(NamedTuple):
    """What can be referred to at one place in the file."""

    variables: Mapping[str, str]
    #: The database, the stand-ins and the earlier replies, each with its parts.
    things: Mapping[str, Mapping[str, Any]]

    def value(self, reference: str) -> Any:
        name, path = _split(reference, self.things)
        if not path:
            return self.variables.get(name, "")
        value: Any = self.things[name]
        for key in path:
            if isinstance(value, list):
                value = {str(index): item for index, item in enumerate(value)}
            key = key.lower() if path[0] == "headers" else key
            if not isinstance(value, dict) or key not in value:
                raise UsageError(_why_missing(reference, name, key, value))
            value = value[key]
        return value

    def text(self, text: str) -> str:
        return REFERENCE.sub(lambda it: it[0][1:] if it[1] else str(self.value(it[2])), text)

    def filled(self, tree: Any) -> Any:
        """A string that is just one reference takes that value's type."""
        if isinstance(tree, dict):
            return {self.text(key): self.filled(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [self.filled(item) for item in tree]
        if not isinstance(tree, str):
            return tree
        whole = REFERENCE.fullmatch(tree)
        return self.value(whole[2]) if whole and not whole[1] else self.text(tree)


def _why_missing(reference: str, name: str, key: str, parent: Any) -> str:
    if name == DATABASE and key in OF_THE_DATABASE:
        return f"${{{reference}}} names nothing on this database, which has: {', '.join(parent)}."
    remedy = nearest(key, [*parent][:20]) if isinstance(parent, dict) and parent else ""
    return (
        f"${{{reference}}} is not in the reply to {name}, which has no {key!r} there. "
        f"{remedy or 'Check what the service answers.'}"
    )


def same_spelling(name: str) -> str:
    """An accent may be a character of its own or part of its letter, and both look the same."""
    return unicodedata.normalize("NFC", name)


def _split(reference: str, names: Collection[str]) -> tuple[str, list[str]]:
    """A name, which may have dots of its own, and the keys that follow it."""
    words = reference.split(".")
    ends = range(len(words) - 1, 0, -1)
    end = next((at for at in ends if same_spelling(".".join(words[:at])) in names), 1)
    return same_spelling(".".join(words[:end])), words[end:]


def references_in(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield from (reference for escaped, reference in REFERENCE.findall(tree) if not escaped)
    elif isinstance(tree, dict | list | tuple):
        for item in tree.items() if isinstance(tree, dict) else tree:
            yield from references_in(item)


def check_reference(
    user: str, reference: str, given: Collection[str], things: Mapping[str, Collection[str]]
) -> None:
    """Before anything is started: that it names a variable, or a part that one of `things` has.

    `given` has the variables that will be set although the environment lacks them.
    """
    name, path = _split(reference, things)
    uses = f"{user} uses ${{{reference:.80}}}"
    if not path and name in given:
        return
    if not path and name in os.environ:
        # A folder such as $HOME is no secret, and hiding it would blank out the paths in a log.
        if not os.path.isdir(os.environ[name]):  # noqa: PTH112 - Path raises on a name too long
            remember_given(name, os.environ[name])
    elif name in things:
        if not path or path[0] not in things[name] or (path[1:] and path[0] not in OF_A_REPLY):
            raise UsageError(f"{uses}. After {name} must come one of: {', '.join(things[name])}.")
    elif path:
        raise UsageError(
            f"{uses}, but no earlier [[before]] and no [[outside]] has that name. "
            f"{nearest(name, things)} {_LITERAL}"
        )
    else:
        raise UsageError(f"{uses}, but that variable is not set. Export it. {_LITERAL}")
