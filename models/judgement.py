"""What the checker says of one history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .history import Operation
from .profile import Profile

_MOST_EVIDENCE = 12


@dataclass
class Violation:
    invariant: str
    reason: str
    #: The few operations that prove it, in the order in which they started.
    operations: list[Operation]


@dataclass
class Judgement:
    profile: Profile
    operations: int = 0
    #: The first violation of each invariant.
    violations: dict[str, Violation] = field(default_factory=dict)
    #: How often each invariant was put to the test.
    exercised: Counter[str] = field(default_factory=Counter)
    #: Why no verdict was reached on some part of the history.
    undecided: str | None = None
    #: What the reader should know although it leaves the verdict alone.
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def report(self, invariant: str, reason: str, evidence: Iterable[Operation]) -> None:
        if invariant not in self.violations and self.profile.holds(invariant):
            distinct = list({id(op): op for op in evidence}.values())[:_MOST_EVIDENCE]
            distinct.sort(key=lambda op: op.start)
            self.violations[invariant] = Violation(invariant, reason, distinct)

    def report_first(
        self, invariants: Sequence[str], reason: str, evidence: Iterable[Operation]
    ) -> None:
        """For a fault that no waiver explains: under the first of these names that is promised."""
        if promised := [each for each in invariants if self.profile.holds(each)]:
            self.report(promised[0], reason, evidence)
        else:
            self.undecided = (
                f"{reason} The waiver of {invariants[0]} does not say what may follow from that, "
                "so the other invariants could not be judged there."
            )

    def report_error(self, operation: Operation, invariant: str = "no-leaked-error") -> None:
        """Judge an error that came back for valid input."""
        assert operation.error is not None
        kind, message = operation.error.kind, operation.error.message.strip()
        who = f"{operation.actor}'s {operation.op}"
        if kind == "stuck":
            self.report("progress", f"{who} never ended. {message}".strip(), [operation])
        elif kind != "unknown":
            what = "was valid, yet it was rejected" if kind == "rejected" else "failed"
            first_line = message.partition("\n")[0][:300]
            self.report(invariant, f"{who} {what}: {first_line or 'no message'}", [operation])

    def give_up(self, subject: str) -> None:
        self.undecided = (
            f"The search ran out of steps on {subject}: too many of its writes overlap or have "
            "unknown outcomes."
        )
