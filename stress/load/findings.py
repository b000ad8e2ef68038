"""What a load test holds against a store: broken invariants, and limits that it missed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from ...models.judgement import Violation
from ...models.load import LoadStep
from ...models.result import Finding
from ...models.workload import Workload
from .comparison import grouped
from .protocol import Plan


def place(workload: str, claimers: int) -> str:
    return f"{workload}, {claimers} claimer{'s' * (claimers != 1)}"


def finding_of(violation: Violation, plan: Plan, workload: Workload) -> Finding:
    scenario, *other = workload.scenarios(violation)
    return Finding(
        violation.invariant,
        "load",
        violation.reason,
        None,
        plan.contract,
        plan.database,
        place(plan.workload, plan.claimers),
        violation.operations,
        scenario=scenario,
        shrunk_from=other[0] if other else None,
    )


def missed_limits(
    contract: str, steps: Sequence[LoadStep], max_p99: float | None, min_rate: float | None
) -> Iterator[Finding]:
    """Each step must keep the limits; of its repeats, the median counts."""
    for (database, workload, claimers, _), group in grouped(steps).items():
        p99 = median(step.p99_ms for step in group)
        rate = median(step.per_second for step in group)
        missed = {}
        if max_p99 is not None and p99 > max_p99:
            missed["max-p99"] = f"p99 was {p99:,.3f} ms, and --max-p99 allows {max_p99:,g}."
        if min_rate is not None and rate < min_rate:
            missed["min-rate"] = (
                f"It made {rate:,.1f} operations a second, and --min-rate asks for {min_rate:,g}."
            )
        for limit, summary in missed.items():
            where = place(workload, claimers)
            yield Finding(limit, "load", summary, None, contract, database, where)
