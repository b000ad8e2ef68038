"""`pytest --deadheat-race`: race the requests that the tests make in process, while they go on."""

from __future__ import annotations

import math
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from ..models.errors import UsageError
from ..models.result import EXIT_CODES, Result
from ..reports.files import prepare_folder, write_reports
from ..reports.terminal import render
from ..reports.text import printable
from ..stress.findings.accepted import AcceptedFile
from ..stress.subjects.calls.settings import RaceSettings
from ..stress.subjects.recorded.conclusion import conclude_recorded, names_of_raced
from ..stress.subjects.recorded.in_process import TERMS
from ..stress.subjects.recorded.pair_race import MOST_SCHEDULES
from ..stress.subjects.recorded.recorder import Recorder
from ..stress.subjects.recorded.replays import write_replay
from ..stress.subjects.recorded.request import RecordedRequest, Sighting
from ..stress.subjects.recorded.run_folder import RunFolder, RunSettings
from ..stress.subjects.service.pair_search import Found
from ..stress.subjects.service.replay_names import ReplayNames
from ..targets import cores
from ..targets.database_kinds import kind_of
from ..targets.guard.allow import parse_allow
from ..targets.processes import PYTHON_MODULE, Program
from ..targets.recording.forked_test import short_path
from ..targets.workspace import workspace
from .options import INTERRUPTED
from .plugin_gate import setting

ACCEPTED = "deadheat.accepted.toml"
_WORKER = "deadheat.stress.subjects.recorded.job_worker"
#: By default. Each takes about ten connections of the tests' server.
_MOST_WORKERS = 8
#: A fork holds on to memory while it waits for a worker, so the tests get only this far ahead.
_FORKS_PER_WORKER = 3
_SECONDS_TO_STOP, _POLL_SECONDS = 20, 0.02
_FOLDER = "deadheat_folder"
_NO_REQUEST = (
    "The tests made no request through Django's, Flask's or Starlette's test client, or httpx's "
    "ASGI transport. For a service that they reach over HTTP, use record in a race file."
)
_ALLOWED = "The run was allowed {}. What it changed there was neither restored nor compared."
_NO_SQL = "None of its SQL was seen."
_NO_RESULT = "A worker ended before all pairs had been raced."


