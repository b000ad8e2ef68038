"""What a search could not see or step. None of it ever counts as explored."""

from __future__ import annotations

from dataclasses import dataclass, field

from .statements import ParsedSql, Statement

PARALLEL_STATEMENTS = (
    "One call sent statements on several connections at once. They were stepped in one order only."
)


@dataclass
class Unseen:
    #: Ordered sets of sentences. A gap makes the search less than exhaustive, and a doubt makes
    #: its pass inconclusive.
    gaps: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    #: The first SQL that was not stepped: whose connection it came on, its text, and how it was
    #: sent, where the connection does not tell that.
    first_stray: tuple[str, str, str] | None = None
    #: Databases that actors have opened beside the scratch one.
    other_databases: set[str] = field(default_factory=set)
    #: By shape, the statements that were sent while no call was moving, as by a poller.
    background: dict[str, ParsedSql] = field(default_factory=dict)
    #: False between schedules, when any connection may be used.
    racing: bool = True
    #: Whether the current schedule has had a gap.
    in_this_schedule: bool = False

    def gap(self, text: str) -> None:
        self.gaps[text], self.in_this_schedule = None, True

    def doubt(self, text: str) -> None:
        self.doubts[text] = None

    def add_background(self, parsed: ParsedSql) -> None:
        named = any(each.kind != "begin" for each in self.background.values())
        self.background[parsed.shape] = parsed
        if parsed.kind == "begin":
            self.gap("BEGIN was not a step of its own, since background statements send it too.")
        elif not named:
            self.gap(
                f"Statements that no call was waiting for, such as `{parsed.shape[:80]}`, were "
                "taken for background and not stepped."
            )

    def stray(self, owner: str, statement: Statement, how: str = "") -> None:
        """Record SQL from an actor that is in no operation. Transaction control does not count,
        since a pool may end a transaction at any time as it takes a connection back."""
        if self.racing and statement.parsed.kind not in ("begin", "end", "session"):
            self.first_stray = self.first_stray or (owner, statement.parsed.shape[:80], how)
            self.gap("SQL was sent while no operation was in flight, and was not stepped.")
