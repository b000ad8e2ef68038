"""What a search could not see or step. None of it ever counts as explored."""

from __future__ import annotations

from dataclasses import dataclass, field

from .statements import Statement


@dataclass
class Unseen:
    #: Gaps make the search less than exhaustive. Doubts make its pass inconclusive.
    gaps: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    #: The first SQL that was not stepped: whose connection it came on, its text, and how it was
    #: sent, where the connection does not tell that.
    first_stray: tuple[str, str, str] | None = None
    #: Databases that actors have opened beside the scratch one.
    other_databases: set[str] = field(default_factory=set)
    #: False between schedules, when any connection may be used.
    racing: bool = True
    #: Whether the schedule that is being played has added to any of those.
    in_this_schedule: bool = False

    def gap(self, text: str) -> None:
        self.gaps[text], self.in_this_schedule = None, True

    def stray(self, owner: str, statement: Statement, how: str = "") -> None:
        """SQL came from an actor that is in no operation. A pool may end a transaction at any
        time, as it takes a connection back, so that does not count."""
        if self.racing and statement.parsed.kind not in ("begin", "end", "session"):
            self.first_stray = self.first_stray or (owner, _brief(statement), how)
            self.gap("SQL was sent while no operation was in flight, and was not stepped.")

    def bypass(self, owner: str, what: str, how: str, doubt: str) -> None:
        """The database was reached on a connection whose statements cannot be held."""
        if self.racing:
            self.first_stray = self.first_stray or (owner, what[:80], how)
            self.doubts[doubt] = None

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
    return statement.parsed.shape[:80]
