"""The processes of a race file: its service, and its commands."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from ....models.errors import UsageError
from ....targets.actor import START_TIMEOUTS
from ....targets.guard.guard import Guard, new_command
from ....targets.guard.refusals import LONGEST_CONTROL
from ....targets.processes import Program, end_of_log, ending_of
from ....targets.service import Service, shell_command
from ...oracles.serial.answers import Answer
from ..calls.subject import SETUP
from .client import Client, Failure
from .race_file import RaceFile

_LOG_BYTES = 20_000
_SLOWER = 3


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
        alone: Callable[[str, Callable[[], Any]], Any],
    ) -> None:
        """`variables_of` gives those with which an actor reaches the database. `watch` is told of
        each new process, and `on_port` of each service's port. `alone` runs a named job while the
        scheduler lets all SQL through."""
        self.client = Client()
        #: The instances of the service that are running, by their numbers from 0.
        self.instances: dict[int, Service] = {}
        #: By its name in the guard's journal, the actor that a command or an instance last served.
        self.actor_of: dict[str, str] = {}
        self._seconds_to_start = 0.0
        self._file, self._folder, self._log, self._watch = file, folder, log, watch
        self._timeout, self._variables_of, self.alone = timeout, variables_of, alone
        self._on_port = on_port
        #: The commands that are running, by their actors' names.
        self._commands: dict[str, Program] = {}
        self._guard = guard
        #: The commands that were run as requests, by their names in the guard's journal.
        self.raced_commands: set[str] = set()
        self._control: Service | None = None
        self._latest = ""

    def start(self, number: int = 0) -> None:
        if self._file.serve:
            self.alone("serve", partial(self._start, number))

    def _start(self, number: int) -> None:
        self.stop(number)
        start, limit = time.monotonic(), self._timeout * START_TIMEOUTS
        # One that takes far longer than the first did is likely to be waiting for the first to end.
        limit = min(limit, _SLOWER * self._seconds_to_start + self._timeout) if number else limit
        service = self.instances[number] = self._new_service()
        if why := service.why_not_up(limit):
            raise UsageError(f"The service {why}{self.end_of_log()}")
        self._seconds_to_start = max(self._seconds_to_start, time.monotonic() - start)

    def idle(self, seconds: float) -> None:
        self.alone("serve", partial(time.sleep, min(seconds, LONGEST_CONTROL * self._timeout)))

    def run_control(self, seconds: float) -> str | None:
        """Run one more instance for so long, and send it no request. See `Refusals.needed`."""
        job = partial(self._try_control, min(seconds, LONGEST_CONTROL * self._timeout))
        name: str | None = self.alone("serve", job)
        if name is None and self.instances:
            # It may refuse to run twice, as one with a pid file does.
            self.alone("serve", self.stop)
            name = self.alone("serve", job)
        return name

    def _try_control(self, seconds: float) -> str | None:
        control = self._control = self._new_service()
        try:
            if control.why_not_up(self._timeout * START_TIMEOUTS):
                return None
            time.sleep(seconds)
            return control.name
        finally:
            control.stop()
            self._control = None

    def _variables(self, actor: str) -> dict[str, str]:
        return {**self._variables_of(actor), **self._file.env}

    def _new_service(self) -> Service:
        variables, self._latest = self._variables(SETUP), new_command()
        service = Service(
            self._file.serve, variables, self._guard, self._latest, self._log, self._folder
        )
        self._watch(service.process.pid)
        self._on_port(service.port)
        return service

    def may_log_in_to(self, database: str) -> bool:
        """For another database of the user's server. The proxy cannot tell who is asking."""
        service = None if self._commands else self._control or self.instances.get(0)
        asker = service.name if service else self._latest
        return self._guard.may_log_in_to(asker, database)

    def stop(self, only: int | None = None) -> None:
        """Stop every instance, or the one with that number."""
        for number in [each for each in self.instances if only in (None, each)]:
            self.instances.pop(number).stop()

    def close(self) -> None:
        self.stop()
        if (control := self._control) is not None:
            control.stop()
        for actor in list(self._commands):
            self.kill_command(actor)

    def run(self, actor: str, command: str, logs_output: bool = False) -> Answer:
        name = self._latest = new_command()
        self.actor_of[name] = actor
        if actor != SETUP:
            self.raced_commands.add(name)
        program = self._commands[actor] = shell_command(
            command,
            self._variables(actor),
            self._guard,
            name,
            cwd=self._folder,
            stdout=self._log if logs_output else subprocess.PIPE,
            stderr=self._log,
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
        size = os.fstat(self._log.fileno()).st_size
        end = os.pread(self._log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0))
        return end_of_log(end.decode(errors="replace")) or "\nIts log is empty."
