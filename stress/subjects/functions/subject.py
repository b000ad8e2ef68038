"""The subject of `race()`, whose calls are Python functions in the caller's process."""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from ....models.errors import UsageError
from ....models.result import FaultKind
from ....models.user_code import summary
from ....targets.database_kinds import KINDS
from ....targets.database_source import DatabaseSource
from ....targets.scratch_database import Database
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.stepped_actor import SteppedActor
from ....targets.stepping.unseen import PARALLEL_STATEMENTS, Unseen
from ....targets.variables import hidden
from ...search.schedule import Schedule, play
from ...search.subject import Act
from ..calls.settings import RaceSettings, Terms
from ..calls.subject import SAMPLES, SETUP, SETUP_TIMEOUTS, CallsSubject, StartAgain
from ..calls.threads import ActorThread
from ..calls.trial import CallsTrial, check_failure_text
from ..calls.verdicts import Inconclusive
from .loops import EventLoops
from .shared_threads import SharedThreads

TERMS = Terms(
    call="function",
    give_a_check="Pass a check",
    in_reset="in reset=",
    use_the_url="Send all SQL through a URL that race() gave to the set-up or to a function",
)
_MOST_STEPS_WATCHED = 100
_DEAD_CONNECTION = re.compile(
    "connection (is|was|already) (closed|lost)|closed the connection|lost connection|gone away",
    re.IGNORECASE,
)
#: What asyncio raises when a connection, a lock or a queue is used from a second loop.
_OTHER_LOOP = re.compile("(attached|bound) to a different (event )?loop")


class Framework(ABC):
    """A framework that owns its connections, and has a database with the test's rows in it."""

    #: As for `db`, and the name of the database there that the scratch one is a copy of.
    server: str
    template: str

    @abstractmethod
    def point_at(self, url: str) -> None:
        """Make this the database of any thread that has not been given another."""

    @abstractmethod
    def call(self, job: Callable[[], Any], url: str) -> Any:
        """Run the job, with this thread's connections leading to `url`."""

    @abstractmethod
    def refuse_unstepped_sql(self) -> None: ...


@dataclass
class Code:
    """The callables that `race()` was given, checked."""

    setup: Callable[[str], Any] | None
    #: By the names of their actors.
    functions: dict[str, Callable[[str], Any]]
    reset: Callable[[], Any] | None = None
    #: It takes the URL and the results, and passes on those that the user's check asks for.
    check: Callable[[str, list[Any]], Any] | None = None
    framework: Framework | None = None


