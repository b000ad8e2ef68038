"""Running the user's model as a specification: from a state and a call to each possible outcome."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from ..errors import UsageError
from ..jsontext import fingerprint
from ..user_code import summary, users_line
from .methods import Method, methods_of

#: In place of a result's JSON, for a call that raised ValueError.
REJECTED = b"rejected"
_MOST_WAYS = 10_000
_ATOMS = (str, int, float, bool, bytes, type(None))
T = TypeVar("T")


class State:
    """An instance of the model that nobody changes any more. Equal if all that it holds is."""

    __slots__ = ("_hash", "_value", "instance")

    def __init__(self, instance: Any) -> None:
        self.instance, self._value = instance, _frozen(instance)
        self._hash = hash(self._value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._value == other._value


class Outcome(NamedTuple):
    #: As canonical JSON, or REJECTED.
    result: bytes
    #: The very same object as before the call, if that changed nothing.
    state: State


class Model:
    def __init__(self, cls: type) -> None:
        self._class, self.methods = cls, methods_of(cls)
        if not self.methods:
            raise UsageError(
                f"{cls.__name__} has no operations. Mark its methods with @operation(), from "
                "deadheat.models. (--contract names the model, and TARGET the store.)"
            )
        first = next(iter(self.methods.values()))
        code = getattr(cls.__init__, "__code__", None)  # type: ignore[misc]
        source = code and users_line([(code.co_filename, code.co_firstlineno)])
        init = Method("__init__", source or first.source, {}, {}, False)
        try:
            instances = [cls(), cls()]
        except Exception as error:
            init.refuse(f"raised {summary(error)}. It is called with no arguments.")
        self.initial, twin = (_or_refuse(State, each, init) for each in instances)
        if self.initial != twin:
            init.refuse(_UNREPEATABLE)
        _or_refuse(lambda each: State(copy.deepcopy(each)), self.initial.instance, init)

    def outcomes(self, state: State, op: str, args: Mapping[str, Any]) -> list[Outcome]:
        """One for each way in which the method's calls of `choose` can go."""
        method, tried = self.methods[op], 0
        found: dict[Outcome, None] = {}
        untried: list[list[int]] = [[]]
        while untried:
            found[_call(method, state, args, untried.pop(), untried)] = None
            if (tried := tried + 1) > _MOST_WAYS:
                method.refuse(f"can go more than {_MOST_WAYS:,} ways. Give choose fewer options.")
        return list(found)

    def examined(
        self, state: State, op: str, args: Mapping[str, Any]
    ) -> tuple[list[Outcome], Hashable]:
        """The outcomes, once they are seen to repeat, and the lines of the model that gave them."""
        method, lines, file = self.methods[op], set(), self._file(op)

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_code.co_filename != file:
                return None
            lines.add(frame.f_lineno)
            return trace

        outside, drawn, tracer = self._outside(), random.getstate(), sys.gettrace()
        sys.settrace(trace)
        try:
            outcomes = self.outcomes(state, op, args)
        finally:
            sys.settrace(tracer)
        for name in (name for name, text in self._outside().items() if outside.get(name) != text):
            method.refuse(
                f"changes {name}, which belongs to its class or module and so cannot be copied. "
                "Keep all state on self, and set it in __init__."
            )
        if random.getstate() != drawn or set(outcomes) != set(self.outcomes(state, op, args)):
            method.refuse(_UNREPEATABLE)
        return outcomes, frozenset(lines)

    def _file(self, op: str) -> str:
        function = getattr(self._class, op)
        return str(getattr(function, "__wrapped__", function).__code__.co_filename)

    def _outside(self) -> dict[str, str]:
        """The variables that every instance shares."""
        owners = [sys.modules.get(self._class.__module__), *self._class.__mro__[:-1]]
        return {
            name: repr(value)
            for owner in filter(None, owners)
            for name, value in vars(owner).items()
            if not name.startswith("__")
            and not callable(value)
            and not isinstance(value, ModuleType)
        }


_UNREPEATABLE = (
    "is not deterministic: the same call in the same state went two ways. Take out randomness and "
    "clocks. Where a store may go several ways, give the method a parameter choose."
)


def _call(
    method: Method,
    state: State,
    args: Mapping[str, Any],
    picks: list[int],
    untried: list[list[int]],
) -> Outcome:
    """`choose` follows `picks`, and then takes each first option. The others go into `untried`."""
    asked = 0

    def choose(options: Iterable[Any]) -> Any:
        nonlocal asked
        if not (listed := list(options)):
            raise IndexError("choose was given no options")
        if asked == len(picks):
            untried.extend([*picks, index] for index in range(len(listed) - 1, 0, -1))
            picks.append(0)
        asked += 1
        return listed[picks[asked - 1]]

    instance = _or_refuse(copy.deepcopy, state.instance, method)
    given = {name: copy.deepcopy(args[name]) for name in method.parameters if name in args}
    try:
        result = getattr(instance, method.name)(
            **given, **({"choose": choose} if method.chooses else {})
        )
        result = method.as_json(result, "returned")
    except UsageError:
        raise
    except ValueError:
        return Outcome(REJECTED, state)
    except (Exception, SystemExit) as error:
        sent = {name: args[name] for name in given}
        method.refuse(
            f"raised {summary(error)}, given {sent!r:.200}. A model must answer every call in "
            "every state; it rejects one by raising ValueError."
        )
    after = _or_refuse(State, instance, method)
    return Outcome(fingerprint(result), state if after == state else after)


def _or_refuse(copying: Callable[[Any], T], instance: Any, method: Method) -> T:
    """Copy or freeze an instance. If that cannot be done, the method is at fault."""
    try:
        return copying(instance)
    except Exception as error:
        why = "it refers to itself" if isinstance(error, RecursionError) else str(error)[:200]
        method.refuse(f"leaves state that cannot be copied ({why}). Keep only plain data on self.")


def _frozen(value: Any) -> Any:
    """A value that equals another's exactly when a program could not tell the two apart."""
    kind = type(value)
    if kind is str or isinstance(value, type | FunctionType | BuiltinFunctionType):
        return value
    if kind in _ATOMS:
        return kind, repr(value)
    if kind in (set, frozenset):
        return kind, frozenset(map(_frozen, value))
    if kind is dict:
        return kind, *map(_frozen, value.keys()), *map(_frozen, value.values())
    if kind in (list, tuple):
        return kind, *map(_frozen, value)
    # Any other object is what `copy` would rebuild it from.
    parts = value.__reduce_ex__(4)
    return tuple(_frozen(list(part) if isinstance(part, Iterator) else part) for part in parts)
