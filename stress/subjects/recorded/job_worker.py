"""A program that races the jobs of forked tests, one after another, until its input closes.

Its arguments are the run's folder, and the descriptor on which all workers listen.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from ....models.errors import UsageError
from ....targets.channel import Channel
from ....targets.database_copy import CopyError
from ....targets.database_kinds import kind_of, open_databases
from ....targets.database_source import DatabaseSource
from ....targets.recording.drivers import Origin
from ....targets.recording.instance import Opening
from ....targets.rows import Rows
from ....targets.secrets import hide, remember_credentials
from ....targets.workspace import workspace
from ..service.group_subject import GroupSubject
from .conclusion import RacedPair
from .in_process import InProcessSubject
from .pair_race import race_pair
from .request import RecordedPair
from .run_folder import Job, RunFolder


class _Worker(ExitStack):
    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self._folder, self._settings = folder, folder.settings()
        self._sources: dict[str, DatabaseSource] = {}
        #: By a server and a schema's file, the name of a scratch database that has those tables.
        self._templates: dict[tuple[str, Path], str] = {}

    def serve(self, channel: Channel) -> None:
        if not isinstance(job := channel.receive()[0], Job):
            return
        channel.send("begin")
        for key, pair in job.pairs.items():
            start = partial(self._started, job.origin, pair, channel.socket)
            result = race_pair(pair, start, job.origin.kind, self._settings.deadline)
            source = self._sources.get(self._server_for(job.origin))
            if source is not None and (outage := source.outage(result.reason)):
                # Whatever came of a server's death says nothing of the application.
                result.found, result.reason = [], outage.partition("\n")[0]
                self._folder.add_reason(outage)
            routes = pair[0].route, pair[1].route
            self._folder.save_pair(key, RacedPair(routes, pair[0] is pair[1], result))

    def _server_for(self, origin: Origin) -> str:
        chosen = self._settings.database
        return chosen if chosen and kind_of(chosen) == origin.kind else origin.server

    @contextmanager
    def _started(
        self, origin: Origin, pair: RecordedPair, forked_test: socket.socket, rows: Rows
    ) -> Iterator[GroupSubject]:
        settings, server = self._settings, self._server_for(origin)
        if server not in self._sources:
            self._sources[server] = self.enter_context(open_databases(server))
        source, file = self._sources[server], self._folder.schema_file(origin, rows.schema)
        if (server, file) not in self._templates:
            self._templates[server, file] = self._template(source, file)
        with ExitStack() as stack:
            database = stack.enter_context(source.scratch(self._templates[server, file]))
            (files := stack.enter_context(workspace()) / "files").mkdir()
            first = next(each.number for each in pair if each.rows is rows)
            opening = Opening(origin, database, files, settings.allow, first, settings.project)
            yield InProcessSubject(settings.race, source, stack, forked_test, opening, rows)

    def _template(self, source: DatabaseSource, file: Path) -> str:
        database = self.enter_context(source.scratch())
        try:
            source.copy({**database.environment, "DATABASE_URL": database.url}).load(file)
        except CopyError as error:
            raise UsageError(f"Its tables could not be made again, since {error}.") from None
        return source.parts_of(database.url)["name"]


def _work(folder: RunFolder, listener: socket.socket) -> None:
    def interrupt_at_end_of_input(thread: int) -> None:
        os.read(0, 1)
        signal.pthread_kill(thread, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    remember_credentials(os.environ)
    with suppress(KeyboardInterrupt), _Worker(folder) as worker:
        watching = partial(interrupt_at_end_of_input, threading.get_ident())
        threading.Thread(target=watching, daemon=True).start()
        while True:
            with listener.accept()[0] as connection:
                try:
                    worker.serve(Channel(connection))
                except ConnectionError:
                    folder.add_reason("A copy of a test's process ended before it was raced.")
                except Exception:
                    folder.add_reason(f"This is a bug in deadheat.\n{hide(traceback.format_exc())}")


if __name__ == "__main__":
    _work(RunFolder(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
