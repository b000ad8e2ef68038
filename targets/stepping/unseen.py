"""What a search could not see or step. None of it ever counts as explored."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from .statements import ParsedSql, Statement

CLIENT_WAIT = (
    "An actor waited outside the database, as on a lock in the client, and the others went on "
    "meanwhile. Orders in which it goes first there could not be stepped."
)
PARALLEL_STATEMENTS = (
    "One call sent statements on several connections at once. They were stepped in one order only."
)
_BEGIN_IS_BACKGROUND = "BEGIN was not a step of its own, since background statements send it too."
_BACKGROUND = "Statements that no call was waiting for"
_MOST_ARRIVALS = 5000


@dataclass
class Unseen:
    #: Ordered sets of sentences. A gap makes the search less than exhaustive, and a doubt makes
    #: its pass inconclusive.
    gaps: dict[str, None] = field(default_factory=dict)
    doubts: dict[str, None] = field(default_factory=dict)
    #: The first SQL that was not stepped: whose connection it came on, its text, and how it was
    #: sent, where the connection does not tell that.
    first_stray: tuple[str, str, str] | None = None
    #: The databases that actors have opened beside the scratch one.
    other_databases: set[str] = field(default_factory=set)
    #: By outline, the statements that were sent while no call was moving, as by a poller.
    background: dict[str, ParsedSql] = field(default_factory=dict)
    #: When each of the latest of those arrived, with its outline.
    arrivals: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_MOST_ARRIVALS))
    #: False between schedules, when any connection may be used.
    racing: bool = True
    #: Whether the current schedule has had a gap.
    in_this_schedule: bool = False
    #: How often the program itself has decided who went first. Only running the calls freely can
    #: reach its other choices.
    unstepped_orders: int = 0

    def forget_unstepped_orders(self) -> None:
        self.unstepped_orders = 0
        for text in (CLIENT_WAIT, PARALLEL_STATEMENTS):
            self.gaps.pop(text, None)

    def gap(self, text: str) -> None:
        self.gaps[text], self.in_this_schedule = None, True
        self.unstepped_orders += text in (CLIENT_WAIT, PARALLEL_STATEMENTS)

    def doubt(self, text: str) -> None:
        self.doubts[text] = None

    def add_background(self, parsed: ParsedSql) -> bool:
        """Whether its outline is new."""
        self.arrivals.append((time.monotonic(), parsed.outline))
        is_new = parsed.outline not in self.background
        if is_new:
            self.background[parsed.outline] = parsed
            self._note_background()
        return is_new

    def forget_background(self, shapes: Collection[str]) -> None:
        """They have turned out to be a call's own."""
        self.background = {it: each for it, each in self.background.items() if it not in shapes}
        notes = (_BACKGROUND, _BEGIN_IS_BACKGROUND)
        self.gaps = {text: None for text in self.gaps if not text.startswith(notes)}
        self._note_background()

    def _note_background(self) -> None:
        others = [each.outline for each in self.background.values() if each.kind != "begin"]
        if len(others) < len(self.background):
            self.gap(_BEGIN_IS_BACKGROUND)
        if others:
            self.gap(
                f"{_BACKGROUND}, such as `{others[0][:80]}`, were taken for background and not "
                "stepped."
            )

    def stray(self, owner: str, statement: Statement, how: str = "") -> None:
        """Record SQL from an actor that is in no operation. Transaction control does not count,
        since a pool may end a transaction at any time as it takes a connection back."""
        if self.racing and statement.parsed.kind not in ("begin", "end", "session"):
            self.first_stray = self.first_stray or (owner, statement.parsed.shape[:80], how)
            self.gap("SQL was sent while no operation was in flight, and was not stepped.")
