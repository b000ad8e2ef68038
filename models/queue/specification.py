"""The specification of a queue, for one job.

Jobs are independent but for two things. A take that ran alone and came back short says of every
job that it was not ready, so each job gets it as a call of its own. And `fifo` compares jobs, which
`order.py` does.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from ..history import NEVER, Operation
from ..linearizability import Broken, Call
from .operations import FENCES
from .timeline import Timeline

#: `unseen` is a job that is older than a partial recording. `doubled` is one that was put again
#: while unfinished, after which nothing says how many copies the store has.
Phase = Literal["absent", "ready", "running", "failed", "done", "unseen", "doubled"]
_UNFINISHED = ("ready", "running", "failed")


class State(msgspec.Struct, frozen=True, gc=False):
    phase: Phase = "absent"
    #: The latest attempt: its worker, and its receipt.
    attempt: tuple[str, Hashable] | None = None
    #: The earliest and the latest that the attempt began, was last extended, or failed.
    earliest: int = 0
    latest: int = 0


class JobCall(Call, gc=False, eq=False):
    #: `take` stands for take_many too, and `miss` is a take that should have found any ready job.
    kind: str
    source: Operation
    #: Its worker, and its receipt as `receipt_key` gives it.
    attempt: tuple[str, Hashable] | None = None
    #: False for a rejection as well. None if the store does not say, or the outcome is unknown.
    answer: bool | None = None
    uncertain: bool = False


ABSENT, READY, UNSEEN, DOUBLED = State(), State("ready"), State("unseen"), State("doubled")

_NEVER_PUT = Broken(
    "only-what-was-put", "{who} was handed {job}, which had not been put on {queue}."
)
_RETURNED = Broken("done-stays-done", "{who} was handed {job} again after it was acknowledged.")
_TWO_WORKERS = Broken("one-worker", "{who} was handed {job} while {holder}'s attempt was live.")
_LOST = Broken("no-lost-job", "{job} was ready, and nothing else in flight, yet {who} missed it.")
_NOT_BACK = Broken("redelivery", "{holder}'s attempt at {job} had {ended}, yet {who} missed it.")
_PUT_TWICE = Broken("put-once", "put_once said true of {job}, which was unfinished in {queue}.")
_NOT_PUT = Broken("put-once", "put_once said false of {job}, which was not waiting or running.")
_REFUSED = {
    op: Broken(invariant, f"{{who}}'s {op} of {{job}} said false, though its attempt was live.")
    for op, invariant in (
        ("ack", "done-stays-done"),
        ("fail", "redelivery"),
        ("extend", "one-worker"),
    )
}
_REJECTED = Broken("no-leaked-error", "{who}'s {op} of {job} was valid, yet it was rejected.")


def receipt_key(receipt: Any) -> Hashable:
    """Equal for receipts that are equal as JSON values."""
    if isinstance(receipt, dict):
        return frozenset((name, receipt_key(each)) for name, each in receipt.items())
    return tuple(map(receipt_key, receipt)) if isinstance(receipt, list) else receipt


def is_of(call: JobCall, attempt: tuple[str, Hashable] | None) -> bool:
    """Whether an ack, a fail or an extend is this attempt's. One recorded without its receipt is
    taken to be of its worker's latest attempt."""
    if attempt is None or call.attempt is None:
        return False
    return call.attempt == attempt or call.attempt == (attempt[0], None)


@dataclass
class Specification:
    timeline: Timeline
    #: How long the store may hold a job back before it redelivers it.
    back_off: int = 0
    #: The operations whose stale calls must change nothing.
    fenced: frozenset[str] = frozenset()
    waived: frozenset[str] = frozenset()
    #: For a store with a sweeper: the starts of the queue's `reap` calls that ran alone, in order.
    sweeps: Sequence[int] | None = None

    def step(self, state: State, call: JobCall) -> State | list[State] | Broken:
        if state.phase == "doubled":
            return state
        if call.kind == "take":
            return self._take(state, call)
        if call.kind == "miss":
            return self._miss(state, call)
        after = self._settle(state, call) if call.kind in FENCES else self._put(state, call)
        if call.uncertain and isinstance(after, State) and after is not state:
            return [after, state]
        return after

    def due(self, state: State) -> int:
        """The moment after which a take must find the job, as long as no call changes it."""
        after, back_off = self.timeline.surely_after, self.back_off
        if state.phase == "ready":
            return -NEVER
        if state.phase == "failed":
            return after(state.latest, back_off)
        if state.phase != "running" or not self.timeline.expires:
            return NEVER
        if self.sweeps is None:
            return after(state.latest, self.timeline.ttl + back_off)
        sweep = bisect_right(self.sweeps, after(state.latest, self.timeline.ttl))
        return after(self.sweeps[sweep], back_off) if sweep < len(self.sweeps) else NEVER

    def _put(self, state: State, call: JobCall) -> State | Broken:
        unfinished = state.phase in _UNFINISHED
        if call.kind == "put":
            return DOUBLED if unfinished else READY
        if call.answer is False:
            return state if unfinished or state.phase == "unseen" else self._or(_NOT_PUT, state)
        if not unfinished:
            return READY
        return state if call.uncertain else self._or(_PUT_TWICE, DOUBLED)

    def _take(self, state: State, call: JobCall) -> State | Broken:
        taken = State("running", call.attempt, call.start, call.end)
        if state.phase == "absent":
            return self._or(_NEVER_PUT, taken)
        if state.phase == "done":
            return self._or(_RETURNED, taken)
        return self._or(_TWO_WORKERS, taken) if self._is_surely_live(state, call) else taken

    def _miss(self, state: State, call: JobCall) -> State | Broken:
        if call.start <= self.due(state):
            return state
        return self._or(_LOST if state.phase == "ready" else _NOT_BACK, state)

    def _settle(self, state: State, call: JobCall) -> State | list[State] | Broken:
        """An ack, a fail or an extend."""
        own = is_of(call, state.attempt) or state.phase == "unseen"
        live = own and self._is_surely_live(state, call)
        if call.answer is False:
            if live:
                return self._or(_REJECTED if call.source.error else _REFUSED[call.kind], state)
            return state
        fenced = not own and call.kind in self.fenced
        if state.phase == "done":
            # The job stays done whatever the answer, unless a stale fail goes by the id alone.
            revives = call.kind == "fail" and not own and not fenced
            return [state, self._landed(state, call)] if revives else state
        if fenced and call.answer:
            reason = "{who}'s stale {op} of {job} said true, though the job had been taken over."
            return Broken(FENCES[call.kind], reason)
        if fenced or state.phase == "absent":
            return state
        landed = self._landed(state, call)
        if call.kind == "extend" and state.phase != "running":
            return [state, landed] if state.attempt else state
        # For a call that began after a takeover, neither its effect nor its answer is promised.
        stale = not own and call.start > state.latest
        return landed if live or (call.answer and not stale) else [landed, state]

    def _landed(self, state: State, call: JobCall) -> State:
        attempt = state.attempt or call.attempt
        if call.kind == "ack":
            return State("done", attempt)
        return State("failed" if call.kind == "fail" else "running", attempt, call.start, call.end)

    def _is_surely_live(self, state: State, call: JobCall) -> bool:
        return state.phase == "running" and not self.timeline.may_have_expired(
            state.earliest, call.end
        )

    def _or(self, broken: Broken, if_waived: State) -> State | Broken:
        return if_waived if broken.invariant in self.waived else broken
