"""A scenario: the calls that each actor makes, with names that stand for fresh ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from .contracts import Profile
from .jsontext import dumps
from .transcript.spec import WRITES as TRANSCRIPT_WRITES

WRITES = frozenset({"claim", "release", "join", "leave", "post", "dm", "create_chat"}).union(
    TRANSCRIPT_WRITES
)
#: A message id that is never posted, for the `unknown` refusal.
NO_SUCH_MESSAGE = "no-such-message"
#: Ordinary by the contract, yet easy to confuse through LIKE, case folding, quoting or truncation.
NAMES = ["n_1", "nx1", "N_1", "n_10", "n%", 'o\'n "x"\\', "n" * 47 + "1", "n" * 47 + "2"]
_LARGE_BYTES = 50_000


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    op: str
    args: dict[str, Any]
    #: For `post` and `dm`: the name by which later requests refer to the new message.
    gives: str | None = None
    #: In a scenario with no actors: the process that makes it, where there is more than one.
    by: str | None = None


def request(op: str, **args: Any) -> Request:
    return Request(op, args)


class Scenario(msgspec.Struct, frozen=True, omit_defaults=True):
    contract: str
    name: str
    #: Made in sequence, to reach the starting state.
    before: list[Request] = []
    #: Made at once, a list to an actor.
    actors: list[list[Request]] = []
    #: Made in sequence when all are done, to see what is there.
    after: list[Request] = []
    #: How many of the first actors differ only in their names. Of three, those start in order.
    alike: int = 0

    def requests(self) -> Iterator[Request]:
        for part in (self.before, *self.actors, self.after):
            yield from part

    @property
    def is_large(self) -> bool:
        """Whether it sends so much that each playing takes a good part of a second."""
        return len(dumps(self)) > _LARGE_BYTES

    def is_sound(self, profile: Profile) -> bool:
        """Whether it still asks only what the contract covers; shrinking must keep to that."""
        known: set[str] = set()
        members: set[tuple[str, str]] = set()
        rooms = profile.ops >= {"join", "post"}
        for index, each in enumerate(self.requests()):
            op, args = each.op, each.args
            if op == "create_chat":
                # A chat made by one actor is not yet there for the others.
                if index < len(self.before) or all(a[0].op == op for a in self.actors if a):
                    known.add(args["chat"])
            elif "chat" in args:
                if args["chat"] not in known:
                    return False
            elif op in ("join", "leave"):
                member = (args["room"], args["handle"])
                if op == "leave" and member not in members:
                    return False
                members = members | {member} if op == "join" else members - {member}
            elif each.gives is not None:
                if op == "post" and rooms and (args["room"], args["author"]) not in members:
                    return False
                known |= {each.gives, NO_SUCH_MESSAGE}
            elif "message" in args and "post" in profile.ops and args["message"] not in known:
                return False
        return True


def actor_name(index: int) -> str:
    return chr(ord("a") + index) if index < 16 else f"a{index + 1}"
