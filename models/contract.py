"""A contract: what a correct store does, and what is worth sending to one.

The engines know contracts only through this interface.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter, countOf
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from .calls import Calls
from .history import Operation
from .judgement import Judgement
from .profile import Profile
from .scenario import Request, Scenario
from .setup import CONCURRENT_SETUP, SETUP
from .signature import Signature
from .wording import Wording

if TYPE_CHECKING:
    from .machine import Caller, Machine


@dataclass(frozen=True)
class Invariant:
    meaning: str
    #: It can be checked only on a target that offers one of these operations.
    needs: tuple[str, ...] = ()
    opt_in: bool = False
    #: What to say if a run never came to test it.
    untested: str = "no operation put it to the test"
    #: A race that breaks it tends to break others as a consequence, so it is reported first.
    is_root: bool = False
    #: Whether another invariant that the same calls break says more about the fault.
    is_broad: bool = False


#: Each call that is answered puts these to the test.
OF_EVERY_CALL = {
    "no-leaked-error": Invariant(
        "Valid calls never end in an error, contended or not", is_root=True
    ),
    "progress": Invariant("Every operation ends once the others have"),
}
#: Every contract ends with these.
SHARED = {
    CONCURRENT_SETUP: Invariant(
        "Several instances can start at once on an empty database",
        opt_in=True,
        untested="only contend and explore test it, on a store that deadheat starts",
    ),
    **OF_EVERY_CALL,
}
MATCHES_MODEL = {"matches-model": Invariant("Some order of the calls gives the model's results")}


class Ids(Protocol):
    """The ids that a scenario's names stand for, in one playing of it."""

    profile: Profile
    #: By name, the ids that the store has handed out.
    given: dict[str, Any]

    def fresh(self, name: str) -> str:
        """An id that no other playing uses, and the same one each time for this name."""

    def plain(self, text: str) -> str:
        """The text with names in place of the fresh ids."""


class Contract(ABC):
    name: str
    operations: Mapping[str, Signature]
    invariants: Mapping[str, Invariant]
    #: What a history needs before it tests any invariant, in words that follow "That takes".
    least_test: str
    #: For the user's own: the `file.py:Class` that it was loaded from.
    location = ""
    wording = Wording()
    #: The argument that says on whose behalf a call is made, if there is one.
    caller_argument: str | None = None
    #: Whether all of one caller's calls go to one instance, whatever the store declares.
    sticky = False
    #: Whether a store of another contract may well have unrelated methods with its operations'
    #: names. Such a store is held to it only if all the required ones are there, and fit.
    has_common_names = False
    #: Whether `invariant_tests` without `contract` makes one test of all its invariants, so that
    #: adding the contract does not fill the suites of other stores with skipped tests.
    is_one_test_unless_named = False
    #: A narrow type that fits nearly every line of a large history, and is quicker to decode.
    usual_line: type[msgspec.Struct] | None = None

    @abstractmethod
    def check(self, history: Sequence[Operation], judgement: Judgement) -> None:
        """Report each violation, and count how often each invariant was put to the test."""

    @abstractmethod
    def key(self, op: str, args: Mapping[str, Any], result: Any = None) -> str | None:
        """Keys are judged one by one. None for a call that bears on many of them."""

    @abstractmethod
    def calls(self, profile: Profile, key: int = 1) -> Calls:
        """For the first or the second key of a scenario."""

    @abstractmethod
    def sequences(self, profile: Profile) -> Iterable[list[Request]]:
        """Fixed sequences for one caller, so that no rule is left to the luck of a seed."""

    @abstractmethod
    def machine(self, profile: Profile, caller: Caller) -> Machine: ...

    @abstractmethod
    def with_ids(self, request: Request, ids: Ids) -> dict[str, Any] | None:
        """The arguments to send. None if it needs an id that the store failed to hand out."""

    def following(self, previous: Request, request: Request, ids: Ids) -> dict[str, Any] | None:
        """For a request that needs the result of the one before it in an actor's script: the
        arguments to send, with `FromLastResult` where the actor is to fill in a value."""
        return None

    def named_arguments(self, request: Request, ids: Ids) -> dict[str, Any] | None:
        """The arguments as the history shows them. None if there was no result to make it from."""
        return request.args

    def with_names(self, request: Request, result: Any, ids: Ids) -> Any:
        """The result, with the scenario's names in place of ids."""
        return result

    def changing_sequences(self, profile: Profile) -> Iterable[list[Request]]:
        """Those of the sequences that are worth playing with two processes taking turns."""
        return self.sequences(profile)

    def is_sound(self, scenario: Scenario, profile: Profile) -> bool:
        """Whether it asks only what the contract covers, as a shrunk scenario still must."""
        return True

    def smaller(self, request: Request) -> Iterator[Request]:
        """For shrinking: the same request with less in it."""
        return iter(())

    def fitted(self, scenario: Scenario, profile: Profile, ttl: float | None) -> Scenario:
        """A scenario that was found on a target with that ttl, made fit for another target."""
        return scenario

    def outcome(self, operation: Operation) -> str:
        """One word for what came back, for counting."""
        return operation.outcome

    def surely_wrote(self, operation: Operation) -> bool:
        """Whether its answer says that it changed something, which takes SQL."""
        answered = operation.error is None and operation.ok is not False
        return answered and self.operations[operation.op].writes

    def may_follow_own_attempt(self, operation: Operation) -> bool:
        """After a fault: whether the store may have given this answer to its own retry, with a
        first attempt that took effect as well. If not, the call must have taken effect once."""
        return False

    def judge(self, profile: Profile, operations: Iterable[Operation]) -> Judgement:
        """The one way to a verdict on a history, for every engine and for `deadheat verify`."""
        history = list(operations)
        opt_in = frozenset(name for name, each in self.invariants.items() if each.opt_in)
        judgement = Judgement(msgspec.structs.replace(profile, opt_in=opt_in), len(history))
        self.check(history, judgement)
        answered = countOf(map(attrgetter("error"), history), None)
        judgement.exercised.update(dict.fromkeys(OF_EVERY_CALL, answered))
        judgement.exercised = +judgement.exercised
        return judgement

    def caller(self, request: Request) -> str | None:
        return request.args.get(self.caller_argument) if self.caller_argument else None

    def writes(self, call: Request | Operation) -> bool:
        return call.op == SETUP.op or self.operations[call.op].writes

    def moves_clock(self, request: Request) -> bool:
        return self.operations[request.op].moves_clock
