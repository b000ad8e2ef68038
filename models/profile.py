"""What a target, or the header of a history, declares about itself."""

from __future__ import annotations

import msgspec

DEFAULT_TTL = 300
DATABASES = ("sqlite", "postgres", "mysql")
OTHER_NAMES = {"postgresql": "postgres", "mariadb": "mysql"}
#: What a store may say about itself, beside the operations that it offers.
DECLARATIONS = (
    "databases",
    "optional_databases",
    "ttl",
    "waive",
    "promises",
    "sticky",
    "ids",
    "concurrent",
)


class Profile(msgspec.Struct, frozen=True):
    """What a target offers and promises."""

    #: Empty for a history that does not say; the checker then goes by what it finds there.
    ops: frozenset[str] = frozenset()
    databases: tuple[str, ...] = ("postgres",)
    #: It runs on these too, and is checked on one only when that is asked for.
    optional_databases: tuple[str, ...] = ("mysql",)
    ttl: float | None = None
    waive: frozenset[str] = frozenset()
    promises: frozenset[str] = frozenset()
    #: Whether all calls with one handle must go to one instance of the store.
    sticky: bool = False
    #: Whether one instance also serves several calls at once.
    concurrent: bool = False
    #: A regular expression for the ids that the store accepts, if it does not accept all.
    ids: str | None = None
    #: With `ids`: the characters that may stand at each place of a new id.
    id_alphabets: tuple[str, ...] = ()
    #: For a history: its recording began mid-way, so each key's first state is unknown.
    partial: bool = False
    #: The invariants that hold only where they are promised.
    opt_in: frozenset[str] = frozenset()

    @property
    def lifetime(self) -> float:
        """The ttl in seconds, whether or not the store has said."""
        return DEFAULT_TTL if self.ttl is None else self.ttl

    def holds(self, invariant: str) -> bool:
        """Whether the target is held to this invariant."""
        if invariant in self.waive:
            return False
        return invariant in self.promises or invariant not in self.opt_in
