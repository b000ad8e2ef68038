"""What may have happened to claims before a `partial` recording began."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..history import NEVER, Operation
from .specification import ClaimCall, Hold, State

_UNNAMED = "an earlier holder"


def first_states(calls: Sequence[ClaimCall], began: int, ttl: int) -> Iterator[State]:
    """Free, or held since some time before `began` by any handle that the calls name."""
    holders = []
    for call in calls:
        if type(result := call.source.ok) is dict:
            holders += [result.get("holder"), result.get("previous_holder")]
        if call.outcome not in ("lost", "false", "refused") or call.receipts:
            holders.append(call.handle)
    yield State()
    for holder in dict.fromkeys([*filter(None, holders), _UNNAMED]):
        # The claim may have any age from 0 to the ttl.
        yield State(hold=Hold(holder, earliest=(-ttl, began), latest=(0, began)))


def earlier_joins(
    claims: Iterable[Operation],
    posts: Mapping[str, Operation],
    changes: Iterable[Operation],
    began: int,
) -> list[Operation]:
    """A join for each handle that was treated as a member before any recorded join or leave."""
    first_change: dict[tuple[str, str], int] = defaultdict(lambda: NEVER)
    for change in changes:
        key = (str(change.args["room"]), change.args["handle"])
        first_change[key] = min(first_change[key], change.latest)
    members = {}
    for claim in claims:
        post = posts.get(str(claim.args["message"]))
        if post is not None and post.op == "post" and claim.error is None:
            key = (str(post.args["room"]), claim.args["handle"])
            if claim.start <= first_change[key] and not claim.outcome.startswith(("ref", "false")):
                members[key] = {"room": key[0], "handle": key[1]}
    return [
        Operation("(earlier)", "join", args, began - 1, began - 1, None)
        for args in members.values()
    ]
