"""The subject of `deadheat race`, whose calls are requests to a service, or commands."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....models.errors import UsageError
from ....models.result import FaultKind
from ....models.scenario import actor_name
from ....targets.database_source import DatabaseSource
from ....targets.guard.allow import parse_allow
from ....targets.guard.refusals import Refusals
from ....targets.stepping.statements import ParsedSql
from ....targets.stepping.stepped_actor import SteppedActor
from ....targets.stepping.unseen import CLIENT_WAIT
from ...oracles.serial.answers import Answer
from ...search.faults import NOTES
from ...search.schedule import Schedule, play
from ...search.subject import Act
from ..calls.settings import RaceSettings
from ..calls.subject import SAMPLES, SETUP, SETUP_TIMEOUTS, CallsSubject, StartAgain
from ..calls.trial import CallsTrial
from .application import Application
from .client import Failure, Prepared
from .invariants import Invariants
from .isolation import Isolation, NotIsolated
from .observations import AnswersSeen, Overlap
from .outside import Outside
from .race_file import Call, RaceFile
from .set_up import SetUp

_ACTORS = (actor_name(0), actor_name(1), SETUP)
#: How long a service that has dropped a connection may take to be seen to have died.
_DYING_SECONDS = 0.5
#: Where statements cannot be seen, this stands for whatever the service committed between calls.
_A_COMMIT, _POLL_SECONDS = ParsedSql("(a commit)", "data", False), 0.002


class ServiceSubject(CallsSubject):
    faults = ("cut", "lose-reply", "kill")
    outlives_a_hang = True
    samples = SAMPLES

    def __init__(
        self,
        settings: RaceSettings,
        file: RaceFile,
        folder: Path,
        source: DatabaseSource,
        stack: ExitStack,
        notes: list[str],
        isolation: Isolation,
    ) -> None:
        """`notes` is added to as `stack` closes, which may also raise NeedsOutside."""
        database = stack.enter_context(source.scratch())
        super().__init__(settings, source, database, stack, shares_connections=True)
        self.file, self.steps, scheduler = file, source.steps_shared_connections, self.scheduler
        #: The calls that are being raced, by their actors' names.
        self.calls: dict[str, Call] = {}
        #: By name, every call that has been chosen so far.
        self._chosen: dict[str, Call] = {}
        self._prepared: dict[str, Prepared] = {}
        self.answers, self.overlap = AnswersSeen(), Overlap()
        #: How many of the current calls have failed with no fault.
        self.failures = 0
        #: Whether a fault may have ended the service.
        self._struck = False
        self._sql = stack.enter_context(closing(source.sql_session(database)))
        self.snapshot.sessions = [*self.snapshot.sessions, *self._sql.sessions]
        self.invariants = Invariants(file.invariants, self._sql)
        *self._actors, self._setup_actor = scheduler.ensure_actors(_ACTORS)
        allow = parse_allow(file.allow, folder)
        guard = stack.enter_context(isolation.guarding(allow))
        scheduler.processes.guard_progress = guard.progress
        self.application = Application(
            file,
            folder,
            stack.enter_context(tempfile.TemporaryFile("a+b")),  # noqa: SIM115
            guard,
            settings.timeout,
            variables_of=lambda actor: self._threads[actor].variables,
            watch=scheduler.processes.watch,
            alone=self._alone,
            on_port=isolation.given_ports.add,
        )
        stack.callback(self.application.close)
        if database.relay is not None:
            scheduler.may_log_in_to = self.application.may_log_in_to
        self._isolation = isolation
        self._refusals = Refusals(guard.journal, allow, in_race_file=True)
        self._outside = Outside(self.application, self._refusals, database.url)
        stack.enter_context(self._outside.concluding(self._settle_at_last, notes))
        self._set_up()

    def choose(self, calls: Sequence[Call]) -> None:
        """These are raced from now on."""
        self._give_to_actors(calls)
        self.failures, self.overlap, self.usual = 0, Overlap(), None
        self._chosen |= {call.name: call for call in calls}
        self.scheduler.unseen.forget_unstepped_orders()

    def refuse_sharing(self) -> None:
        """Raise NotIsolated if no other instance may run beside this one."""
        # Whether a request needed what was refused is told by timing, which others would upset.
        if refused := self._refusals.names():
            raise NotIsolated(f"the application was refused {refused[0]}")
        if why := self._isolation.why_shared():
            raise NotIsolated(why)

    def _give_to_actors(self, calls: Sequence[Call]) -> None:
        """Unlike `choose`, this keeps what has been learnt of the pair that is being raced."""
        self.calls = {actor_name(index): call for index, call in enumerate(calls)}
        labels = {actor: call.label for actor, call in self.calls.items()}
        self.settings = replace(self.settings, labels=labels)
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
        self, act: Act, shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> CallsTrial:
        trial = super().run(act, shift, trusted, logged)
        self.answers.add(self.calls, trial)
        self.overlap.add(trial, one_waited=CLIENT_WAIT in self.scheduler.unseen.gaps)
        return trial

    def _strike(self, actor: SteppedActor, kind: FaultKind) -> None:
        self._struck = True
        if kind != "kill":
            super()._strike(actor, kind)
            return
        self.scheduler.note(actor, note=NOTES[kind])
        if self.calls[actor.name].run:
            self.application.kill_command(actor.name)
        else:
            self.application.stop()
        self.scheduler.cut(actor)

    def _set_up(self) -> None:
        set_up = SetUp(self.file, self.application, self._sql)
        set_up.make_tables()
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        set_up.fill_tables()
        requests = (call for call in self.file.request if not call.run)
        self._prepared = {call.name: self.application.client.prepare(call) for call in requests}
        self._reset_sessions()
        self.snapshot.take()

    def _alone(self, what: str, job: Callable[[], Any]) -> Any:
        """The job's result, or its Failure."""
        if self._run_alone(job, SETUP_TIMEOUTS):
            raise UsageError(
                f"{what} did not end within {self.settings.timeout * SETUP_TIMEOUTS:g} s. If it is "
                f"just slow, raise --timeout.{self.application.end_of_log()}"
            )
        thread = self._threads[SETUP]
        if thread.raised and not isinstance(thread.result, Failure):
            raise thread.result
        return thread.result

    def _restore(self, shift: int) -> None:
        service = self.application.service
        died = self._struck and (service is None or service.process.ending() is not None)
        self._struck = False
        if self.stuck_trial is not None:
            died, self.stuck_trial = True, None
            self._replace_stuck_actors()
        if died or self.file.restart:
            self.application.stop()
            self._reset_sessions()
        super()._restore(shift)
        if self._outside.in_doubt():
            self._outside.settle_doubts()
            super()._restore(shift)
        if self.application.service is None:
            self.application.start()

    def _replace_stuck_actors(self) -> None:
        self.application.close()
        actors = self.scheduler.actors
        self.scheduler.ensure_actors(_ACTORS)
        self.scheduler.actors = actors

    def _settle_at_last(self) -> None:
        # A call that never ended may still have locks, which a restore would wait for.
        if all(actor.alive for actor in self._actors):
            with suppress(StartAgain):
                super()._restore(0)
        self._outside.settle_doubts()

    def _run_again(self, calls: Sequence[Call], act: Act) -> None:
        if all(actor.alive for actor in self._actors):
            self.choose(calls)
            with suppress(StartAgain):
                self.run(act, trusted=False)

    def _job(self, actor: str, call: Call) -> Callable[[], Answer]:
        if call.run:
            return partial(self.application.run, actor, call.run)
        return partial(self.application.client.send, self._prepared[call.name])

    def _make_calls(self, act: Act) -> Schedule:
        for actor, call in self.calls.items():
            job = self._job(actor, call)
            if not self.steps and (seconds := self.background.delays.get(call.label)):
                job = partial(_then_wait, job, seconds)
            self._threads[actor].assign(job)
        self.scheduler.reset([[(call.name, {})] for call in self.calls.values()])
        order: list[int] = []
        same = partial(play, prefix=order) if self.steps else act
        with self._outside.watching_calls(partial(self._run_again, [*self.calls.values()], same)):
            self._isolation.is_in_a_call = True
            schedule = act(self.scheduler)
            self._isolation.is_in_a_call = False
        order += [turn.actor for turn in schedule.turns]
        return schedule

    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        results, errors = super()._results()
        for actor, result in results.items():
            if actor in errors and not isinstance(result, Failure):
                raise result
            if isinstance(result, Answer) and self._struck and _may_have_failed(result):
                errors[actor] = results[actor] = Failure(result.status)
        self.failures += 0 if self._struck else len(errors)
        self._notice_death(unanswered=any(str(error) == "no answer" for error in errors.values()))
        return results, errors

    def _notice_death(self, unanswered: bool) -> None:
        service = self.application.service
        ending = service and service.process.ending(_DYING_SECONDS * unanswered)
        if ending and not self._struck:
            during = " with ".join(self.settings.labels.values())
            raise UsageError(
                f"The service {ending} during {during}.{self.application.end_of_log()}"
            )

    def _check(self, trial: CallsTrial) -> str | None:
        return self.invariants.failure()


def _may_have_failed(answer: Answer) -> bool:
    """Under a fault, a 503 or a command's error says no more than a 500 does."""
    return not answer.succeeded and answer.status[0] != "4"


def _then_wait(job: Callable[[], Answer], seconds: float) -> Answer:
    """For the SQL that follows the reply, where the scheduler cannot see it."""
    try:
        return job()
    finally:
        time.sleep(seconds)
