"""The claims contract: its operations, its invariants, and the names in its calls."""

from __future__ import annotations

import re
import secrets
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..contract import SHARED, Contract, Ids, Invariant
from ..history import Operation
from ..profile import Profile
from ..scenario import Request, Scenario
from ..wording import Wording, listed
from .calls import ClaimCalls
from .check import check_claims
from .operations import OPERATIONS, UsualLine
from .requests import AUTHOR, NO_SUCH_MESSAGE, Claims
from .sequences import sequences

if TYPE_CHECKING:
    from ..machine import Caller, Machine


class _Wording(Wording):
    operations = OPERATIONS

    def result(self, op: str, result: Any) -> str:
        if op == "inbox":
            return listed([f"{each['message']} {each['kind']} by {each['by']}" for each in result])
        if not isinstance(result, dict) or op not in ("claim", "release"):
            return "ok" if result is None else self.value(result)
        phrases = {"holder": " to {}", "previous_holder": " from {}", "reason": " ({})"}
        if result["outcome"] != "lost":
            del phrases["holder"]
        details = (phrase.format(result[k]) for k, phrase in phrases.items() if result.get(k))
        return str(result["outcome"]) + "".join(details)


class ClaimsContract(Contract):
    name = "claims"
    operations = OPERATIONS
    invariants = {
        "one-winner": Invariant("One claimer wins, and the losers name that one", is_root=True),
        "repeat-claim": Invariant(
            "The holder claiming again is told so, and nothing changes",
            untested="no claim answered held",
        ),
        "expiry": Invariant("A claim can be taken over after its ttl, not before", ("advance",)),
        "release-rights": Invariant("Only the holder or the author releases", ("release",)),
        "eligibility": Invariant("Ineligible claims are refused, even during a leave", ("join",)),
        "receipts": Invariant("Each win sends its receipts and nothing else does", ("inbox",)),
        "renewal": Invariant("Only the holder renews, and then has a whole ttl again", ("renew",)),
        "fencing-token": Invariant(
            "Each win of a message has a larger token",
            opt_in=True,
            untested="no message was won twice",
        ),
        "exact-clock": Invariant("Expiry is right to the millisecond", ("advance",), opt_in=True),
        **SHARED,
    }
    least_test = "a second claim on a message"
    wording = _Wording()
    caller_argument = "handle"
    usual_line = UsualLine

    check = staticmethod(check_claims)
    calls = staticmethod(ClaimCalls)
    sequences = staticmethod(sequences)

    def key(self, op: str, args: Mapping[str, Any], result: Any = None) -> str | None:
        if op in ("post", "dm"):
            return str(result)
        return str(args["message"]) if "message" in args else None

    def machine(self, profile: Profile, caller: Caller) -> Machine:
        from .machine import ClaimsMachine

        return ClaimsMachine(profile, caller)

    def with_ids(self, request: Request, ids: Ids) -> dict[str, Any] | None:
        args = dict(request.args)
        for name in args.keys() & {"handle", "room", "author", "to"}:
            args[name] = ids.fresh(args[name])
        if (message := args.get("message")) is not None:
            if message not in ids.given and "post" in ids.profile.ops:
                return None
            args["message"] = ids.given[message] if message in ids.given else ids.fresh(message)
        return args

    def with_names(self, request: Request, result: Any, ids: Ids) -> Any:
        if request.gives is not None:
            ids.given[request.gives] = result
            ids.given.setdefault(NO_SUCH_MESSAGE, _unused_like(result))
            return request.gives
        if request.op == "claim" and isinstance(result, dict):
            handles = (key for key in ("holder", "previous_holder") if result.get(key))
            return result | {key: ids.plain(result[key]) for key in handles}
        if request.op == "renew" and type(result) is not bool:
            return None
        if request.op == "inbox":
            names = {str(given): name for name, given in ids.given.items()}
            for receipt in result:
                message = str(receipt["message"])
                receipt["message"] = names.get(message) or ids.plain(message)
                receipt["by"] = ids.plain(receipt["by"])
        return result

    def is_sound(self, scenario: Scenario, profile: Profile) -> bool:
        """Only members post and leave, and a message is posted before it is used."""
        posted: set[str] = set()
        members: set[tuple[str, str]] = set()
        can = Claims(profile)
        for each in scenario.requests():
            op, args = each.op, each.args
            if op in ("join", "leave"):
                member = (args["room"], args["handle"])
                if op == "leave" and member not in members:
                    return False
                members = members | {member} if op == "join" else members - {member}
            elif each.gives is not None:
                if op == "post" and can.rooms and (args["room"], args["author"]) not in members:
                    return False
                posted |= {each.gives, NO_SUCH_MESSAGE}
            elif "message" in args and can.posts and args["message"] not in posted:
                return False
        return True

    def fitted(self, scenario: Scenario, profile: Profile, ttl: float | None) -> Scenario:
        """The other target may have another ttl, or want its messages posted."""
        scale = profile.lifetime / (ttl or profile.lifetime)

        def scaled(each: Request) -> Request:
            if each.op != "advance" or scale == 1:
                return each
            return replace(each, args={"seconds": round(each.args["seconds"] * scale, 3)})

        made, can = list(scenario.requests()), Claims(profile)
        posted = {NO_SUCH_MESSAGE, *(each.gives for each in made)}
        used = dict.fromkeys(each.args["message"] for each in made if "message" in each.args)
        opening: list[Request] = []
        if all(each.op != "join" for each in made):
            opening += can.join([AUTHOR, *filter(None, map(self.caller, made))])
        opening += [post for name in used if name not in posted for post in can.post(name)]
        return replace(scenario, before=[*opening, *scenario.before]).with_each(scaled)

    def outcome(self, operation: Operation) -> str:
        result = operation.ok
        if type(result) is dict and result.get("previous_holder") is not None:
            return "taken_over"
        return operation.outcome

    def surely_wrote(self, operation: Operation) -> bool:
        if operation.op == "renew":
            return operation.ok is True
        return self.writes(operation) and operation.outcome in ("ok", "true", "claimed", "released")

    def may_follow_own_attempt(self, operation: Operation) -> bool:
        """A retry may find its own claim `held`, but must not lose to it or answer false."""
        return operation.outcome not in ("false", "lost")


def _unused_like(posted: int | str) -> int | str:
    """An id of the store's own kind, so that it is refused as unknown and not as malformed."""
    number = 2_000_000_000 + secrets.randbelow(100_000_000)
    if isinstance(posted, int):
        return number
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", posted, re.IGNORECASE):
        return str(uuid.uuid4())
    if re.fullmatch(r"\D*\d{1,10}", posted):
        return posted.rstrip("0123456789") + str(number)
    return posted[:-9] + str(number)[1:]


CLAIMS = ClaimsContract()
