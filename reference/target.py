"""The reference store as a target for the harness."""

from __future__ import annotations

from ..models.profile import DEFAULT_TTL
from .store import Store


class Reference(Store):
    databases = ["sqlite", "postgres"]
    ttl: float = DEFAULT_TTL
    promises = ["exact-clock", "gapless", "any-text"]

    def __init__(self, url: str) -> None:
        super().__init__(url, ttl=self.ttl, test_clock=True)

    def setup(self) -> None:
        """Does nothing, because opening a new database creates its tables."""
