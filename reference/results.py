"""The results that the store and the client return. Times are epoch milliseconds."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal

#: Any JSON object with a non-empty string `id` and `role`.
Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Claimed:
    """The caller won, and is the one to answer `author`.

    `token` is larger with each win of the message. It is no positional argument and is not
    compared, so that code which knows only the other fields keeps working.
    """

    claimed_at: int
    expires_at: int
    author: str
    previous_holder: str | None = None
    outcome: Literal["claimed"] = "claimed"
    token: int | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class Held:
    """The caller had the claim already. It was not extended, and `token` is that of the win."""

    claimed_at: int
    expires_at: int
    outcome: Literal["held"] = "held"
    token: int | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class Lost:
    """Somebody else has the claim. `now` is the store's clock, which may not be the caller's."""

    holder: str
    claimed_at: int
    expires_at: int
    now: int
    outcome: Literal["lost"] = "lost"


@dataclass(frozen=True, slots=True)
class Refused:
    """The caller may not claim, or may not release, this message."""

    reason: Literal["unknown", "dm", "own", "not_member", "not_claimed", "not_allowed"]
    outcome: Literal["refused"] = "refused"


@dataclass(frozen=True, slots=True)
class Released:
    """The message is free to claim again."""

    outcome: Literal["released"] = "released"


ClaimOutcome = Claimed | Held | Lost | Refused


@dataclass(frozen=True, slots=True)
class Receipt:
    """Says that `by` won a message which the recipient wrote, or held before."""

    kind: Literal["claimed", "taken_over"]
    message: int
    by: str


@dataclass(frozen=True, slots=True)
class Delivery:
    """A job, and the receipt with which to ack, fail or extend this attempt at it."""

    job: str
    receipt: str


@dataclass(frozen=True, slots=True)
class Entry:
    """One message of a transcript."""

    message: Message
    position: int
    role: str


def as_json(result: Any) -> dict[str, Any]:
    """One of these results, without the fields that are None."""
    values = ((each.name, getattr(result, each.name)) for each in fields(result))
    return {name: value for name, value in values if value is not None}
