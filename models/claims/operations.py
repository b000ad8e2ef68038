"""The operations of the claims contract, with the shapes of their arguments and results."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta, Struct

from ..signature import ADVANCE, ANYTHING, ID, TEXT, Number, Shape, Signature, by_name


class _Outcome(Struct, tag_field="outcome", tag=lambda name: name.strip("_").lower()):
    holder: str | None = None
    previous_holder: str | None = None
    claimed_at: Number | None = None
    expires_at: Number | None = None


class _Claimed(_Outcome): ...


class _Held(_Outcome): ...


class _Lost(_Outcome): ...


class _Released(_Outcome): ...


class _Refused(_Outcome):
    reason: Literal["unknown", "dm", "own", "not_member"] | None = None


class _ReleaseRefused(_Outcome, tag="refused"):
    reason: Literal["unknown", "not_claimed", "not_allowed"] | None = None


class _Receipt(Struct):
    kind: Literal["claimed", "taken_over"]
    message: str | int
    by: str


_CLAIM = Shape(
    bool | _Claimed | _Held | _Lost | _Refused,
    'a bool, or an object whose "outcome" is claimed, held, lost or refused, with handles as '
    'strings, times as epoch milliseconds, and as "reason" unknown, dm, own or not_member',
)
_RELEASE = Shape(
    bool | _Released | _ReleaseRefused,
    'a bool, or an object whose "outcome" is released or refused, with as "reason" unknown, '
    "not_claimed or not_allowed",
)
_RECEIPTS = Shape(list[_Receipt], 'a list of {"kind": "claimed" or "taken_over", "message", "by"}')
#: A store may have a `renew` that means something else, so a result that is no bool is only noted.
_RENEWED = Shape(object, "a bool")

OPERATIONS = by_name(
    Signature("claim", {"message": ID, "handle": TEXT}, _CLAIM, required=True),
    Signature("post", {"room": ID, "author": TEXT, "text": ANYTHING}, ID, omissible=("text",)),
    Signature("release", {"message": ID, "handle": TEXT}, _RELEASE),
    Signature("renew", {"message": ID, "handle": TEXT}, _RENEWED, has_common_name=True),
    ADVANCE,
    Signature("join", {"room": ID, "handle": TEXT}, prepares=True),
    Signature("leave", {"room": ID, "handle": TEXT}, repeatable=False),
    Signature("dm", {"author": TEXT, "to": TEXT, "text": ANYTHING}, ID, omissible=("text",)),
    Signature("inbox", {"handle": TEXT}, _RECEIPTS, writes=False),
)


class _UsualArguments(TypedDict):
    message: str | int
    handle: str


class _UsualOutcome(TypedDict, total=False):
    outcome: Required[Literal["claimed", "held", "lost"]]
    holder: str
    previous_holder: str
    claimed_at: int
    expires_at: int
    token: Any


class UsualLine(Struct, gc=False, forbid_unknown_fields=True):
    """An answered claim. A line that does not fit this type is decoded by the slower reader."""

    actor: str
    op: Literal["claim"]
    args: _UsualArguments
    start: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    end: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    ok: bool | _UsualOutcome
