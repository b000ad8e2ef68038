"""The runner for `deadheat race`, whose calls are requests to a service, or commands."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from ....models.errors import UsageError
from ....models.result import FaultKind
from ....models.scenario import actor_name
from ....reports.text import clipped
from ....targets.actor import Actor
from ....targets.database_source import DatabaseSource
from ....targets.guard.allow import parse_allow
from ....targets.guard.guard import guarding
from ....targets.guard.refusals import LONGEST_CONTROL, Refusals
from ....targets.scratch_database import Database
from ....targets.sql_session import SqlError
from ....targets.stepping.statements import ParsedSql
from ....targets.stepping.stepped_actor import SteppedActor
from ....targets.stepping.unseen import CLIENT_WAIT
from ...oracles.serial.answers import Answer
from ...search.faults import NOTES
from ...search.schedule import Schedule, play
from ..calls.result import RaceResult, brief
from ..calls.runner import Race, RaceRunner, StartAgain, why_stuck
from ..calls.threads import ActorThread
from .answers_seen import AnswersSeen
from .application import Application
from .client import Failure, Prepared
from .outside import Outside
from .race_file import Call, RaceFile

#: The actor that starts the service, and makes the calls that race with nothing.
_SETUP = "setup"
_ACTORS = (actor_name(0), actor_name(1), _SETUP)
#: Each of those gets this many timeouts, since migrations take longer than any one request.
_SETUP_TIMEOUTS = 12
#: How long a service that has dropped a connection may take to be seen to have died.
_DYING_SECONDS = 0.5
#: Random schedules of each pair, if the application does not repeat itself.
_SAMPLES = 200
#: Where statements cannot be seen, this stands for whatever the service committed between calls.
_A_COMMIT, _POLL_SECONDS = ParsedSql("(a commit)", "data", False), 0.002
_IGNORES_URL = "It must use the database in $DATABASE_URL."


class ApplicationRunner(RaceRunner):
    outlives_a_hang = True

    def __init__(
        self,
        race: Race,
        file: RaceFile,
        folder: Path,
        source: DatabaseSource,
        stack: ExitStack,
        notes: list[str],
    ) -> None:
        """`notes` is added to as `stack` closes, which may also raise NeedsOutside."""
        super().__init__(race, source)
        self.file = file
        self.faults = ("cut", "lose-reply", "kill")
        self.steps = source.steps_shared_connections
        self.calls: dict[str, Call] = {}
        #: By name, every call that has been chosen so far.
        self._chosen: dict[str, Call] = {}
        self.answers = AnswersSeen()
        #: For the current calls, how often each has failed with no fault, and whether their
        #: statements have ever been interleaved.
        self.failures: Counter[str] = Counter()
        self._interleaved = self._waited = False
        self.samples = _SAMPLES
        self._threads: dict[str, ActorThread] = {}
        self._variables: Mapping[str, str] = {}
        self._prepared: dict[str, Prepared] = {}
        #: Whether a fault may have ended the service.
        self._struck = False
        database = stack.enter_context(source.scratch())
        self._thread_stops = stack.enter_context(ExitStack())
        self.snapshot = stack.enter_context(closing(source.snapshot(database)))
        self._sql = stack.enter_context(closing(source.sql_session(database)))
        self.snapshot.sessions = [*self.snapshot.sessions, *self._sql.sessions]
        scheduler = source.scheduler(database, self._start, race.timeout, shared=True)
        self.scheduler = stack.enter_context(scheduler)
        scheduler.hear_notifications()
        *self._actors, self._setup_actor = scheduler.ensure_actors(_ACTORS)
        self._url = self._threads[_SETUP].url
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        allow = parse_allow(file.allow, folder)
        guard = stack.enter_context(guarding(allow))
        scheduler.processes.guard_progress = guard.progress
        self.application = Application(
            file, folder, log, self._variables, scheduler.processes.watch, guard
        )
        stack.callback(self.application.close)
        if database.relay is not None:
            scheduler.may_log_in_to = self.application.may_log_in_to
        refusals = Refusals(guard.journal, allow, in_race_file=True)
        self._outside = Outside(
            self.application, refusals, database.url, self._run_control, self._idle
        )
        stack.enter_context(self._outside.concluding(self._settle_at_last, notes))
        self._set_up()

    def choose(self, calls: Sequence[Call]) -> None:
        """These are raced from now on."""
        self._give_to_actors(calls)
        self.failures, self._interleaved, self._waited = Counter(), False, False
        self._chosen |= {call.name: call for call in calls}
        self.scheduler.unseen.forget_unstepped_orders()

    def _give_to_actors(self, calls: Sequence[Call]) -> None:
        """Unlike `choose`, this keeps what has been learnt of the pair that is being raced."""
        self.calls = {actor_name(index): call for index, call in enumerate(calls)}
        labels = {actor: call.label for actor, call in self.calls.items()}
        self.race = replace(self.race, labels=labels)
        self.scheduler.actors = self._actors[: len(calls)]

    def lone_calls(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Of all the calls so far, since SQL may arrive long after its call's own race."""
        current = list(self.calls.values())
        try:
            for call in list(self._chosen.values()):
                self._give_to_actors([call])
                yield from super().lone_calls()
        finally:
            self._give_to_actors(current)

    def listen(self, seconds: float, until: Callable[[], bool]) -> None:
        if self.steps:
            super().listen(seconds, until)
            return
        deadline, commits = time.monotonic() + seconds, self.snapshot.commits()
        while time.monotonic() < deadline and not until():
            time.sleep(_POLL_SECONDS)
            if commits != (commits := self.snapshot.commits()):
                self.scheduler.unseen.add_background(_A_COMMIT)

    def run(
        self, act: Callable[[], Schedule], shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> RaceResult:
        run = super().run(act, shift, trusted, logged)
        self.answers.add(self.calls, run)
        senders = [entry.actor for entry in run.log if entry.statement is not None]
        self._interleaved |= len(list(groupby(senders))) > len(self.calls)
        # Two calls of one statement each cannot be interleaved in any case.
        waited = CLIENT_WAIT in self.scheduler.unseen.gaps
        self._waited |= waited and len(senders) > len(self.calls)
        return run

    def ran_one_at_a_time(self) -> bool:
        """Whether one of the current calls has always had to wait until the other had ended."""
        return self._waited and not self._interleaved

    def inject(self, actor: SteppedActor, kind: FaultKind) -> None:
        self._struck = True
        if kind != "kill":
            super().inject(actor, kind)
            return
        self.scheduler.note(actor, note=NOTES[kind])
        if self.calls[actor.name].run:
            self.application.kill_command(actor.name)
        else:
            self.application.stop()
        self.scheduler.cut(actor)

    def refuse_unstepped_sql(self) -> None:
        """With shared connections, a statement outside any call is background."""

    def _start(self, name: str, database: Database, stepped: bool) -> Actor:
        self._variables = database.environment
        thread = self._threads[name] = ActorThread(name, database)
        self._thread_stops.callback(thread.stop)
        return thread.actor

    def _set_up(self) -> None:
        file, application = self.file, self.application
        application.stop()
        if file.setup:
            run_setup = partial(application.run, _SETUP, file.setup, self._url, logs_output=True)
            self._must_succeed("setup", run_setup)
            if not self._sql.has_tables():
                raise UsageError(f"setup made no table. {_IGNORES_URL}{application.end_of_log()}")
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        # Without a set-up, it is the service that makes the tables.
        steps = [self._seed, self._start_service]
        for step in steps if file.setup else steps[::-1]:
            step()
        for call in file.before:
            if call.run:
                answer = self._must_succeed(call.label, self._job(_SETUP, call))
                application.client.keep(call, answer)
            else:
                send = partial(application.client.send_and_keep, call)
                self._must_succeed(call.label, send, call.expect)
        requests = (call for call in file.request if not call.run)
        self._prepared = {call.name: application.client.prepare(call) for call in requests}
        self._reset_sessions()
        self.snapshot.take()

    def _seed(self) -> None:
        try:
            self._sql.run_script(self.file.seed)
        except SqlError as error:
            if self.file.setup or self._sql.has_tables():
                raise UsageError(f"seed failed: {error}. Correct its SQL.") from None
            raise UsageError(
                f"seed failed: {error}. The database has no tables. Make them in setup, or see "
                f"that the service uses $DATABASE_URL.{self.application.end_of_log()}"
            ) from None

    def _start_service(self) -> None:
        if self.file.serve:
            self._alone("serve", partial(self.application.start, self._url, self.race.timeout))

    def _must_succeed(
        self, what: str, job: Callable[[], Answer], expect: int | None = None
    ) -> Answer:
        answer = self._alone(what, job)
        if not isinstance(answer, Answer):
            raise UsageError(f"{what} failed: {answer}{self.application.end_of_log()}")
        if not (answer.succeeded if expect is None else answer.status == str(expect)):
            raise UsageError(f"{what} failed: {brief(answer)}{self.application.end_of_log()}")
        return answer

    def _alone(self, what: str, job: Callable[[], Any]) -> Any:
        """The job's result, or its Failure."""
        thread, scheduler = self._threads[_SETUP], self.scheduler
        thread.assign(job)
        scheduler.timeout = limit = self.race.timeout * _SETUP_TIMEOUTS
        scheduler.call_freely(self._setup_actor, [("run", {})])
        scheduler.timeout = self.race.timeout
        if why_stuck(self._setup_actor):
            raise UsageError(
                f"{what} did not end within {limit:g} s. If it is just slow, raise --timeout."
                f"{self.application.end_of_log()}"
            )
        if thread.raised and not isinstance(thread.result, Failure):
            raise thread.result
        return thread.result

    def _restore(self, shift: int) -> None:
        service = self.application.service
        died = self._struck and (service is None or service.process.ending() is not None)
        self._struck = False
        if self.stuck_run is not None:
            died, self.stuck_run = True, None
            self._replace_stuck_actors()
        if died or self.file.restart:
            self.application.stop()
            self._reset_sessions()
        super()._restore(shift)
        if self._outside.in_doubt():
            self._outside.settle_doubts()
            super()._restore(shift)
        if self.application.service is None:
            self._start_service()

    def _replace_stuck_actors(self) -> None:
        self.application.close()
        actors = self.scheduler.actors
        self.scheduler.ensure_actors(_ACTORS)
        self.scheduler.actors = actors

    def _run_control(self, seconds: float) -> str | None:
        timeout = self.race.timeout
        seconds = min(seconds, LONGEST_CONTROL * timeout)
        job = partial(self.application.run_control, self._url, timeout, seconds)
        name: str | None = self._alone("serve", job)
        return name

    def _idle(self, seconds: float) -> None:
        self._alone("serve", partial(time.sleep, min(seconds, LONGEST_CONTROL * self.race.timeout)))

    def _settle_at_last(self) -> None:
        # A call that never ended may still have locks, which a restore would wait for.
        if all(actor.alive for actor in self._actors):
            with suppress(StartAgain):
                super()._restore(0)
        self._outside.settle_doubts()

    def _run_again(self, calls: Sequence[Call], act: Callable[[], Schedule]) -> None:
        if all(actor.alive for actor in self._actors):
            self.choose(calls)
            with suppress(StartAgain):
                self.run(act, trusted=False)

    def _job(self, actor: str, call: Call) -> Callable[[], Answer]:
        if call.run:
            url = self._threads[actor].url
            return partial(self.application.run, actor, call.run, url, raced=actor != _SETUP)
        return partial(self.application.client.send, self._prepared[call.name])

    def _make_calls(self, act: Callable[[], Schedule]) -> Schedule:
        for actor, call in self.calls.items():
            job = self._job(actor, call)
            if not self.steps and (seconds := self.background.delays.get(call.label)):
                job = partial(_then_wait, job, seconds)
            self._threads[actor].assign(job)
        self.scheduler.reset([[(call.name, {})] for call in self.calls.values()])
        order: list[int] = []
        same = partial(play, self.scheduler, order) if self.steps else act
        with self._outside.watching_calls(partial(self._run_again, [*self.calls.values()], same)):
            schedule = act()
        order += [turn.actor for turn in schedule.turns]
        return schedule

    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        results = {actor: self._threads[actor].result for actor in self.calls}
        errors = {actor: results[actor] for actor in results if self._threads[actor].raised}
        for actor, result in results.items():
            if actor in errors and not isinstance(result, Failure):
                raise result
            if isinstance(result, Answer) and self._struck and _may_have_failed(result):
                errors[actor] = results[actor] = Failure(result.status)
        self.failures.update(self.calls[actor].name for actor in errors if not self._struck)
        self._notice_death(unanswered=any(str(error) == "no answer" for error in errors.values()))
        return results, errors

    def _notice_death(self, unanswered: bool) -> None:
        service = self.application.service
        ending = service and service.process.ending(_DYING_SECONDS * unanswered)
        if ending and not self._struck:
            during = " with ".join(self.race.labels.values())
            raise UsageError(
                f"The service {ending} during {during}.{self.application.end_of_log()}"
            )

    def _check(self, run: RaceResult) -> str | None:
        """A line for each invariant that does not hold."""
        lines = [
            f"The invariant is {'NULL' if value is None else 'false'}: "
            + clipped(" ".join(query.split()), 300)
            for query in self.file.invariants
            if not (value := self.value_of(query))
        ]
        return "\n".join(lines) or None

    def value_of(self, invariant: str) -> bool | None:
        """An invariant may give a row for each thing that it is about. None stands for NULL."""
        named = f"The invariant `{clipped(' '.join(invariant.split()), 100)}`"
        try:
            rows = self._sql.read(invariant)
        except SqlError as error:
            raise UsageError(f"{named} failed: {error}. Correct its SQL.") from None
        if any(len(row) != 1 or row[0] not in (True, False, None) for row in rows):
            raise UsageError(f"{named} must select one column that is true or false.")
        values = {row[0] for row in rows}
        return None if not rows or None in values else False not in values


def _may_have_failed(answer: Answer) -> bool:
    """Under a fault, a 503 or a command's error says no more than a 500 does."""
    return not answer.succeeded and answer.status[0] != "4"


def _then_wait(job: Callable[[], Answer], seconds: float) -> Answer:
    """For the SQL that follows the reply, where the scheduler cannot see it."""
    try:
        return job()
    finally:
        time.sleep(seconds)
