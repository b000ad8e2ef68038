"""The specification of one message: what each call does, and which invariant a wrong result breaks.

A reason is a template that explain.py fills in. Each waiver is an `if` that allows more.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..history import NEVER, Operation
from ..linearizability import Broken, Call

_NS_PER_MS = 1_000_000
#: Stores round their times to milliseconds, so an inexact clock is never judged closer than this.
_ROUNDING_MS = 2
#: How far the times that an inexact store reports for one claim may differ among themselves.
_REPORTED_MS = 1000
#: With `expiry` waived a claim may end early, but a second win within this time is no expiry.
_SHORTEST_LIFE_NS = 1000 * _NS_PER_MS

_NOBODY_HELD = Broken("one-winner", "{told}, but nobody held it.")


class ClaimCall(Call, gc=False, eq=False):
    source: Operation
    handle: str = ""
    #: None if unknown. A bool store's answers are "true" and "false". A `renew` whose result is
    #: no bool has "unclear".
    outcome: str | None = None
    #: Milliseconds by which `advance` had moved the clock before this call.
    clock: int = 0
    #: Whether the caller is in the room; None while a join or leave of theirs is in flight.
    member: bool | None = True
    #: For `inbox`: the (kind, by) of this message's receipts.
    receipts: tuple[tuple[str, str], ...] = ()


class Hold(Struct, frozen=True, gc=False):
    holder: str
    #: The earliest and the latest that the claim's life can have begun, as (clock, real time).
    earliest: tuple[int, int]
    latest: tuple[int, int]
    claimed_at: float | None = None
    expires_at: float | None = None
    #: With `one-winner` waived: the others who were told that they had won this claim. Until it
    #: has expired, the store may treat any of them as the holder, or nobody.
    rivals: frozenset[str] = frozenset()
    token: int | None = None


class Receipt(Struct, frozen=True, gc=False):
    to: str | None
    kind: str
    by: str
    certain: bool = True


class State(Struct, frozen=True, gc=False):
    exists: bool = True
    hold: Hold | None = None
    #: Milliseconds from the `advance` calls that overlap this message's calls.
    skew: int = 0
    members: frozenset[str] = frozenset()
    receipts: tuple[Receipt, ...] = ()
    #: The fencing token of the last win that is known to have had one. It outlasts a release.
    token: int | None = None


@dataclass(frozen=True)
class Rules:
    """What holds for every message of a history."""

    #: In milliseconds.
    ttl: int
    #: Whether the room rules apply.
    rooms: bool
    exact: bool = True
    #: Whether the store said how long its claims live. If not, they need never expire.
    expires: bool = True
    #: Whether real time is sure to age a claim. A store with `advance` may have a frozen clock.
    uses_real_time: bool = False
    #: Whether every post and join that happened is in the history.
    complete: bool = True
    #: Whether the store answers with bools, which cannot tell a renewal from a repeat.
    answers_bools: bool = False
    #: Whether the store promises `fencing-token`. If not, a `token` in an outcome means nothing.
    has_tokens: bool = False
    waived: frozenset[str] = frozenset()


@dataclass
class Specification:
    rules: Rules
    author: str | None = None
    direct: bool = False
    #: Receipts are kept in the state only if somebody reads them.
    keeps_receipts: bool = False
    #: The message is older than the recording, so inboxes may hold receipts for unrecorded wins.
    predates_recording: bool = False

    def step(self, state: State, call: ClaimCall) -> State | list[State] | Broken:
        match call.source.op:
            case "claim":
                return self._claim(state, call)
            case "release":
                return self._release(state, call)
            case "renew":
                return self._renew(state, call)
            case "inbox":
                return self._inbox(state, call)
            case "join":
                return replace(state, members=state.members | {call.handle})
            case "leave":
                return replace(state, members=state.members - {call.handle})
            case "advance":
                return replace(state, skew=state.skew + call.clock)
            case _:
                return replace(state, exists=True)

    def _claim(self, state: State, call: ClaimCall) -> State | Broken:
        outcome, hold = call.outcome, state.hold
        anybody = state.exists and not (self.direct or self.rules.rooms)
        refusal = None if anybody else self._refusal(state, call)
        if outcome == "refused":
            return self._refused(state, call, refusal)
        if refusal is not None and outcome == "false":
            return state
        own = hold is not None and (hold.holder == call.handle or call.handle in hold.rivals)
        # A holder who has left keeps the claim, so may be told so, or be refused.
        kept = own and outcome in ("held", "true") and self.may_be_live(state, call)
        if refusal is not None and "eligibility" not in self.rules.waived:
            if not kept:
                return Broken("eligibility", f"{{told}}, but had to be refused ({refusal}).")
            if outcome == "true":
                return state
        wins, lenient = outcome in ("claimed", "true", None), "one-winner" in self.rules.waived
        if hold is None:
            return self._win(state, call) if wins else state if lenient else _NOBODY_HELD
        if hold.rivals and self.may_be_live(state, call):
            return self._win_as_well(state, call, hold) if wins else state
        if own:
            return self._repeat(state, call, hold)
        if outcome in ("lost", "false"):
            return self._lost(state, call, hold)
        if outcome == "held":
            return state if lenient else Broken("one-winner", "{told}, but {holder} held it.")
        if self.may_be_expired(state, call):
            return self._win(state, call)
        # A second win of a live claim is an early expiry if time had passed, and otherwise a race.
        aged = state.skew + call.clock > hold.latest[0]
        early = aged or (
            call.start > hold.latest[1] and _field(call, "previous_holder") == hold.holder
        )
        if early and "expiry" not in self.rules.waived and (aged or not lenient):
            return self._mistimed(state, call, "{who} took {message} from {holder}, {age}.")
        if lenient:
            return self._win_as_well(state, call, hold)
        return Broken("one-winner", "{holder} and {who} were both told they had claimed {message}.")

    def _refusal(self, state: State, call: ClaimCall) -> str | None:
        if not state.exists:
            return "unknown"
        if self.direct:
            return "dm"
        if call.handle == self.author:
            return "own"
        member = call.handle in state.members if call.member is None else call.member
        return None if member else "not_member"

    def _refused(self, state: State, call: ClaimCall, refusal: str | None) -> State | Broken:
        reason, rules = _field(call, "reason"), self.rules
        if "eligibility" in rules.waived or (refusal is not None and reason in (None, refusal)):
            return state
        if refusal is not None:
            return Broken(
                "eligibility", f"{{told}}, but the first reason that applies is {refusal}."
            )
        # Without the post, or without any join, a partial history cannot show who was eligible.
        if not rules.complete and (self.author is None) == rules.rooms and reason != "unknown":
            return state
        if call.handle == self.author and reason in (None, "own"):
            return state
        return Broken("eligibility", "{told}, but was eligible.")

    def _win(self, state: State, call: ClaimCall) -> State | Broken:
        hold, rules = state.hold, self.rules
        previous = sorted({hold.holder, *hold.rivals} - {call.handle}) if hold else []
        named = _field(call, "previous_holder")
        if named not in (None, *previous) and "expiry" not in rules.waived:
            if not previous:
                return Broken("expiry", "{told}, but that was no takeover.")
            return Broken("expiry", "{told}, but the previous holder was {holder}.")
        since, until = _field(call, "claimed_at"), _field(call, "expires_at")
        timed = rules.expires and since is not None and until is not None
        if timed and (off := abs(until - since - rules.ttl)) > self._tolerance():
            invariant = "expiry" if off > _REPORTED_MS else "exact-clock"
            if invariant not in rules.waived:
                return Broken(invariant, "{told}, with times that are not {ttl} apart.")
        token = None
        if rules.has_tokens and call.outcome is not None and "fencing-token" not in rules.waived:
            if (token := _token(call)) is None:
                return Broken("fencing-token", "{told}, without an integer as its token.")
            if state.token is not None and token <= state.token:
                reason = f"{{told}} with token {token}, but an earlier win had {state.token}."
                return Broken("fencing-token", reason)
        now = state.skew + call.clock
        receipts = state.receipts
        if self.keeps_receipts:
            receipts += (Receipt(self.author, "claimed", call.handle),)
            certain = hold is not None and not hold.rivals
            receipts += tuple(Receipt(to, "taken_over", call.handle, certain) for to in previous)
        won = Hold(call.handle, (now, call.start), (now, call.end), since, until, token=token)
        last_token = state.token if token is None else token
        return State(state.exists, won, state.skew, state.members, receipts, last_token)

    def _win_as_well(self, state: State, call: ClaimCall, hold: Hold) -> State:
        """A second winner of a live claim, which only a waiver of `one-winner` allows."""
        holders, receipts = hold.rivals | {hold.holder}, state.receipts
        rivals = holders - {call.handle}
        if self.keeps_receipts:
            receipts += (Receipt(self.author, "claimed", call.handle, call.handle not in holders),)
            receipts += tuple(
                Receipt(to, "taken_over", call.handle, False) for to in sorted(rivals)
            )
        latest = (state.skew + call.clock, max(call.end, hold.latest[1]))
        shared = Hold(call.handle, hold.earliest, latest, rivals=rivals)
        return replace(state, hold=shared, receipts=receipts)

    def _lost(self, state: State, call: ClaimCall, hold: Hold) -> State | Broken:
        if not self.may_be_live(state, call):
            return self._mistimed(
                state, call, "{who} could not take {message} from {holder}, {age}."
            )
        if type(result := call.source.ok) is not dict or "one-winner" in self.rules.waived:
            return state
        if result.get("holder") not in (None, hold.holder):
            return Broken("one-winner", "{told}, but the holder was {holder}.")
        same = (
            result.get("expires_at") == hold.expires_at
            and result.get("claimed_at") == hold.claimed_at
        )
        if not same and not self._same_times(state, call, hold):
            return Broken("one-winner", "{told}, with other times than those of {holder}'s claim.")
        return state

    def _repeat(self, state: State, call: ClaimCall, hold: Hold) -> State | Broken:
        outcome = call.outcome
        lenient = "repeat-claim" in self.rules.waived
        if not self.may_be_live(state, call):
            if outcome in ("claimed", "true", None):
                return self._win(state, call)
            return self._mistimed(state, call, "{who} could not retake {message}, {age}.")
        if outcome == "false":
            return state
        if lenient or outcome == "true" or (outcome is None and self.rules.answers_bools):
            # The answer does not say whether the claim was renewed, so either expiry is legal.
            receipts = state.receipts
            if self.keeps_receipts and (lenient or self.may_be_expired(state, call)):
                receipts += (Receipt(self.author, "claimed", call.handle, certain=False),)
            latest = (state.skew + call.clock, max(call.end, hold.latest[1]))
            return replace(state, hold=Hold(hold.holder, hold.earliest, latest), receipts=receipts)
        if outcome == "held":
            if hold.token is not None and _token(call) not in (None, hold.token):
                return Broken("fencing-token", "{told}, with another token than its win had.")
            if self._same_times(state, call, hold):
                return state
            return Broken("repeat-claim", "{who} claimed {message} again, and its times changed.")
        if outcome != "lost" and self.may_be_expired(state, call):
            return self._win(state, call)
        return Broken("repeat-claim", "{told}, but {who} held it already; the answer is held.")

    def _release(self, state: State, call: ClaimCall) -> State | Broken:
        hold, outcome = state.hold, call.outcome
        lenient = "release-rights" in self.rules.waived
        entitled = hold is not None and (
            call.handle == hold.holder or (self.rules.rooms and self.author in (call.handle, None))
        )
        frees = outcome in ("released", "true", None)
        # With several winners, a release by one of them may leave another's claim in place.
        rivals = hold.rivals if hold else ()
        if rivals and (entitled or lenient or call.handle in rivals or not frees):
            return state
        if frees:
            if entitled or lenient:
                return replace(state, hold=None)
            if hold is None:
                return Broken("release-rights", "{told}, but nobody held it.")
            return Broken("release-rights", "{who} released {holder}'s claim on {message}.")
        if lenient or self.direct or (hold is not None and self.may_be_expired(state, call)):
            return state
        if entitled and (self.author is not None or (hold and hold.holder == call.handle)):
            return Broken("release-rights", "{told}, but had the right to release it.")
        right = "unknown" if not state.exists else "not_allowed" if hold else "not_claimed"
        reason = _field(call, "reason")
        # A store without `post` cannot tell an unclaimed message from an unknown one.
        if reason in (None, right) or (reason == "unknown" and not hold and self.author is None):
            return state
        return Broken("release-rights", f"{{told}}, but the reason was {right}.")

    def _renew(self, state: State, call: ClaimCall) -> State | list[State] | Broken:
        hold, outcome, lenient = state.hold, call.outcome, "renewal" in self.rules.waived
        if hold is None:
            if outcome == "true" and not lenient:
                return Broken("renewal", "{told}, but nobody held it.")
            return state
        now = state.skew + call.clock
        own = call.handle == hold.holder or call.handle in hold.rivals
        if lenient or (own and (hold.rivals or outcome == "unclear")):
            # The claim may or may not have been extended, and nothing says by how much.
            latest = max(hold.latest, (now if outcome == "false" else NEVER, call.end))
            unsure = Hold(hold.holder, hold.earliest, latest, rivals=hold.rivals)
            return [state, replace(state, hold=unsure)]
        if not own:
            if outcome == "true":
                return Broken("renewal", "{told}, but {holder} held it.")
            return state
        if outcome != "false":
            # A store may give a renewed claim a new `claimed_at` or token, so those are forgotten.
            return replace(state, hold=Hold(hold.holder, (now, call.start), (now, call.end)))
        if self.may_be_expired(state, call):
            return state
        return Broken("renewal", "{told}, but {who} held it, {age}.")

    def _inbox(self, state: State, call: ClaimCall) -> State | Broken:
        if "receipts" in self.rules.waived:
            return state
        if _matches(self.owed(state, call), call.receipts, self.predates_recording):
            return state
        return Broken("receipts", "For {message}, {who}'s inbox held {got}, where {owed} was due.")

    def owed(self, state: State, call: ClaimCall) -> list[Receipt]:
        # With no post in the history, any handle may be the author.
        return [
            receipt if receipt.to is not None else replace(receipt, certain=False)
            for receipt in state.receipts
            if receipt.to in (call.handle, None)
        ]

    def may_be_live(self, state: State, call: ClaimCall) -> bool:
        assert state.hold is not None
        rules, (clock, moment) = self.rules, state.hold.latest
        age: float = state.skew + call.clock - clock
        if "expiry" in rules.waived:
            return True
        if rules.exact:
            return age < rules.ttl
        if rules.uses_real_time and call.start > moment:
            age += (call.start - moment) / _NS_PER_MS
        return not rules.expires or age < rules.ttl + _ROUNDING_MS

    def may_be_expired(self, state: State, call: ClaimCall) -> bool:
        assert state.hold is not None
        rules, (clock, moment) = self.rules, state.hold.earliest
        age = state.skew + call.clock - clock
        # A call with an unknown outcome counts as of its recorded end. If it could land at any
        # later time, it would excuse every early takeover.
        end = call.source.end if call.source.end is not None else call.start
        if "expiry" in rules.waived and (age > 0 or call.start - moment >= _SHORTEST_LIFE_NS):
            return True
        if rules.exact:
            return age >= rules.ttl
        return age + (end - moment) / _NS_PER_MS >= rules.ttl - _ROUNDING_MS

    def _mistimed(self, state: State, call: ClaimCall, reason: str) -> Broken:
        """Close to the boundary the fault is `exact-clock`, and further from it `expiry`."""
        assert state.hold is not None
        off = abs(state.skew + call.clock - state.hold.earliest[0] - self.rules.ttl)
        close = self.rules.exact and off < min(_REPORTED_MS, self.rules.ttl / 10)
        return Broken("exact-clock" if close else "expiry", reason)

    def _tolerance(self) -> float:
        return 0.5 if self.rules.exact else _REPORTED_MS

    def _same_times(self, state: State, call: ClaimCall, hold: Hold) -> bool:
        result = call.source.ok
        if type(result) is not dict:
            return True
        for key, before in (("claimed_at", hold.claimed_at), ("expires_at", hold.expires_at)):
            now = result.get(key)
            if now != before and now is not None and before is not None:
                # `advance` may work by moving the stored times back.
                moved = state.skew + call.clock - hold.earliest[0]
                if min(abs(now - before), abs(now + moved - before)) > self._tolerance():
                    return False
        return True


def _field(call: ClaimCall, key: str) -> Any:
    result = call.source.ok
    return result.get(key) if type(result) is dict else None


def _token(call: ClaimCall) -> int | None:
    """None unless the outcome has one that is an integer, as JSON counts them."""
    token = _field(call, "token")
    whole = type(token) is int or (type(token) is float and token.is_integer())
    return int(token) if whole else None


def _matches(owed: Sequence[Receipt], got: Sequence[tuple[str, str]], after_any: bool) -> bool:
    """With `after_any`, what is owed need only be the end of what the inbox holds."""
    matched = set(range(len(got) + 1)) if after_any else {0}
    for receipt in owed:
        entry = (receipt.kind, receipt.by)
        taken = {count + 1 for count in matched if count < len(got) and got[count] == entry}
        matched = taken if receipt.certain else matched | taken
    return len(got) in matched
