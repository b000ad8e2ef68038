"""Naming the invariant that a message's calls broke, and picking the calls that prove it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from ..history import Operation
from ..linearizability import Block, OrderSearch, search
from .specification import ClaimCall, Specification, State

#: The call at which the search gets stuck is often only a symptom. If the calls fit once one of
#: these invariants is waived, that one is the cause. `eligibility` is tried before `receipts`,
#: because a win by a caller who had just left shows as a wrong inbox too.
_CAUSES = {
    "eligibility": "A claim on {message} took effect when its caller was not eligible.",
    "release-rights": "A release of {message} removed a claim that its caller had no right to.",
    "fencing-token": "The tokens of {message} do not grow from win to win.",
    "renewal": "The claim on {message} did not last as the answers to renew said: {told}, {age}.",
    "repeat-claim": "{holder} claimed {message} again as its holder, and that changed the claim.",
    "receipts": "The receipts for {message} do not match its claims.",
}


def explain(
    message: str, spec: Specification, initial: State, calls: Sequence[ClaimCall]
) -> Iterator[tuple[str, str, Block[ClaimCall, State]]]:
    """Each invariant broken, with the reason and the point at which no order could go on."""
    stuck = _fewest_calls(spec, initial, calls)
    if not stuck.blocks:
        return
    symptom = stuck.furthest
    for cause, general in _CAUSES.items():
        if cause == "renewal" and symptom.broken.invariant == "exact-clock":
            continue
        rules = replace(spec.rules, waived=spec.rules.waived | {cause})
        tried = [_may_renew(call, cause) for call in calls]
        if search(tried, initial, replace(spec, rules=rules).step).fits:
            block = stuck.blocks.get(cause)
            template = block.broken.reason if block else general
            yield cause, _sentence(template, message, spec, block or symptom), block or symptom
            two_winners = symptom.broken.invariant == "one-winner" and not symptom.call.eager
            # A takeover that races with a renewal looks like a second win, and is the same fault.
            if not two_winners or cause in ("renewal", "fencing-token"):
                return
            break
    broken = symptom.broken
    yield broken.invariant, _sentence(broken.reason, message, spec, symptom), symptom


def _may_renew(call: ClaimCall, waived: str) -> ClaimCall:
    """Under a waiver, `held` or any renewal may change the claim, so the search must branch."""
    repeats = waived == "repeat-claim" and call.outcome == "held"
    renews = waived == "renewal" and call.source.op == "renew"
    return structs.replace(call, eager=False) if repeats or renews else call


def _fewest_calls(
    spec: Specification, initial: State, calls: Sequence[ClaimCall]
) -> OrderSearch[ClaimCall, State]:
    """Fail on the writes alone if they suffice, so that two winners are not blamed on a loser."""
    writes = [call for call in calls if not call.eager]
    no_inboxes = [call for call in calls if call.source.op != "inbox"]
    for some in (writes, no_inboxes):
        if len(some) < len(calls):
            found = search(some, initial, spec.step, explain=True)
            if found.fits is False:
                return found
    return search(calls, initial, spec.step, explain=True)


def evidence(block: Block[ClaimCall, State], calls: Sequence[ClaimCall]) -> list[Operation]:
    """The call that did not fit, the writes that led there, and what it raced with."""
    call = block.call
    before = block.last_placed(3)
    racing = [other for other in calls if other is not call and other.overlaps(call)]
    if block.broken.invariant != "eligibility":
        racing = [other for other in racing if not other.eager]
    since = min((placed.start for placed in before), default=call.start)
    asks_again = (each for each in calls if each.outcome == "held" or each.source.op == "renew")
    repeats = [each for each in asks_again if since < each.start < call.start]
    return [each.source for each in (call, *before, *racing[:3], *repeats[-1:])]


def _sentence(
    template: str, message: str, spec: Specification, block: Block[ClaimCall, State]
) -> str:
    call, state = block.call, block.state
    ttl = f"{spec.rules.ttl / 1000:g} s"
    age = "while nobody held it"
    if state.hold is not None:
        clock, moment = state.hold.earliest
        elapsed = 0 if spec.rules.exact else max(call.start - moment, 0) / 1e9
        seconds = round((state.skew + call.clock - clock) / 1000 + elapsed, 3)
        age = f"{seconds:.10g} s into a claim that lives {ttl}"
    return template.format(
        who=call.handle,
        message=message,
        holder=state.hold.holder if state.hold else "nobody",
        told=f"{call.handle}'s {call.source.op} of {message} {_answer(call)}",
        age=age,
        ttl=ttl,
        got=_receipts(call.receipts),
        owed=_receipts((receipt.kind, receipt.by) for receipt in spec.owed(state, call)),
    )


def _answer(call: ClaimCall) -> str:
    result = call.source.ok if isinstance(call.source.ok, dict) else {}
    details = [
        f"{key} {result[key]}"
        for key in ("holder", "previous_holder", "reason")
        if result.get(key) is not None
    ]
    return f"answered {call.outcome}" + (f" ({', '.join(details)})" if details else "")


def _receipts(receipts: Iterable[tuple[str, str]]) -> str:
    entries = [f"{kind} by {by}" for kind, by in receipts]
    return f"[{'…, ' * (len(entries) > 6)}{', '.join(entries[-6:])}]" if entries else "nothing"
