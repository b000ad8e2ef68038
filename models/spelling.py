"""Telling the user which name they meant."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable


def nearest(name: str, choices: Iterable[str]) -> str:
    """The remedy for a misspelt name: the closest right one, or all of them."""
    names = list(choices)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def misspellings(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each given name that is nearly one of the known names, if that one is not given too."""
    names = list(given)
    absent = {name.replace("_", ""): name for name in known if name not in names}
    found = {}
    for name in names:
        letters = re.sub(r"[\W_]", "", name).lower()
        close = difflib.get_close_matches(letters, absent, n=1, cutoff=0.8)
        # In a short word, two swapped letters fall below that cutoff, as in `raed`.
        close += [other for other in absent if sorted(other) == sorted(letters)]
        if close and name not in known:
            found[name] = absent[close[0]]
    return found
