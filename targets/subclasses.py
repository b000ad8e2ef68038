"""Putting a class of ours under one that the user has derived from a driver's."""

from __future__ import annotations

from functools import cache
from typing import Any


@cache
def combined_class(theirs: Any, ours: type, base: type) -> Any:
    """The user's own subclass of a driver's class, with ours between it and the driver's."""
    if theirs is base:
        return ours
    fits = isinstance(theirs, type) and not issubclass(theirs, ours)
    return type(theirs.__name__, (theirs, ours), {}) if fits else theirs
