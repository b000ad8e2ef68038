"""One operation of a contract: what it takes, what it gives, and what kind of call it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import msgspec

from .jsontext import describe, foreign_type


class Shape(NamedTuple):
    #: A type that msgspec can check.
    type: Any
    #: The same in words that can follow "must be".
    words: str

    def check(self, value: Any, what: str) -> None:
        try:
            msgspec.convert(value, self.type)
        except (msgspec.ValidationError, UnicodeError) as error:
            # msgspec's own message may quote the value, which can be a user's content.
            _, nested, place = str(error).rpartition(" - at ")
            wrong = f", wrong at {place}" if nested else ""
            raise ValueError(
                f"{what} must be {self.words}, but it is {describe(value)}{wrong}"
            ) from None


#: Finite, which JSON's numbers are and Python's need not be.
Number = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]

ANYTHING = Shape(Any, "a JSON value")
ID = Shape(str | int, "an id (a string or an integer)")
TEXT = Shape(str, "a string")
BOOL = Shape(bool, "a bool")
INTEGER = Shape(Annotated[Number, msgspec.Meta(multiple_of=1)], "an integer")


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    arguments: Mapping[str, Shape] = field(default_factory=dict)
    #: None if it returns nothing. Whatever a store does return is then ignored.
    result: Shape | None = None
    required: bool = False
    writes: bool = True
    #: It changes every key at once, and is called only while nothing else is in flight.
    moves_clock: bool = False
    #: It creates something that later calls rely on, such as a key.
    prepares: bool = False
    #: Whether a caller that got no answer may call again, and expect no error.
    repeatable: bool = True
    #: The arguments that a recorded history may leave out.
    omissible: tuple[str, ...] = ()
    #: Whether a store may well have an unrelated method of this name. If that one's parameters do
    #: not fit, the store is taken not to offer the operation.
    has_common_name: bool = False
    #: For the user's own contract: `file:line` of the method.
    source: str = ""

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"

    def check_arguments(self, args: Mapping[str, Any]) -> None:
        """Raise ValueError, with the reason, unless these are arguments that it can take."""
        for name, shape in self.arguments.items():
            if name in args:
                shape.check(args[name], f'the argument "{name}" of {self.name}')
            elif name not in self.omissible:
                raise ValueError(f'{self.name} needs the argument "{name}"')

    def check_result(self, value: Any) -> None:
        """Raise ValueError, with the reason, unless this is a result that it can give."""
        if self.result is not None and self.result.type is Any and (kind := foreign_type(value)):
            raise ValueError(f"the result of {self.name} must be a JSON value, but it has a {kind}")
        if self.result is not None:
            self.result.check(value, f"the result of {self.name}")


_SECONDS = Shape(Annotated[float, msgspec.Meta(ge=0, lt=1e15)], "a number, 0 or more")
#: A store has one clock, whichever contracts it offers.
ADVANCE = Signature("advance", {"seconds": _SECONDS}, writes=False, moves_clock=True)


def by_name(*signatures: Signature) -> dict[str, Signature]:
    return {each.name: each for each in signatures}