class FunctionsSubject(CallsSubject):
    def __init__(
        self, settings: RaceSettings, code: Code, source: DatabaseSource, stack: ExitStack
    ) -> None:
        self._code = code
        self._loops = EventLoops(self._connections_are_shared)
        self._has_set_up = self._has_injected = False
        framework = code.framework
        scratch = source.scratch(framework.template if framework else None)
        super().__init__(settings, source, stack.enter_context(scratch), stack)
        self._shared_threads = SharedThreads(self.scheduler, self._threads, self._loops)
        stack.enter_context(self._shared_threads)
        stack.callback(self._loops.close_shared)
        self.scheduler.reuse_sessions()
        *actors, self._setup_actor = self.scheduler.ensure_actors([*code.functions, SETUP])
        self.scheduler.actors = actors
        if framework is not None:
            framework.point_at(self._threads[SETUP].url)
        self._set_up()
        self._earlier_threads = set(threading.enumerate())

    def _strike(self, actor: SteppedActor, kind: FaultKind) -> None:
        self._has_injected = True
        if self.source.is_embedded:
            # The scheduler would kill the actor, and a thread cannot be killed.
            self._threads[actor.name].holder.fail_statement(after=kind == "lose-reply")
            self.scheduler.step(actor)
        else:
            super()._strike(actor, kind)

    def refuse_unstepped_sql(self) -> None:
        self.scheduler.catch_up()
        if self._code.framework is not None:
            self._code.framework.refuse_unstepped_sql()
        can_go_on = all(actor.alive for actor in self.scheduler.actors)
        if (stray := self.scheduler.unseen.first_stray) is not None:
            if can_go_on and self._share_connections():
                self._start_again()
            _, sql, how = stray
            raise Inconclusive(
                f"SQL went round the scheduler: `{sql}` was sent "
                f"{how or 'on a shared connection, in a run that never ended'}. The code must "
                f"connect {self.source.how_to_connect}, and wait for each answer before it returns."
            )
        if can_go_on and self._shared_threads.make_way():
            self._start_again()
        for actor, error in self._results()[1].items():
            if isinstance(error, RuntimeError) and _OTHER_LOOP.search(str(error)):
                if can_go_on and self._loops.share_that_of_another(actor):
                    self._start_again()
                raise Inconclusive(
                    f"Function {actor} used a connection, lock or queue of another event loop. "
                    "Open the pool in an async set-up, which gives all functions its loop, and "
                    "send no blocking SQL on that loop."
                )

    def await_late_sql(self) -> None:
        """Only a thread that a function has left running can send any."""
        if set(threading.enumerate()) - self._earlier_threads:
            self.background.listen_before_a_pass()
            if self.background.sort_out():
                raise StartAgain

    def allow_for_timing(self) -> None:
        """Fall back on random schedules if a function runs threads or tasks side by side, since
        timing then decides what it does. Any other function that varies must be keeping state
        between schedules, which could hide a race from every sample."""
        if not self.samples and self._runs_things_side_by_side():
            self._share_connections()
            self.samples = SAMPLES
            self._start_again()

    def _runs_things_side_by_side(self) -> bool:
        """Plays one more schedule, and looks after each step for other threads and tasks."""
        seen = [PARALLEL_STATEMENTS in self.scheduler.unseen.gaps]

        def act(scheduler: Scheduler) -> Schedule:
            for actor in scheduler.actors:
                for _ in range(_MOST_STEPS_WATCHED):
                    if scheduler.enabled(actor):
                        scheduler.step(actor)
                        tasks = self._loops.tasks(actor.name)
                        seen.append(len(tasks) > 1 or self._shared_threads.any_is_working())
            return play(scheduler, ())

        return not self.run(act).stuck and any(seen)

    def why_inconclusive(self) -> str | None:
        if (thread := self._shared_threads.occupied) is None:
            return None
        return (
            "No schedule failed, but one function could not go on while another's statement was "
            f"held on the thread {thread}, so many could not be played. Give each function a "
            "connection and a thread of its own."
        )

    def _connections_are_shared(self) -> bool:
        if self.scheduler.shares_connections or self.scheduler.unseen.first_stray is not None:
            return True
        return any(thread.holder.lends_connections for thread in self._threads.values())

    def _share_connections(self) -> bool:
        """Stop telling the functions apart by their URLs, if the database allows that."""
        if not self.source.steps_shared_connections or self.scheduler.shares_connections:
            return False
        self.scheduler.share_connections()
        self.samples = SAMPLES
        return True

    def _start_again(self) -> NoReturn:
        self._reset_sessions()
        self.scheduler.unseen = Unseen()
        raise StartAgain

    def _job(self, name: str, job: Callable[[], Any]) -> Callable[[], Any]:
        framework = self._code.framework
        return partial(framework.call, job, self._threads[name].url) if framework else job

    def _make_calls(self, act: Act) -> Schedule:
        for name, function in self._code.functions.items():
            thread = self._threads[name]
            thread.assign(self._job(name, partial(function, thread.url)))
        self.scheduler.reset([[("run", {})]] * len(self._code.functions))
        self._shared_threads.begin()
        return act(self.scheduler)

    def _check(self, trial: CallsTrial) -> str | None:
        assert self._code.check is not None
        thread = self._threads[SETUP]
        if why := self._run_alone(partial(self._code.check, thread.url, [*trial.results.values()])):
            raise Inconclusive(f"The check did not end. {why} If it is slow, raise timeout.")
        if self._has_injected and thread.raised and _DEAD_CONNECTION.search(str(thread.result)):
            raise Inconclusive(
                f"The check used a connection that a fault had cut: {summary(thread.result)}. "
                "Let the check open its own, with the URL that it is given."
            )
        failed = thread.raised or (thread.result is not None and not thread.result)
        failure = check_failure_text(thread.result) if failed else None
        self._reset_sessions()
        return failure

    def _new_thread(self, name: str, database: Database) -> ActorThread:
        # The functions connect to the proxy, so what the environment says of the user's server
        # is hidden until the race is over. Our own connections to that server are open by now.
        self._thread_stops.enter_context(hidden(database.environment))
        return ActorThread(name, database, self._loops)

    def _set_up(self) -> None:
        if self._has_set_up and self._code.framework is not None:
            raise Inconclusive(
                "A function alters or drops a part of the test database's schema, which race() "
                "cannot put back. Pass db=, and create the schema in the set-up."
            )
        self._has_set_up = True
        others = " or ".join(f"db={kind!r}" for kind in KINDS if kind != self.source.kind)
        hint = f" It was given a {self.source.kind} URL; for another kind, pass {others}."
        # Even an empty set-up is run. SQL on the URL of an actor that never ran is not noticed.
        job = partial(self._code.setup or str, self._threads[SETUP].url)
        self._prepare("setup", job, "" if self._code.framework else hint)
        self._loops.share_if_in_use(SETUP)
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
        if why := self._run_alone(job, SETUP_TIMEOUTS):
            raise UsageError(f"{what} did not end. {why} If it is slow, raise timeout.{hint}")
        if self._threads[SETUP].raised:
            raise UsageError(f"{what} raised {summary(self._threads[SETUP].result)}.{hint}")

    def _run_alone(self, job: Callable[[], Any], timeouts: float = 1) -> str:
        with self._between_schedules():
            why = super()._run_alone(self._job(SETUP, job), timeouts)
        # Its statements are not logged, so the sentence about the last one would be wrong.
        return why.partition(" It had sent")[0]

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
