"""What a load test holds against a store: broken invariants, and limits that it missed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from ...models.claims.contract import CLAIMS
from ...models.claims.requests import Claims, claim, release
from ...models.judgement import Violation
from ...models.load import WORKLOADS, LoadStep
from ...models.result import Finding
from ...models.scenario import Scenario
from ...models.transcript.contract import TRANSCRIPT
from ...models.transcript.messages import OLD, message
from ...models.transcript.requests import Transcripts, append, create, persist, read
from .protocol import Plan


def place(workload: str, claimers: int) -> str:
    return f"{workload}, {claimers} claimer{'s' * (claimers != 1)}"


def finding_of(violation: Violation, plan: Plan) -> Finding:
    scenario, *other = _scenarios(violation, plan)
    return Finding(
        violation.invariant,
        "load",
        violation.reason,
        None,
        WORKLOADS[plan.workload],
        plan.database,
        place(plan.workload, plan.claimers),
        violation.operations,
        scenario=scenario,
        shrunk_from=other[0] if other else None,
    )


def _scenarios(violation: Violation, plan: Plan) -> list[Scenario]:
    """The workload's race in small, for the explorer; then another that it may have been."""
    if WORKLOADS[plan.workload] == "transcript":
        chats = Transcripts(plan.profile)
        known = OLD if chats.resends else []
        batches = [[*known, message(f"{who}1"), message(f"{who}2", "assistant")] for who in "ab"]
        actors = [[persist(batch), read()] for batch in batches]
        actors += [[append(message(f"{who}1")), read()] for who in "cd" if chats.appends]
        return [
            TRANSCRIPT.calls(plan.profile).scenario(
                "racing writers", [create(), persist(OLD)], actors
            )
        ]
    can, calls = Claims(plan.profile), CLAIMS.calls(plan.profile)
    handles = "ab" if violation.invariant == "one-winner" else "abc"
    if plan.workload != "churn":
        return [calls.scenario("racing claimers", [], [[claim(who)] for who in handles])]
    scripts = [[claim(who), *([release(who)] if can.releases else [])] for who in "ab"]
    scripts[0] += [claim("a")] if can.repeats else []
    scenarios = [calls.scenario("claims and releases", [], [*scripts, [claim("c")]])]
    if can.expires:
        takeovers = calls.scenario(
            "racing takeovers", [claim("a"), can.expire()], [[claim("b")], [claim("c")]]
        )
        if any(each.op == "advance" for each in violation.operations):
            early = calls.scenario(
                "claims before expiry", [claim("a")], [[claim("b")], [claim("c")]]
            )
            early.before.append(can.ticks(can.live_ticks))
            return [takeovers, early]
        scenarios.append(takeovers)
    return scenarios


def missed_limits(
    steps: Sequence[LoadStep], max_p99: float | None, min_rate: float | None
) -> Iterator[Finding]:
    """Each step must keep the limits; of its repeats, the median counts."""
    repeats = defaultdict(list)
    for step in steps:
        repeats[step.database, step.workload, step.claimers].append(step)
    for (database, workload, claimers), group in repeats.items():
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
            yield Finding(limit, "load", summary, None, WORKLOADS[workload], database, where)
