"""From an empty database to the state that every trial starts in: `setup`, `seed` and `before`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....models.errors import UsageError
from ....targets.database_source import DatabaseSource, SqlError, SqlSession
from ....targets.guard.file_use import FileUse
from ...oracles.serial.answers import Answer
from ..calls.subject import SETUP
from ..calls.trial import brief
from .application import Application
from .race_file import RaceFile
from .setup_cache import SetupCache
from .setup_reuse import SetupReuse


class SetUp:
    def __init__(
        self,
        file: RaceFile,
        application: Application,
        source: DatabaseSource,
        sql: SqlSession,
        cache: SetupCache,
    ) -> None:
        self._file, self._application, self._sql = file, application, sql
        self._reuse = SetupReuse(file, application, source, sql, cache)

    def make_tables(self) -> None:
        self._application.stop()
        if self._file.setup:
            self._reuse.run_or_reuse(self._run_setup)

    def _run_setup(self, use: FileUse | None) -> None:
        file, application = self._file, self._application
        job = partial(application.run, SETUP, file.setup, logs_output=True, use=use)
        self._must_succeed("setup", job, seconds=file.setup_timeout)
        if not self._sql.has_tables():
            raise UsageError(
                "setup made no table. It must use the database in $DATABASE_URL."
                f"{application.end_of_log()}"
            )

    def fill_tables(self) -> None:
        """This leaves the service running."""
        application = self._application
        # Without a set-up, it is the service that makes the tables.
        steps = [self._seed, application.start]
        for step in steps if self._file.setup else steps[::-1]:
            step()
        for call in self._file.before:
            if call.run:
                job = partial(application.run, SETUP, call.run)
                answer = self._must_succeed(call.label, job, seconds=self._file.setup_timeout)
                application.client.keep(call, answer)
            else:
                send = partial(
                    application.client.send_and_keep, call, application.instances[0].port
                )
                self._must_succeed(call.label, send, call.expect)
        application.stand_ins.await_the_set_up(bool(self._file.before))
        for call in (call for call in self._file.request if not call.run):
            application.client.prepare(call, application.instances[0].port)

    def _seed(self) -> None:
        try:
            self._sql.run_script(self._application.scope().text(self._file.seed))
        except SqlError as error:
            if self._file.setup or self._sql.has_tables():
                raise UsageError(f"seed failed: {error}. Correct its SQL.") from None
            raise UsageError(
                f"seed failed: {error}. The database has no tables. Make them in setup, or see "
                f"that the service uses $DATABASE_URL.{self._application.end_of_log()}"
            ) from None

    def _must_succeed(
        self, what: str, job: Callable[[], Answer], expect: int | None = None, seconds: float = 0
    ) -> Answer:
        answer, log = self._application.alone(what, job, seconds), self._application.end_of_log
        if not isinstance(answer, Answer):
            raise UsageError(f"{what} failed: {answer}{log()}")
        if not (answer.succeeded if expect is None else answer.status == str(expect)):
            raise UsageError(f"{what} failed: {brief(answer)}{log()}")
        return answer
