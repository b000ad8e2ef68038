"""A workload: what the users of a load test send, and how their calls are counted.

`contracts.py` lists each contract's workloads. `stress/load` runs whichever is chosen.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import msgspec

from .contract import Contract
from .history import Error, Operation
from .judgement import Judgement, Violation
from .profile import Profile
from .scenario import Request, Scenario

#: All workers meet between rounds. Rounds of this length make that cheap, and yet frequent enough
#: to keep the workers on the same keys.
_ROUND_SECONDS = 0.1


class Round(msgspec.Struct, tag=True):
    """All workers begin it together, and each of their users takes one turn in it."""

    #: What the users go for, as `make_key` returned them.
    keys: list[Any] = []
    #: Each user takes turn after turn, until the step is stopped.
    endless: bool = False
    #: The next three are shared out among the users that have finished their turns: how many keys
    #: to make, the keys to `look` at, and other calls.
    make: int = 0
    look: list[Any] = []
    calls: list[Request] = []
    number: int = 0


#: Has all workers play a round, and returns the keys that they made.
Play = Callable[[Round], list[Any]]


class Stopped(Exception):
    """The measured time is over, which ends the user's turn."""


class User(Protocol):
    """One user, with its own instance of the store. All of its calls are recorded."""

    name: str
    #: From 0: its place among its worker's users, and among all.
    number: int
    index: int
    round: Round

    def call(self, op: str, args: dict[str, Any], due: int = 0) -> tuple[Any, Error | None]:
        """Latency counts from `due`, if that is given."""

    def await_arrival(self) -> int:
        """Wait until the next call is due under `--rate`, and return when. Raises Stopped."""

    def together(self, keys: Sequence[Any]) -> Iterator[Any]:
        """The keys, at the pace of the worker's other users. All must ask for equally many."""

    def id(self, name: str) -> str:
        """An id that the store accepts: the same for all users, and in no other step."""

    def new_name(self) -> str: ...


class Workload(ABC):
    """The master has an instance, and the users of each worker share another."""

    #: The operations that `--rate` paces and `overlap` counts. Throughput and latency count these
    #: and the next. Other calls are only checked.
    contending: frozenset[str]
    also_measured: frozenset[str] = frozenset()
    #: Whether a step shows nothing unless two calls on one key overlapped.
    needs_overlap = False

    def __init__(
        self, contract: Contract, profile: Profile, users: int, rate: float | None
    ) -> None:
        """`users` is 0 under the `locust` command, where their number can change."""
        self.contract, self.profile, self.users, self.rate = contract, profile, users, rate

    def lacks(self) -> str | None:
        """Why it cannot run on this store, in words that follow "The workload needs"."""
        return None

    def lead(self, play: Play, going: Callable[[], bool]) -> None:
        """Runs on the master, and plays the rounds. A round that is played after `going()` has
        become false is checked, but not measured."""
        play(Round(endless=True))

    def prepare(self, user: User) -> None:
        """Before the user's first turn."""

    @abstractmethod
    def take_turn(self, user: User) -> None: ...

    @abstractmethod
    def make_key(self, user: User) -> Any:
        """A new key, as any JSON value; None if the store failed to make it."""

    def look(self, user: User, key: Any) -> None:
        """Read a key, so that the checker sees what the writes left there."""

    @abstractmethod
    def scenarios(self, violation: Violation) -> list[Scenario]:
        """Small scenarios that may repeat the violation, for a replay file, likeliest first."""

    def won(self, operation: Operation) -> bool | None:
        """Whether a contending call won or lost; None if it did neither."""
        return self.contract.surely_wrote(operation) if self.contract.writes(operation) else None

    def count(self, operations: Sequence[Operation], measured: range) -> None:
        """Is given a finished step's history in parts, each with all the calls of its keys. A call
        is in the measured time if its start is in `measured`."""

    def figures(self) -> dict[str, float]:
        """Figures of its own, from what it has counted. The reports show a name that ends in
        `_share` as a percentage, and one that ends in `_ms` with two decimals."""
        return {}

    def judge_incomplete(self, operations: Sequence[Operation]) -> Judgement:
        """For a history that lost records: the violations that no missing record could explain."""
        return Judgement(self.profile)


class SharedKeys(Workload):
    """In each round the users go through the same new keys, and make those of the next."""

    needs_overlap = True
    #: How many keys a user goes through in a round, at most.
    most_keys = 64
    #: Into how many teams the users are split, each with keys of its own.
    teams = 1

    def lead(self, play: Play, going: Callable[[], bool]) -> None:
        size = self._bounded(_ROUND_SECONDS * self.rate / self.users) if self.rate else 1
        used: list[Any] = []
        keys = play(Round(make=size * self.teams))
        while going():
            self.before_round(keys, play, going)
            start = time.monotonic()
            used, keys = keys, play(Round(keys, make=size * self.teams, look=used))
            if self.rate is None:
                per_second = len(used) / self.teams / (time.monotonic() - start)
                size = self._bounded(min(per_second * _ROUND_SECONDS, 4 * size))
        play(Round(look=used))

    def before_round(self, keys: list[Any], play: Play, going: Callable[[], bool]) -> None:
        """May play other rounds on these keys first."""

    def _bounded(self, size: float) -> int:
        return min(max(round(size), 1), self.most_keys)
