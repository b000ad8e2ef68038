"""The engines that run operations at once, and `race()` for code that fits no contract."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .subjects.calls.verdicts import Coverage, Inconclusive, RaceFound
    from .subjects.functions.api import race

__all__ = ["Coverage", "Inconclusive", "RaceFound", "race"]


def __getattr__(name: str) -> Any:
    """Imported on first use, since every engine's import passes through here."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .subjects.functions import api

    return getattr(api, name)
