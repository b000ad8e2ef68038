"""What a search could not see or step. None of it ever counts as explored."""

from __future__ import annotations

from dataclasses import dataclass, field

from .statements import Statement

_BYPASS = (
    "Some of its SQL reached the database by another way than Python's sqlite3.connect, and could "
    "not be stepped."
)


@dataclass
class Unseen:
    #: What makes the search less than exhaustive, and what makes its pass worthless.
    gaps: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    #: The first statement that came on an actor's connection while that actor was in no call.
    first_stray: tuple[str, str] | None = None
    #: False while nothing races, and any connection may be used.
    minds_strays: bool = True
    #: Whether the schedule that is being played has added to any of those.
    in_this_schedule: bool = False

    def gap(self, text: str) -> None:
        self.gaps[text], self.in_this_schedule = None, True

    def stray(self, owner: str, statement: Statement) -> None:
        """Ending a transaction is how a pool takes a connection back, whenever it likes."""
        if self.minds_strays and statement.reading.kind not in ("begin", "end", "chatter"):
            self.first_stray = self.first_stray or (owner, _brief(statement))
            self.gap("SQL was sent while no operation was in flight, and was not stepped.")

    def bypass(self, owner: str, what: str) -> None:
        if self.minds_strays:
            self.first_stray = self.first_stray or (owner, what[:80])
            self.doubts[_BYPASS] = None

    def unsteppable(self, statement: Statement, harmless: bool) -> None:
        text = f"`{_brief(statement)}` commits as it runs, so it could not be stepped."
        self.gap(text)
        if not harmless:
            self.doubts[f"{text} A race that ends before that commit would not show."] = None

    def parallel(self) -> None:
        self.gap(
            "One call sent statements on several connections at once. They were stepped in one "
            "order only."
        )

    def wait_in_the_client(self) -> None:
        self.gap(
            "An actor waited outside the database, as on a lock in the client, and the others went "
            "on meanwhile. Orders in which it goes first there were not played."
        )

    def timeout(self) -> None:
        self.gap(
            "A lock_timeout or statement_timeout ran out behind an actor that the explorer was "
            "slowing down. A call that gave up for that was not blamed."
        )


def _brief(statement: Statement) -> str:
    return statement.reading.shape[:80]
