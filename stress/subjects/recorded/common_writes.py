"""Writes that a service makes for any request, such as noting when its user was last seen.

With those counted, every request would be a writer and would conflict with every other. One route
is enough to show a race in such a write.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

#: These say that a request is not meant to change anything.
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
#: A write is common once so many routes have made it for such requests.
_ROUTES = 3


class CommonWrites:
    def __init__(self) -> None:
        self._routes: dict[Hashable, set[str]] = defaultdict(set)

    def add(self, method: str, route: str, writes: Iterable[Hashable]) -> None:
        for write in writes if method in SAFE_METHODS else ():
            self._routes[write].add(route)

    def __contains__(self, write: Hashable) -> bool:
        return len(self._routes.get(write, ())) >= _ROUTES


def note_on(write: str) -> str:
    return (
        f"Many routes {write} for every request. That was raced on the first of them, and one that "
        "writes nothing else counts as only reading."
    )
