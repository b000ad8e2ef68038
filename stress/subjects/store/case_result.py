"""What came of playing a contract's scenario once, in any engine."""

from __future__ import annotations

from dataclasses import dataclass, field

from ....models.history import Operation
from ....models.judgement import Judgement
from ....models.result import Finding
from ....models.scenario import Scenario
from ....targets.case import Case
from ....targets.secrets import hide
from ....targets.stepping.stepped_actor import Entry
from ...search.runner import ScheduleResult


@dataclass
class CaseResult(ScheduleResult):
    scenario: Scenario
    case: Case
    judgement: Judgement
    #: The operations of each actor that was stepped, in order.
    operations: dict[str, list[Operation]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        violations, invariants = self.judgement.violations, self.case.contract.invariants
        # The first is shrunk first, and is all that `--fail-fast` shows.
        names = sorted(violations, key=lambda name: invariants[name].is_broad)
        self.failures = {name: violations[name].reason for name in names}
        self.stuck = self.case.stuck

    def call_text(self, entry: Entry) -> str:
        operation = self.operations[entry.actor][entry.index]
        return self.case.contract.wording.call(operation.op, operation.args)

    def returned_text(self, entry: Entry) -> str:
        return self.case.contract.wording.ending(self.operations[entry.actor][entry.index])

    def plain(self, text: str) -> str:
        return hide(self.case.plain(text))

    def finding(self, invariant: str, engine: str, database: str, where: str) -> Finding:
        finding = super().finding(invariant, engine, database, f"{self.scenario.name}, {where}")
        finding.contract, finding.scenario = self.scenario.contract, self.scenario
        finding.operations = self.case.history
        if self.scenario.actors and not self.operations:
            # Of many actors that ran freely, only the calls that prove it are worth reading.
            finding.operations = self.judgement.violations[invariant].operations
        else:
            finding.also_breaks = [name for name in self.failures if name != invariant]
        if self.cycle and invariant in ("no-leaked-error", "progress"):
            finding.summary += f"\n{self.cycle}"
        return finding
