"""The subject of `deadheat race`, whose calls are requests to a service, or commands."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from ....models.errors import UsageError
from ....models.result import FaultKind
from ....targets.database_source import DatabaseSource
from ....targets.guard.allow import parse_allow
from ....targets.guard.guard import new_command
from ....targets.guard.refusals import Refusals
from ....targets.preload.tracer import ServiceTracer
from ....targets.processes import Program
from ....targets.scratch_database import Database
from ....targets.seccomp import Listener, SystemCall
from ....targets.snapshot import Change
from ....targets.stepping.idle_detection import Processes
from ....targets.stepping.statements import ParsedSql
from ....targets.stepping.stepped_actor import SteppedActor
from ....targets.workspace import workspace
from ...findings.service_log import ServiceLog
from ...oracles.serial.answers import Answer
from ...search.faults import NOTES
from ...search.schedule import Schedule, play
from ...search.subject import Act
from ..calls.settings import RaceSettings
from ..calls.subject import SETUP, SETUP_TIMEOUTS, StartAgain
from ..calls.threads import ActorThread
from ..calls.trial import CallsTrial
from .application import Application
from .call_group import CallGroup
from .client import Failure
from .group_subject import ACTORS, GroupSubject
from .invariants import Invariants
from .isolation import Isolation, NotIsolated
from .observations import AnswersSeen
from .race_file import Call, RaceFile
from .refused import RefusalWatch
from .set_up import SetUp
from .setup_cache import SetupCache
from .stand_ins import StandIns

_ACTORS = (*ACTORS, SETUP)
#: How long a service that has dropped a connection may take to be seen to have died.
_DYING_SECONDS = 0.5
#: Where statements cannot be seen, this stands for whatever the service committed between calls.
_A_COMMIT, _POLL_SECONDS = ParsedSql("(a commit)", "data", False), 0.002


class ServiceSubject(GroupSubject):
    faults = ("cut", "lose-reply", "kill")
    outlives_a_hang = True

    def __init__(
        self,
        settings: RaceSettings,
        file: RaceFile,
        folder: Path,
        source: DatabaseSource,
        stack: ExitStack,
        notes: list[str],
        isolation: Isolation,
        cache: SetupCache,
    ) -> None:
        """`notes` is added to as `stack` closes, which may also raise NeedsOutside."""
        database = stack.enter_context(source.scratch())
        super().__init__(settings, source, database, stack, shares_connections=True)
        self.file, scheduler = file, self.scheduler
        self.steps_one_instance = source.steps_shared_connections
        # Commands are processes of their own in any case.
        self.wants_instances = file.instances > 1 and bool(
            file.serve or not self.steps_one_instance
        )
        self._sql = stack.enter_context(closing(source.sql_session(database)))
        self.snapshot.sessions = [*self.snapshot.sessions, *self._sql.sessions]
        self.invariants = Invariants(file.invariants, self._sql, lambda: self.application.scope())
        log = stack.enter_context(workspace()).resolve() / "sql.jsonl"
        scheduler.tracer = self._tracer = ServiceTracer(log, folder)
        isolation.ignore(log)
        self._log = ServiceLog(stack.enter_context(tempfile.TemporaryFile("a+b")))  # noqa: SIM115
        *self._actors, self._setup_actor = scheduler.ensure_actors(_ACTORS)
        allow = parse_allow(file.allow, folder)
        rules = source.service_holder.guard_rules if file.instances > 1 else ()
        self._guard = guard = stack.enter_context(isolation.guarding(allow, rules, self._pass_on))
        if path := source.parts_of(database.url).get("path"):
            isolation.ignore(Path(path).resolve().parent)
        scheduler.processes.guard_progress = guard.progress
        stand_ins = StandIns(file.outside, scheduler, self._setup_actor, guard)
        self.stand_ins, self._cache = stack.enter_context(closing(stand_ins)), cache
        self.application = Application(
            file,
            folder,
            self._log.file,
            guard,
            settings.timeout,
            variables_of=lambda actor: self._threads[actor].variables | self._tracer.variables,
            watch=scheduler.processes.watch,
            alone=self._alone,
            on_port=isolation.given_ports.add,
            parts_of=source.parts_of,
            stand_ins=stand_ins,
            say=cache.say,
        )
        stack.callback(self.application.close)
        if database.relay is not None:
            scheduler.may_log_in_to = self.application.may_log_in_to
        self._isolation = isolation
        self._refusals = Refusals(guard.journal, allow, in_race_file=True)
        self._outside = RefusalWatch(self.application, self._refusals, database.url)
        stack.enter_context(self._outside.concluding(self._settle_at_last, notes))
        self._set_up()

    def end_of_log(self) -> str:
        return self.application.end_of_log()

    def remedy_for_memory(self, call: Call) -> str:
        if call.run or self.file.restart:
            return "Have it keep that state in the database."
        return "Turn off its cache or rate limit, or set restart = true in the file."

    def why_not_started(self, instance: int) -> str | None:
        if not self.file.serve or instance in self.application.instances:
            return None
        self._give_to_actors(CallGroup(()))
        with self.may_start_again():
            self._restore(0)
        try:
            self.application.start(instance)
        except UsageError as error:
            self.application.stop(instance)
            return f"one more did not start. {error}"
        # Its start may have written rows. If it has made the tables anew, all is set up again.
        with self.may_start_again():
            self._restore(0)
        if instance not in self.application.instances and not self.file.restart:
            return "the start of one more changed the tables."
        return None

    def stop_other_instances(self) -> None:
        for number in self.application.instances.keys() - {0}:
            self.application.stop(number)

    def start_beside(self, command: str, variables: dict[str, str], log: IO[bytes]) -> Program:
        """A command that is no part of the application, such as its tests."""
        self._isolation.other_commands.add(name := new_command())
        return self.application.start_command(
            command, SETUP, name, variables, stdout=log, stderr=log
        )

    def refuse_sharing(self) -> None:
        """Raise NotIsolated if no other instance may run beside this one."""
        # Whether a request needed what was refused is told by timing, which others would upset.
        if refused := self._refusals.names():
            raise NotIsolated(f"the application was refused {refused[0]}")
        if why := self._isolation.why_shared():
            raise NotIsolated(why)

    def finds_new_background(self) -> bool:
        return self.background.listen_for_a_flush()

    def listen(self, seconds: float, until: Callable[[], bool]) -> None:
        if self.source.steps_shared_connections:
            super().listen(seconds, until)
            return
        deadline, commits = time.monotonic() + seconds, self.snapshot.commits()
        while time.monotonic() < deadline and not until():
            self.scheduler.poller.poll(_POLL_SECONDS)
            if commits != (commits := self.snapshot.commits()):
                self.scheduler.unseen.add_background(_A_COMMIT)

    def run(
        self, act: Act, shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> CallsTrial:
        written = self._log.begin_part()
        # A step that is a lock call does not tell which tables were written.
        trial = super().run(act, shift, trusted, logged and self.source.steps_shared_connections)
        trial.service_log = written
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
            self.application.stop(self.group.instance_of(self._actors.index(actor)))
        self.scheduler.cut(actor)

    def _new_thread(self, name: str, database: Database) -> ActorThread:
        thread = ActorThread(name, replace(database, holder=self.source.service_holder))
        log, folder = self._tracer.log, self._tracer.folder
        thread.holder.read_sql_from(
            log, folder, lambda it: self.application.actor_of.get(it) == name
        )
        return thread

    def _pass_on(self, listener: Listener, call: SystemCall, command: str) -> bool:
        actor = self.application.actor_of.get(command)
        return actor is not None and self._threads[actor].holder.take(listener, call)

    def _set_up(self) -> None:
        set_up = SetUp(self.file, self.application, self.source, self._sql, self._cache)
        set_up.make_tables()
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        set_up.fill_tables()
        self._reset_sessions()
        self.snapshot.take()

    def _alone(self, what: str, job: Callable[[], Any], seconds: float = 0) -> Any:
        """The job's result, or its Failure."""
        limit = seconds or self.settings.timeout * SETUP_TIMEOUTS
        with self.stand_ins.expecting():
            is_stuck = self._run_alone(job, limit / self.settings.timeout)
        if is_stuck:
            raise UsageError(
                f"{what} did not end within {limit:g} s. If it is just slow, raise "
                f"{'setup_timeout' if seconds else '--timeout'}.{self.application.end_of_log()}"
            )
        thread = self._threads[SETUP]
        if thread.raised and not isinstance(thread.result, Failure):
            raise thread.result
        return thread.result

    def _restore(self, shift: int) -> None:
        if self._keeps_rows:
            return
        application, struck, self._struck = self.application, self._struck, False
        has_hung, self.stuck_trial = self.stuck_trial is not None, None
        if has_hung:
            self._replace_stuck_actors()
        for number, each in list(application.instances.items()):
            if self.file.restart or (struck and each.process.ending() is not None):
                application.stop(number)
        needed = sorted({0, *self.group.instances}) if self.file.serve else []
        is_missing = not needed or {*needed} - {*application.instances}
        if (has_hung or struck or self.file.restart) and is_missing:
            self._reset_sessions()
        super()._restore(shift)
        if self._outside.in_doubt():
            self._outside.settle_doubts()
            super()._restore(shift)
        for number in (each for each in needed if each not in application.instances):
            application.start(number)
        for _ in range(self.group.repeats):
            self._alone(self.group.calls[0].label, self._job(SETUP, self.group.calls[0], 0))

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

    def _run_again(self, group: CallGroup, act: Act) -> None:
        if all(actor.alive for actor in self._actors):
            self.choose(group, AnswersSeen())
            with suppress(StartAgain):
                self.run(act, trusted=False)

    def _job(self, actor: str, call: Call, instance: int) -> Callable[[], Answer]:
        application, processes = self.application, Processes()
        if call.run:
            job: Callable[[], Answer] = partial(application.run, actor, call.run)
        else:
            service = application.instances[instance]
            job = self._sending(call, service.port)
            application.actor_of[service.name] = actor
            processes.guard_progress = self._guard.progress
            processes.watch(service.process.pid)
            self.stand_ins.wait_for_them_in(processes)
        late = self.background.delays.get(call.label, 0)
        if self.steps and actor != SETUP:
            return partial(self._threads[actor].holder.step_during, job, processes.are_idle, late)
        return partial(_then_wait, job, late)

    def _sending(self, call: Call, port: int) -> Callable[[], Answer]:
        client = self.application.client
        return partial(client.send, client.prepare(call, port), port)

    def _make_calls(self, act: Act) -> Schedule:
        self.application.actor_of.clear()
        for index, (actor, call) in enumerate(self.calls.items()):
            self._threads[actor].assign(self._job(actor, call, self.group.instance_of(index)))
        self.scheduler.reset([[(call.name, {})] for call in self.calls.values()])
        order: list[int] = []
        same = partial(play, prefix=order) if self.steps else act
        with self._outside.watching_calls(partial(self._run_again, self.group, same)):
            self._isolation.is_in_a_call = True
            with self.stand_ins.recording(self.steps, self._keeps_rows):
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
        self.meetings.failures += 0 if self._struck else len(errors)
        self._notice_death(unanswered=any(str(error) == "no answer" for error in errors.values()))
        return results, errors

    def _notice_death(self, unanswered: bool) -> None:
        for service in () if self._struck else self.application.instances.values():
            if ending := service.process.ending(_DYING_SECONDS * unanswered):
                during = " with ".join(self.settings.labels.values())
                raise UsageError(
                    f"The service {ending} during {during}.{self.application.end_of_log()}"
                )

    def _sent_outside(self) -> dict[str, Change]:
        return self.stand_ins.changes()

    def _check(self, trial: CallsTrial) -> str | None:
        return self.invariants.failure()


def _may_have_failed(answer: Answer) -> bool:
    """Under a fault, a 503 or a command's error says no more than a 500 does."""
    return not answer.succeeded and answer.status[0] != "4"


def _then_wait(job: Callable[[], Answer], seconds: float) -> Answer:
    """For the SQL that follows the reply, where the scheduler does not wait for it."""
    try:
        return job()
    finally:
        time.sleep(seconds)
