"""What an actor is given in order to reach one scratch database."""

from __future__ import annotations

import select
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .channel import Channel
from .processes import Program
from .seccomp import Listener, Rule, SystemCall

#: How a call's statements run: at once, each when the scheduler allows it, or the same with their
#: rows counted for a report.
Pace = Literal["free", "stepped", "traced"]


class ProgramRunner:
    """Starts an `exec:` store's program and waits for it. A holder may take part in both."""

    def start_program(
        self, start: Callable[[dict[str, str]], Program], environment: dict[str, str]
    ) -> Program:
        return start(environment)

    def select(
        self, readers: Sequence[Any], writers: Sequence[Any], seconds: float | None
    ) -> tuple[list[Any], list[Any]]:
        return select.select(readers, writers, [], seconds)[:2]


class StatementHolder(ProgramRunner):
    """Holds an actor's statements until the scheduler, at the other end of `channel`, lets them go.

    Only an embedded database needs a subclass. A server's statements are held by a proxy, outside
    the actor, so this class does nothing.
    """

    #: Whether another actor in its process has used a connection that was opened with its URL.
    lends_connections = False
    #: The system calls of a guarded service that it wants to `take`.
    guard_rules: Sequence[Rule] = ()

    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        """`thread_name` is given for an actor that shares its process with others."""
        #: The URL that the actor must connect with.
        self.url = url

    @staticmethod
    def prepare_for_imports() -> None:
        """Called before the target is imported, if that happens before a holder is made."""

    def await_message(self) -> None:
        """Called between calls. A holder with work to do returns once `channel` is readable."""

    def watch_open_connections(self) -> None:
        """The set-up is over: report any use of a connection whose statements cannot be held."""

    def begin_call(self, pace: Pace) -> None:
        """Called on the actor's own thread."""

    def end_call(self) -> None:
        pass

    def step_during(self, job: Callable[[], Any], is_idle: Callable[[], bool], late: float) -> Any:
        """Run a job that calls a service, and hold that service's statements meanwhile. It may send
        more for `late` seconds after the job has ended, and then until it `is_idle`."""
        return job()

    def read_sql_from(self, log: Path, folder: Path, is_ours: Callable[[str], bool]) -> None:
        """A service's preload tells of its SQL there. See `targets/preload/log.py`."""

    def take(self, listener: Listener, call: SystemCall) -> bool:
        """Called on the guard's thread. If this is true, the holder will answer the call."""
        return False

    def fail_statement(self, after: bool) -> None:
        """Make the held statement raise an I/O error, before it runs or `after` it has."""

    def roll_back(self) -> None:
        """End the transactions that the actor has left open."""

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Database:
    kind: str
    #: What the store is given. Empty for a service, which has its own database.
    url: str
    #: Environment variables that the store's process needs in order to connect. One with the value
    #: `variables.UNSET` must be removed.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: What an actor installs if its statements are to be stepped: for Python, and for a program.
    holder: type[StatementHolder] = StatementHolder
    program_holder: type[StatementHolder] = StatementHolder
    #: Set if the user's own databases are at the same address. It gives this one an address of its
    #: own, and its second argument says whether a login there may name another database.
    relay: Callable[[Database, Callable[[str], bool]], Database] | None = None
