"""A scenario: the calls that each actor makes, with names that stand for fresh ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from .jsontext import dumps

T = TypeVar("T")

#: Ordinary by the contract, yet easy to confuse through LIKE, case folding, quoting or truncation.
NAMES = ["n_1", "nx1", "N_1", "n_10", "n%", 'o\'n "x"\\', "n" * 47 + "1", "n" * 47 + "2"]
_LARGE_BYTES = 50_000
_MANY = 40


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    op: str
    args: dict[str, Any]
    #: If the store answers with a new id: the name by which later requests refer to it.
    gives: str | None = None
    #: In a scenario with no actors: the process that makes it, where there is more than one.
    by: str | None = None


class FromLastResult(msgspec.Struct, frozen=True):
    """In place of an argument: this field of the actor's last result. If that result was no
    object, the call is not made."""

    field: str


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
    #: How many of the first actors differ only in their names. With three actors, the explorer
    #: starts those in one order only.
    alike: int = 0

    def requests(self) -> Iterator[Request]:
        for part in (self.before, *self.actors, self.after):
            yield from part

    def with_each(self, change: Callable[[Request], Request]) -> Scenario:
        """The same scenario, with each request changed."""
        before, *actors, after = (
            list(map(change, part)) for part in (self.before, *self.actors, self.after)
        )
        return msgspec.structs.replace(self, before=before, actors=actors, after=after)

    @property
    def is_large(self) -> bool:
        """Whether it sends so much that each playing takes a good part of a second."""
        return len(dumps(self)) > _LARGE_BYTES


def actor_name(index: int) -> str:
    return chr(ord("a") + index) if index < 16 else f"a{index + 1}"


def without_a_stretch(items: list[T]) -> Iterator[list[T]]:
    """For shrinking: long stretches first, and in a long list only a few from either end."""
    size = len(items)
    while size:
        starts = list(reversed(range(0, len(items), size)))
        for start in starts if len(starts) <= _MANY else [*starts[:4], *starts[-4:]]:
            yield items[:start] + items[start + size :]
        size = (size + 1) // 2 if size > 1 else 0
