"""A trial of a contract's scenario: its history, as the contract has judged it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ....models.history import Operation
from ....models.judgement import Judgement
from ....models.result import Finding
from ....models.scenario import Scenario
from ....targets.case import Case
from ....targets.secrets import hide
from ....targets.stepping.stepped_actor import Entry
from ...findings.flaws import Flaw
from ...search.trial import Trial


@dataclass
class ScenarioTrial(Trial):
    scenario: Scenario
    case: Case
    judgement: Judgement
    #: The operations of each actor that was stepped, in order.
    operations: dict[str, list[Operation]] = field(default_factory=dict)
    #: Each group of operations that were raced against each other.
    raced: Sequence[Sequence[Operation]] = ()
    #: As in `Finding`.
    shrunk_from: Scenario | None = None
    server_crashes: int = 0

    def __post_init__(self) -> None:
        self.stuck = self.case.stuck

    @property
    def violated(self) -> list[str]:
        """The specific invariants come first, since `--fail-fast` shows only the first."""
        invariants = self.case.contract.invariants
        return sorted(self.judgement.violations, key=lambda name: invariants[name].is_broad)

    def reason(self, invariant: str) -> str:
        cycle = self.cycle if invariant in ("no-leaked-error", "progress") else ""
        return "\n".join(filter(None, (self.judgement.violations[invariant].reason, cycle)))

    def call_text(self, entry: Entry) -> str:
        operation = self.operations[entry.actor][entry.index]
        return self.case.contract.wording.call(operation.op, operation.args)

    def returned_text(self, entry: Entry) -> str:
        return self.case.contract.wording.ending(self.operations[entry.actor][entry.index])

    def plain(self, text: str) -> str:
        return hide(self.case.plain(text))

    def finding(self, flaw: Flaw, where: str) -> Finding:
        scenario, whole = self.scenario, self.shrunk_from or self.scenario
        part = "part of " if len(scenario.actors) < len(whole.actors) else ""
        finding = super().finding(flaw, f"{part}{scenario.name}, {where}")
        finding.contract, finding.scenario = scenario.contract, scenario
        finding.shrunk_from = whole if self.operations else None
        finding.operations, finding.server_crashes = self.case.history, self.server_crashes
        if scenario.actors and not self.operations:
            # Of many actors that ran freely, only the calls that prove it are worth reading.
            finding.operations = self.judgement.violations[flaw.invariant].operations
        else:
            finding.also_breaks = [name for name in self.violated if name != flaw.invariant]
        return finding
