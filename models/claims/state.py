"""What the specification of claims works on: a call, a message's state, and the store's rules."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from ..history import Operation
from ..linearizability import Call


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


class Hold(msgspec.Struct, frozen=True, gc=False):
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


class Receipt(msgspec.Struct, frozen=True, gc=False):
    to: str | None
    kind: str
    by: str
    certain: bool = True


class State(msgspec.Struct, frozen=True, gc=False):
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
