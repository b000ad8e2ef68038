"""The reference store as a target for the harness."""

from __future__ import annotations

from ..models.profile import DEFAULT_TTL
from .store import PROMISES, Store


class Reference(Store):
    databases = ["sqlite", "postgres"]
    optional_databases = ["mysql"]
    ttl: float = DEFAULT_TTL
    promises = ["exact-clock", "concurrent-setup", *PROMISES]

    def __init__(self, url: str) -> None:
        super().__init__(url, ttl=self.ttl, test_clock=True)

    def setup(self) -> None:
        """Does nothing, because opening a new database creates its tables."""
