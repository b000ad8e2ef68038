"""The three ways in which `race()` ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....models.result import MASKED, Finding, Run


@dataclass(frozen=True)
class Coverage:
    """What a pass covered."""

    database: str
    schedules: int
    #: Whether there are no other schedules. Any others take more than `preemptions`, or `notes`
    #: says why they were not played.
    exhaustive: bool
    preemptions: int
    #: Of the search alone, without starting the server, the set-up or the serial orders.
    seconds: float
    #: The columns and results that held generated values, which were not compared literally.
    generated: tuple[str, ...] = ()
    #: What else the search could not step, play or compare exactly.
    notes: tuple[str, ...] = ()
    #: How many runs had a fault injected.
    faults: int = 0
    #: Whether the calls did not repeat themselves, so that schedules were drawn at random.
    sampled: bool = False
    #: How often the calls were started together and left to run, for orders that cannot be stepped.
    bursts: int = 0

    @property
    def reach(self) -> str:
        bound = f"all with up to {self.preemptions} preemption{'s' * (self.preemptions != 1)}"
        text = f"{self.schedules:,} schedule{'s' * (self.schedules != 1)} on {self.database}: "
        if not self.schedules:
            text = f"{self.bursts:,} bursts on {self.database}"
        elif self.bursts:
            text += "a sample" if self.sampled else "those that could be stepped"
            text += f"; and {self.bursts:,} bursts, to sample the others"
        else:
            text += "all there are" if self.exhaustive else "a sample" if self.sampled else bound
        return text + f"; and {self.faults:,} runs with a fault" * bool(self.faults)

    @property
    def remarks(self) -> tuple[str, ...]:
        masked = [f"{MASKED}{', '.join(self.generated)}."] * bool(self.generated)
        return (*masked, *self.notes)

    def as_run(self) -> Run:
        return Run(
            "explore" if self.schedules else "contend",
            "",
            self.database,
            self.seconds,
            schedules=self.schedules,
            exhaustive=self.exhaustive,
            scenarios=1,
            exhausted=int(self.exhaustive),
            preemptions=self.preemptions,
            bursts=self.bursts,
            covered=self.reach,
            gaps=list(self.notes),
        )

    def __str__(self) -> str:
        return " ".join([f"{self.reach}.", *self.remarks]) if self.remarks else self.reach


class RaceFound(AssertionError):
    """Schedules went wrong. The text shows each distinct one, with a column for each function.

    The worst comes first, and is the one that the attributes tell of.
    """

    def __init__(
        self, text: str, findings: Sequence[Finding] = (), results: Sequence[Any] = ()
    ) -> None:
        super().__init__(text)
        #: As in `report.json`: all of them with the worst first, and that one.
        self.findings = list(findings)
        self.finding = worst = findings[0] if findings else None
        #: Who took each step, as letters. `race(schedule=…)` plays it again.
        self.schedule = "".join(worst.schedule) if worst else ""
        #: What each function returned or raised.
        self.results = list(results)
        #: How many reruns failed again, and how many there were. A hang is not rerun.
        self.repeated = worst.repeated if worst else None

    @property
    def replay(self) -> str | None:
        """The path of its replay file, for `race(replay=…)`. None if none could be written."""
        return self.finding.replay if self.finding else None


class Inconclusive(Exception):
    """The search cannot vouch for the functions.

    It is no AssertionError, so that a test which expects a race is not satisfied by it.
    """


class OutOfBudget(Inconclusive):
    pass