class Recording:
    """The part in each process that runs tests."""

    def __init__(self, recorder: Recorder, folder: RunFolder, workers: int) -> None:
        self._recorder, self._most_forks = recorder, workers * _FORKS_PER_WORKER
        recorder.start(folder)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._recorder.begin_test(item.nodeid)
        result = yield
        self._recorder.tell_sightings()
        # Between tests, where no test's own clock is running.
        self._wait(self._most_forks)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """The last test's teardown may stop the database's server, which the workers still use."""
        if nextitem is None and self._recorder.uses_a_server:
            if item.config.pluginmanager.hasplugin("timeout"):
                item.ihook.pytest_timeout_cancel_timer(item=item)
            self._wait(0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._recorder.tell_sightings()
            # pytest's own KeyboardInterrupt, as after -x, is a subclass.
            if type(sys.exception()) is not KeyboardInterrupt:
                self._wait(0)

    def pytest_unconfigure(self) -> None:
        for fork in self._recorder.forks:
            fork.stop(_POLL_SECONDS)

    def _wait(self, most: int) -> None:
        forks = self._recorder.forks
        while True:
            forks[:] = [each for each in forks if each.wait(0) is None]
            if len(forks) <= most:
                return
            forks[0].wait(_POLL_SECONDS)


class Run(ExitStack):
    """The part in pytest's first process: the workers, and the result."""

    def __init__(self, config: pytest.Config, why_no_sql: str) -> None:
        super().__init__()
        self._why_no_sql = why_no_sql
        self._config, self._variables = config, dict(os.environ)
        self._out = Path(
            os.path.relpath(config.rootpath / ".deadheat", config.invocation_params.dir)
        )
        self._accepted = AcceptedFile(self._out.with_name(ACCEPTED))
        self._result: Result | None = None
        self._problem = ""
        settings = self._settings()
        prepare_folder(self._out)
        self.folder = RunFolder(self.enter_context(workspace()))
        self.folder.save_settings(settings)
        # Only the workers keep it open, so that no job waits if they have all gone.
        with socket.socket(socket.AF_UNIX) as listener, short_path(self.folder.address) as address:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            command = [*PYTHON_MODULE, _WORKER, str(self.folder.path), str(listener.fileno())]
            for _ in range(workers_for(config)):
                worker = Program(command, stdout=subprocess.DEVNULL, pass_fds=[listener.fileno()])
                self.callback(worker.stop, _SECONDS_TO_STOP, b"\n")

    def _settings(self) -> RunSettings:
        config, option = self._config, self._config.getoption
        database, budget = setting(config, "db") or None, option("deadheat_budget")
        if database is not None:
            kind_of(database)
        race = RaceSettings(
            labels={},
            terms=TERMS,
            timeout=option("deadheat_timeout"),
            preemptions=option("deadheat_preemptions") or 2,
            most_schedules=math.inf if option("deadheat_preemptions") else MOST_SCHEDULES,
            budget=budget,
            ignored=self._accepted.ignored,
        )
        allow = parse_allow(setting(config, "allow"), config.rootpath)
        deadline = time.monotonic() + (budget or math.inf)
        return RunSettings(race, database, allow, config.invocation_params.dir, deadline)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_FOLDER] = str(self.folder.path)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus in (pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.USAGE_ERROR):
            return
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(self._config.invocation_params.dir)
                self._result = self._conclude(exitstatus == pytest.ExitCode.INTERRUPTED)
                code = EXIT_CODES[self._result.verdict]
                write_reports(self._result, self._out)
        except UsageError as error:
            self._problem, code = str(error), pytest.ExitCode.USAGE_ERROR
        session.exitstatus = exitstatus or code

    def _conclude(self, was_interrupted: bool) -> Result:
        pairs, sightings, reasons = (
            self.folder.pairs(),
            self.folder.sightings(),
            self.folder.reasons(),
        )
        if was_interrupted:
            reasons.append(INTERRUPTED)
        elif not sightings:
            reasons.append(_NO_REQUEST)
        elif not any(each.sent_sql for each in sightings):
            reasons.append(self._why_no_sql)
            sightings = [Sighting(it.route, it.succeeded, _NO_SQL) for it in sightings]
        elif not (reasons or all(each.result for each in pairs)):
            reasons.append(_NO_RESULT)
        found = [it for each in pairs if each.result for it in each.result.found]
        found.sort(key=lambda each: each.severity)
        allowed = ", ".join(self.folder.settings().allow.entries)
        notes = self.folder.notes() + [_ALLOWED.format(allowed)] * bool(allowed)
        accept = self._config.getoption("deadheat_accept")
        findings = self._accepted.sort([it.finding for it in found], names_of_raced(pairs), accept)
        result = conclude_recorded("race", "pytest", 0, sightings, pairs, findings, reasons, notes)
        result.seed = None
        names = ReplayNames(self._out, "pytest")
        for each in found:
            test = os.path.relpath(self._config.rootpath / _test_of(each).partition("::")[0])
            test += "".join(_test_of(each).partition("::")[1:])
            each.finding.command = shlex.join(["pytest", "--deadheat-race", test])
            write_replay(each, test, names.path_for(each), self._variables, apart=True)
        return result

    def pytest_unconfigure(self) -> None:
        """After pytest's own last line, so that the last word is the verdict."""
        self.close()
        if self._result is not None:
            sys.stdout.write(render(self._result, sys.stdout, self._out))
        if self._problem:
            print(f"deadheat: {printable(self._problem)}", file=sys.stderr)


def _test_of(found: Found) -> str:
    request = found.group.calls[0]
    assert isinstance(request, RecordedRequest)
    return request.origin


def workers_for(config: pytest.Config) -> int:
    return config.getoption("deadheat_workers") or min(len(cores.usable()), _MOST_WORKERS)


def configure(config: pytest.Config, recorder: Recorder) -> None:
    if hasattr(config, "workerinput"):
        folder = RunFolder(Path(config.workerinput[_FOLDER]))
    else:
        try:
            run = Run(config, recorder.why_no_sql)
        except UsageError as error:
            raise pytest.UsageError(printable(str(error))) from None
        config.pluginmanager.register(run, "deadheat-run")
        folder = run.folder
    config.pluginmanager.register(
        Recording(recorder, folder, workers_for(config)), "deadheat-record"
    )
