"""The processes of a race file: its service, and its commands."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from ....models.errors import UsageError
from ....targets.guard.file_use import FileUse
from ....targets.guard.guard import Guard, new_command
from ....targets.guard.refusals import LONGEST_CONTROL
from ....targets.processes import Program, end_of_file, ending_of, free_port
from ....targets.service import HOST, Service, shell_command
from ....targets.variables import without_unset
from ...oracles.serial.answers import Answer
from ..calls.subject import SETUP
from .client import Client, Failure
from .race_file import RaceFile
from .references import DATABASE, Scope, references_in
from .shell import filled_command
from .stand_ins import StandIns

_SLOWER = 3


class Alone(Protocol):
    def __call__(self, what: str, job: Callable[[], Any], seconds: float = 0) -> Any:
        """Runs the job while the scheduler lets all SQL through. It may take `seconds`."""


class Application:
    def __init__(
        self,
        file: RaceFile,
        folder: Path,
        log: IO[bytes],
        guard: Guard,
        timeout: float,
        *,
        variables_of: Callable[[str], Mapping[str, str]],
        watch: Callable[[int], None],
        on_port: Callable[[int], None],
        alone: Alone,
        parts_of: Callable[[str], dict[str, str]],
        stand_ins: StandIns,
        say: Callable[[str], None],
    ) -> None:
        """`variables_of` gives those with which an actor reaches the database. `watch` is told of
        each new process, and `on_port` of each service's port. `parts_of` takes the database's URL
        apart, and `say` tells the user of a long wait."""
        self.client = Client(lambda port: self.scope(port=port))
        self.stand_ins, self._parts_of, self._say = stand_ins, parts_of, say
        #: The first instance's port is kept free for it, since `setup` and `seed` may refer to it.
        self._reserved = socket.socket()
        self._reserved.bind((HOST, 0))
        self._first_port: int = self._reserved.getsockname()[1]
        stored = [file.setup, file.seed, [[call.run, call.sent] for call in file.before]]
        self._keeps_port = "PORT" in references_in([stored, file.invariants])
        #: The instances of the service that are running, by their numbers from 0.
        self.instances: dict[int, Service] = {}
        #: By its name in the guard's journal, the actor that a command or an instance last served.
        self.actor_of: dict[str, str] = {}
        self._seconds_to_start = 0.0
        self._file, self.folder, self._log, self._watch = file, folder, log, watch
        self._timeout, self.variables_of, self.alone = timeout, variables_of, alone
        self._on_port = on_port
        #: The commands that are running, by their actors' names.
        self._commands: dict[str, Program] = {}
        self.guard = guard
        #: The commands that were run as requests, by their names in the guard's journal.
        self.raced_commands: set[str] = set()
        self._control: Service | None = None
        self._latest = ""
        self._fill_all_that_is_known()

    def scope(self, actor: str = SETUP, port: int = 0) -> Scope:
        """What the file's references stand for. `port` is by default the first instance's."""
        given = self.variables_of(actor)
        things = {DATABASE: self._parts_of(given["DATABASE_URL"]), **self.stand_ins.addresses}
        variables = without_unset({**os.environ, **given, "PORT": str(port or self._first_port)})
        scope = Scope(variables, {**things, **self.client.replies})
        for name, value in self._file.env.items():
            variables[name] = scope.text(value)
        return scope

    def _fill_all_that_is_known(self) -> None:
        """A part that this kind of database lacks must show before any command has run."""
        file, scope = self._file, self.scope()
        self.stand_ins.fill_answers(scope)
        calls = [[call.run, call.sent] for call in (*file.before, *file.request)]
        commands = [file.serve, file.setup, file.record]
        for each in references_in([commands, file.seed, file.invariants, calls]):
            if each.partition(".")[0] == DATABASE:
                scope.value(each)

    def _filled(self, command: str, actor: str, port: int = 0) -> tuple[str, dict[str, str]]:
        """The command, and the variables to run it with."""
        scope = self.scope(actor, port)
        command, needed = filled_command(command, scope)
        env = {name: scope.variables[name] for name in self._file.env}
        return command, {**self.variables_of(actor), **env, **needed}

    def start(self, number: int = 0) -> None:
        if self._file.serve:
            self.alone("serve", partial(self._start, number), self._longest_start)

    @property
    def _longest_start(self) -> float:
        """With time to spare, since it is the wait for the service that is to run out first."""
        return 2 * self._file.start_timeout + (LONGEST_CONTROL + 1) * self._timeout

    @property
    def _limit_for_another(self) -> float:
        """One that takes far longer than the first did is likely waiting for the first to end."""
        return min(self._file.start_timeout, _SLOWER * self._seconds_to_start + self._timeout)

    def _start(self, number: int) -> None:
        self.stop(number)
        is_first = not number and (self._keeps_port or not self._seconds_to_start)
        self._reserved.close()
        port = self._first_port if is_first else free_port()
        self._first_port = self._first_port if number else port
        start, service = time.monotonic(), self._new_service(port)
        self.instances[number] = service
        limit = self._limit_for_another if number else self._file.start_timeout
        waiting = (
            f"Waiting up to {limit:.0f} s for the service to answer on $PORT, which is {port}."
        )
        if why := service.why_not_up(limit, partial(self._say, waiting) if is_first else None):
            raise UsageError(f"The service {why}{self.end_of_log()}")
        self._seconds_to_start = max(self._seconds_to_start, time.monotonic() - start)

    def idle(self, seconds: float) -> None:
        self.alone("serve", partial(time.sleep, min(seconds, LONGEST_CONTROL * self._timeout)))

    def run_control(self, seconds: float) -> str | None:
        """Run one more instance for so long, and send it no request. See `Refusals.needed`."""
        job = partial(self._try_control, min(seconds, LONGEST_CONTROL * self._timeout))
        name: str | None = self.alone("serve", job, self._longest_start)
        if name is None and self.instances:
            # It may refuse to run twice, as one with a pid file does.
            self.alone("serve", self.stop)
            name = self.alone("serve", job, self._longest_start)
        return name

    def _try_control(self, seconds: float) -> str | None:
        control = self._control = self._new_service(free_port())
        try:
            if control.why_not_up(self._limit_for_another):
                return None
            time.sleep(seconds)
            return control.name
        finally:
            control.stop()
            self._control = None

    def _new_service(self, port: int) -> Service:
        command, variables = self._filled(self._file.serve, SETUP, port)
        self._latest = name = new_command()
        service = Service(command, variables, self.guard, name, self._log, self.folder, port)
        self._watch(service.process.pid)
        self._on_port(service.port)
        return service

    def may_log_in_to(self, database: str) -> bool:
        """For another database of the user's server. The proxy cannot tell who is asking."""
        service = None if self._commands else self._control or self.instances.get(0)
        asker = service.name if service else self._latest
        return self.guard.may_log_in_to(asker, database)

    def stop(self, only: int | None = None) -> None:
        """Stop every instance, or the one with that number."""
        for number in [each for each in self.instances if only in (None, each)]:
            self.instances.pop(number).stop()

    def close(self) -> None:
        self._reserved.close()
        self.stop()
        if (control := self._control) is not None:
            control.stop()
        for actor in list(self._commands):
            self.kill_command(actor)

    def start_command(
        self,
        command: str,
        actor: str,
        name: str,
        more: Mapping[str, str],
        use: FileUse | None = None,
        **streams: Any,
    ) -> Program:
        """With `more` variables. `name` and `use` are for the guard."""
        command, variables = self._filled(command, actor)
        variables |= more
        return shell_command(command, variables, self.guard, name, use, cwd=self.folder, **streams)

    def run(
        self, actor: str, command: str, logs_output: bool = False, use: FileUse | None = None
    ) -> Answer:
        name = self._latest = new_command()
        self.actor_of[name] = actor
        if actor != SETUP:
            self.raced_commands.add(name)
        stdout = self._log if logs_output else subprocess.PIPE
        program = self._commands[actor] = self.start_command(
            command, actor, name, {}, use, stdout=stdout, stderr=self._log
        )
        self._watch(program.pid)
        output = b""
        if not logs_output:
            with program.output:
                output = program.output.read()
        status = program.wait()
        del self._commands[actor]
        program.stop()
        if status is not None and status < 0:
            raise Failure(f"it {ending_of(status)}")
        return Answer(f"exit {status}", output.decode(errors="replace"))

    def kill_command(self, actor: str) -> None:
        if (program := self._commands.get(actor)) is not None:
            program.kill_group()

    def end_of_log(self) -> str:
        return end_of_file(self._log)
