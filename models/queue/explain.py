"""Saying what went wrong with a job, and what its stale calls did."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from ..history import Operation
from ..judgement import Judgement
from ..linearizability import search
from .operations import FENCES
from .specification import JobCall, Specification, State, is_of

#: How many of a job's calls are shown, up to the one that did not fit.
_SHOWN = 8


def stale_calls(own: Sequence[JobCall]) -> list[JobCall]:
    """Of a job's calls, in order of their starts: those that began after a takeover had ended."""
    stale = []
    latest: JobCall | None = None
    earlier: set[Hashable] = set()
    for call in own:
        if call.kind == "take":
            if latest is not None and latest.attempt is not None:
                earlier |= {latest.attempt, (latest.attempt[0], None)}
            latest = call
        elif latest is not None and call.attempt in earlier and call.start > latest.end:
            stale += [call] * (not is_of(call, latest.attempt))
    return stale


def report(
    job: str,
    calls: Sequence[JobCall],
    initial: State,
    spec: Specification,
    advances: Sequence[Operation],
    judgement: Judgement,
) -> None:
    """For a job whose calls fit no order."""
    found = search(calls, initial, spec.step, explain=True)
    block = found.furthest
    call, state, invariants = block.call, block.state, [block.broken.invariant]
    reason = block.broken.reason.format(
        who=call.source.args.get("worker"),
        op=call.kind,
        job=job,
        queue=call.source.args["queue"],
        holder=state.attempt and state.attempt[0],
        ended="failed" if state.phase == "failed" else "expired",
    )
    if lifted := _fence_that_gave_way(calls, initial, spec):
        if invariants != [FENCES[lifted]]:
            reason = f"A stale {lifted} of {job} took effect after the job was taken over: {reason}"
        invariants = [FENCES[lifted]]
    elif invariants == ["redelivery"] and call.kind == "miss" and any(c.uncertain for c in calls):
        reason = f"{job} was lost in a call that was cut short: {reason}"
        invariants = ["no-lost-job", "redelivery"]
    before = sorted((each for each in calls if each.start <= call.end), key=lambda c: c.start)
    shown = [each.source for each in before if each.kind != "miss"][-_SHOWN:]
    since = min(each.start for each in (*shown, call.source))
    moves = [each for each in advances if since <= each.start <= call.end][-3:]
    judgement.report_first(invariants, reason, [call.source, *shown, *moves])


def _fence_that_gave_way(
    calls: Sequence[JobCall], initial: State, spec: Specification
) -> str | None:
    """The operation whose stale call explains it all. Its effect may show only in later calls."""
    fenced = [op for op in FENCES if op in spec.fenced and any(c.kind == op for c in calls)]
    for lifted in (*([op] for op in fenced), fenced):
        relaxed = replace(spec, fenced=spec.fenced.difference(lifted))
        if lifted and search(calls, initial, relaxed.step).fits:
            return lifted[0]
    return None


def describe_stale_calls(
    stale: Sequence[JobCall],
    calls: Sequence[JobCall],
    initial: State,
    spec: Specification,
    judgement: Judgement,
) -> None:
    """Note what the stale calls did that the store does not promise to fence."""
    for op, call in {call.kind: call for call in stale if call.kind not in spec.fenced}.items():
        fenced = replace(spec, fenced=spec.fenced | {op})
        if call.source.outcome == "failed":
            what = "ended in an error"
        elif search(calls, initial, fenced.step).fits is False:
            what = "said true" if call.answer else "took effect"
        else:
            continue
        takes = [each for each in calls if each.kind == "take" and each.end < call.start]
        same = takes[-1].source.args["worker"] == call.source.args["worker"]
        judgement.note(
            f"A stale {op} {what} after {'the same' if same else 'another'} worker had taken the "
            f"job again. The store does not promise {FENCES[op]}."
        )
