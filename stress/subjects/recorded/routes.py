"""Telling a request's route from outside the service: which parts of its path are ids."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from ....targets.credentials import looks_generated
from ....targets.secrets import hide

ID = "{id}"
#: A number, a numbered name, an address, or a longer word with a digit. Not `v2` or `oauth2`.
_LIKE_AN_ID = re.compile(r"-?\d+|.*[-_.:]\d.*|.+@.+|(?=.*\d).{8,}")
_VERSION = re.compile(r"v\d[\d.]*\w*")
_EXTENSION = re.compile(r"\.(json|xml|csv|html|txt)$")


def segments_of(target: str) -> list[str]:
    return [unquote(each) for each in target.partition("?")[0].split("/")]


def route_of(method: str, target: str, looked_up: Collection[str] = ()) -> str:
    """`looked_up` has the values by which the request is known to have found rows."""

    def general(segment: str) -> str:
        extension = found[0] if (found := _EXTENSION.search(segment)) else ""
        name = segment.removesuffix(extension)
        is_id = _LIKE_AN_ID.fullmatch(name) and not _VERSION.fullmatch(name)
        is_token = looks_generated(name) and len(name) > 20 and not name.islower()
        return ID + extension if name and (is_id or is_token or name in looked_up) else segment

    return hide(f"{method} {'/'.join(map(general, segments_of(target)))}")


def most_general(route: str, others: Iterable[str]) -> str:
    """For a request that was turned away before it looked anything up."""
    fitting = (each for each in others if _fits(route, each))
    return max(fitting, key=lambda each: (each.count(ID), each), default=route)


def _fits(route: str, pattern: str) -> bool:
    ours, theirs = route.split("/"), pattern.split("/")
    return len(ours) == len(theirs) and all(b in (a, ID) for a, b in zip(ours, theirs, strict=True))
