"""A correct store for the built-in contracts, its service, and its deliberately broken variants."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .results import Claimed, ClaimOutcome, Delivery, Entry, Held, Lost, Receipt, Refused, Released

if TYPE_CHECKING:
    from .store import Store

__all__ = [
    "ClaimOutcome",
    "Claimed",
    "Delivery",
    "Entry",
    "Held",
    "Lost",
    "Receipt",
    "Refused",
    "Released",
    "Store",
]


def __getattr__(name: str) -> type[Store]:
    # The client and the regression catalogue live here too, and must load without SQLAlchemy.
    if name == "Store":
        from .store import Store

        return Store
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
