"""The processes of a race file: its service, and its commands."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from ....models.errors import UsageError
from ....targets.actor import START_TIMEOUTS
from ....targets.guard.guard import Guard, new_command
from ....targets.processes import Program, end_of_log, ending_of
from ....targets.service import Service, shell_command
from ...oracles.serial.answers import Answer
from .client import Client, Failure
from .race_file import RaceFile

_LOG_BYTES = 20_000


class Application:
    def __init__(
        self,
        file: RaceFile,
        folder: Path,
        log: IO[bytes],
        variables: Mapping[str, str],
        watch: Callable[[int], None],
        guard: Guard,
    ) -> None:
        """`variables` are those that the database needs. `watch` is told of each new process."""
        self.client = Client()
        self.service: Service | None = None
        self._file, self._folder, self._log, self._watch = file, folder, log, watch
        self._variables = {**variables, **file.env}
        #: The commands that are running, by their actors' names.
        self._commands: dict[str, Program] = {}
        self._guard = guard
        #: The commands that were run as requests, by their names in the guard's journal.
        self.raced_commands: set[str] = set()
        self._control: Service | None = None
        self._latest = ""

    def start(self, url: str, timeout: float) -> None:
        self.stop()
        self.service = self._new_service(url)
        if why := self.service.why_not_up(timeout * START_TIMEOUTS):
            raise UsageError(f"The service {why}{self.end_of_log()}")
        self.client.port = self.service.port

    def run_control(self, url: str, timeout: float, seconds: float) -> str | None:
        """Run one more instance for so long, and send it no request. See `Refusals.needed`."""
        name = self._try_control(url, timeout, seconds)
        if name is None and self.service is not None:
            # It may refuse to run twice, as one with a pid file does.
            self.stop()
            name = self._try_control(url, timeout, seconds)
        return name

    def _try_control(self, url: str, timeout: float, seconds: float) -> str | None:
        control = self._control = self._new_service(url)
        try:
            if control.why_not_up(timeout * START_TIMEOUTS):
                return None
            time.sleep(seconds)
            return control.name
        finally:
            control.stop()
            self._control = None

    def _new_service(self, url: str) -> Service:
        variables, self._latest = self._variables | {"DATABASE_URL": url}, new_command()
        service = Service(
            self._file.serve, variables, self._guard, self._latest, self._log, self._folder
        )
        self._watch(service.process.pid)
        return service

    def may_log_in_to(self, database: str) -> bool:
        """For another database of the user's server. The proxy cannot tell who is asking."""
        service = None if self._commands else self._control or self.service
        asker = service.name if service else self._latest
        return self._guard.may_log_in_to(asker, database)

    def stop(self) -> None:
        if self.service is not None:
            self.service.stop()
        self.service = None

    def close(self) -> None:
        self.stop()
        if (control := self._control) is not None:
            control.stop()
        for actor in list(self._commands):
            self.kill_command(actor)

    def run(
        self, actor: str, command: str, url: str, logs_output: bool = False, raced: bool = False
    ) -> Answer:
        name = self._latest = new_command()
        if raced:
            self.raced_commands.add(name)
        program = self._commands[actor] = shell_command(
            command,
            self._variables | {"DATABASE_URL": url},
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
