"""The runner for `race()`, whose calls are Python functions in the caller's process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...models.errors import UsageError
from ...models.result import FaultKind
from ...models.user_code import summary
from ...targets.actor import Actor
from ...targets.database import Database
from ...targets.database_choice import KINDS
from ...targets.databases import Databases
from ...targets.stepping.scheduler import SteppedActor
from ..explore.schedule import Schedule
from .result import RaceResult, check_failure_text
from .runner import Race, RaceRunner, Terms, why_stuck
from .threads import ActorThread, SharedThreads
from .verdicts import Inconclusive

TERMS = Terms(
    call="function",
    give_a_check="Pass a check",
    in_reset="in reset=",
    use_the_url="Send all SQL through a URL that race() gave to the set-up or to a function",
)
#: The actor that runs the set-up, `reset` and the check, on one thread and with one URL.
_SETUP = "setup"
_SCRIPT: list[tuple[str, dict[str, Any]]] = [("run", {})]
#: The set-up gets this many timeouts, since migrations take longer than any one operation.
_SETUP_TIMEOUTS = 12


@dataclass
class Code:
    """The callables that `race()` was given, checked."""

    setup: Callable[[str], Any] | None
    #: By the names of their actors.
    functions: dict[str, Callable[[str], Any]]
    reset: Callable[[], Any] | None = None
    #: It takes the URL and the results, and passes on those that the user's check asks for.
    check: Callable[[str, list[Any]], Any] | None = None


class FunctionRunner(RaceRunner):
    def __init__(self, race: Race, code: Code, source: Databases, stack: ExitStack) -> None:
        super().__init__(race, source)
        self._code = code
        self._threads: dict[str, ActorThread] = {}
        self._proxy_variables: list[str] = []
        database = stack.enter_context(source.scratch())
        stack.enter_context(_without_variables(database.environment))
        self._thread_stops = stack.enter_context(ExitStack())
        self.snapshot = stack.enter_context(closing(source.snapshot(database)))
        self.scheduler = stack.enter_context(source.scheduler(database, self._start, race.timeout))
        self._shared_threads = SharedThreads(self.scheduler)
        self.scheduler.reuse_sessions()
        *actors, self._setup_actor = self.scheduler.ensure_actors([*code.functions, _SETUP])
        self.scheduler.actors = actors
        self._set_up()

    def inject(self, actor: SteppedActor, kind: FaultKind) -> None:
        if self.source.is_embedded:
            # The scheduler would kill the actor, and a thread cannot be killed.
            self._threads[actor.name].holder.fail_statement(after=kind == "lose-reply")
            self.scheduler.step(actor)
        else:
            super().inject(actor, kind)

    def refuse_unstepped_sql(self) -> None:
        self.scheduler.catch_up()
        if (stray := self.scheduler.unseen.first_stray) is not None:
            owner, sql, how = stray
            where = f"on a connection of function {owner}, while that function was not running"
            if owner == _SETUP:
                where = (
                    "through the URL that the set-up got, or a connection that the set-up had "
                    "opened"
                )
            raise Inconclusive(
                f"SQL went round the scheduler: `{sql}` was sent {how or where}. "
                f"{TERMS.use_the_url}, and wait for the answer before the function returns."
            )
        self._shared_threads.refuse()

    def _make_calls(self, act: Callable[[], Schedule]) -> Schedule:
        for name, function in self._code.functions.items():
            self._threads[name].assign(partial(function, self._threads[name].url))
        self.scheduler.reset([_SCRIPT] * len(self._code.functions))
        self._shared_threads.begin()
        with _without_variables(self._proxy_variables):
            return act()

    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        results = {name: self._threads[name].result for name in self._code.functions}
        return results, {name: results[name] for name in results if self._threads[name].raised}

    def _check(self, run: RaceResult) -> str | None:
        assert self._code.check is not None
        thread = self._threads[_SETUP]
        if why := self._run_alone(partial(self._code.check, thread.url, [*run.results.values()])):
            raise Inconclusive(f"The check did not end. {why} If it is slow, raise timeout.")
        failed = thread.raised or (thread.result is not None and not thread.result)
        failure = check_failure_text(thread.result) if failed else None
        self._reset_sessions()
        return failure

    def _start(self, name: str, database: Database, stepped: bool) -> Actor:
        self._proxy_variables = list(database.environment)
        thread = self._threads[name] = ActorThread(name, database)
        self._thread_stops.callback(thread.stop)
        return thread.actor

    def _set_up(self) -> None:
        if (setup := self._code.setup) is not None:
            others = " or ".join(f"db={kind!r}" for kind in KINDS if kind != self.source.kind)
            hint = f" It was given a {self.source.kind} URL; for another kind, pass {others}."
            self._prepare("setup", partial(setup, self._threads[_SETUP].url), hint)
            self._reset_sessions()
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        for thread in self._threads.values():
            thread.holder.watch_open_connections()
        self.snapshot.take()

    def _reset(self) -> None:
        assert self._code.reset is not None
        self._prepare("reset", self._code.reset)

    def _prepare(self, what: str, job: Callable[[], Any], hint: str = "") -> None:
        if why := self._run_alone(job, _SETUP_TIMEOUTS):
            raise UsageError(f"{what} did not end. {why} If it is slow, raise timeout.{hint}")
        if self._threads[_SETUP].raised:
            raise UsageError(f"{what} raised {summary(self._threads[_SETUP].result)}.{hint}")

    def _run_alone(self, job: Callable[[], Any], timeouts: int = 1) -> str:
        """Returns why the job never ended, if it did not."""
        self._threads[_SETUP].assign(job)
        self.scheduler.timeout = self.race.timeout * timeouts
        with self._between_schedules(), _without_variables(self._proxy_variables):
            self.scheduler.call_freely(self._setup_actor, _SCRIPT)
        self.scheduler.timeout = self.race.timeout
        # Its statements are not logged, so the sentence about the last one would be wrong.
        return why_stuck(self._setup_actor).partition(" It had sent")[0]

    def _reset_sessions(self, rows_only: bool = False) -> None:
        with self._between_schedules():
            for thread in self._threads.values():
                thread.holder.roll_back()
            super()._reset_sessions(rows_only)

    @contextmanager
    def _between_schedules(self) -> Iterator[None]:
        """Nothing races then, so any connection may be used."""
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = False
        yield
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = True


@contextmanager
def _without_variables(variables: Iterable[str]) -> Iterator[None]:
    """Unset what the environment says about the user's own servers, such as that they need TLS."""
    unset = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(unset)
