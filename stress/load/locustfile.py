"""The user classes under the `locust` command: each test is one step, checked at its end."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gevent  # type: ignore[import-untyped]
from locust.runners import MasterRunner, WorkerRunner

from ...models.contracts import CONTRACTS
from ...models.errors import UsageError
from ...models.history import Error
from ...models.load import WORKLOADS
from ...models.result import EXIT_CODES, conclude
from ...targets.environment import Environment
from ...targets.secrets import hide
from ...targets.target import Target, parse_target
from .audit import audit
from .director import Director, Worker
from .findings import finding_of
from .preparation import Preparation
from .station import Station
from .sweep import doubt_about
from .users import StoreUser

_log = logging.getLogger("deadheat")
_LONGEST = 1e9


def attach(environment: Any, classes: Sequence[type[StoreUser]]) -> None:
    user, runner = classes[0], environment.runner
    try:
        if len(classes) > 1:
            raise UsageError("A locustfile can have one of deadheat's users. Keep only one.")
        if not hasattr(user, "target"):
            raise UsageError(f'{user.__name__} needs a target, as in target = "store.py:Leases".')
        target = parse_target(user.target, user.headers)
    except UsageError as error:
        _log.error("%s", error)
        raise SystemExit(2) from None

    def count(op: str, nanoseconds: int, ok: Any, error: Error | None) -> None:
        outcome = ok.get("outcome") if type(ok) is dict else ok if type(ok) is bool else None
        environment.events.request.fire(
            request_type="deadheat",
            name=op if outcome is None else f"{op} {str(outcome).lower()}",
            response_time=nanoseconds / 1e6,
            response_length=0,
            exception=error and RuntimeError(hide(error.message).partition("\n")[0][:200]),
            context={},
        )

    if not isinstance(runner, MasterRunner):
        station = Station(environment, target, user.db, listener=count)
        environment.events.quit.add_listener(lambda **_: station.close())
    if not isinstance(runner, WorkerRunner):
        test = _Test(environment, user, target)
        environment.events.test_start.add_listener(test.start)
        # Before Locust kills the users, so that they finish their operations.
        environment.events.test_stopping.add_listener(test.finish)
        environment.events.quitting.add_listener(test.finish)


class _Test:
    def __init__(self, environment: Any, user: type[StoreUser], target: Target) -> None:
        self._environment, self._user, self._target = environment, user, target
        self._director = Director(environment.runner)
        self._running: Any = None
        self._checking: Any = None

    def start(self, **_: Any) -> None:
        user, runner = self._user, self._environment.runner
        try:
            with ExitStack() as stack:
                env = stack.enter_context(Environment(user.timeout, durable=True))
                choices = [user.db] if user.db else []
                inspected = env.examine(
                    self._target, choices, (), CONTRACTS[WORKLOADS[user.workload]], "postgres"
                )
                preparation = Preparation(env, inspected, user.workload, user.isolate)
                self._plan, _database = stack.enter_context(
                    preparation.step(inspected.sources[0], 0, None)
                )
                self._folder = Path(tempfile.mkdtemp(dir=env.folder))
                self._stack = stack.pop_all()
        except UsageError as error:
            _log.error("%s", hide(str(error)))
            self._environment.process_exit_code = 2
            gevent.spawn(runner.quit)
            return
        workers = [Worker("local", True, True)]
        if isinstance(runner, MasterRunner):
            # Each worker has the locustfile, and so the password of any server but a private one.
            private = inspected.sources[0].is_ours
            workers = [Worker(client.id, False, private) for client in runner.clients.ready]
        self._step = self._director.step(self._plan, workers, self._folder)
        self._step.begin()
        self._running = gevent.spawn(self._step.run, 0, _LONGEST)

    def finish(self, **_: Any) -> None:
        if self._running is not None:
            running, self._running = self._running, None
            self._checking = gevent.spawn(self._check, running)
        if self._checking is not None:
            self._checking.join()

    def _check(self, running: Any) -> None:
        # Until the check says otherwise, nothing is known.
        before = self._environment.process_exit_code
        self._environment.process_exit_code = EXIT_CODES["inconclusive"]
        plan, out = self._plan, Path(self._user.out)
        history = out / f"locust-{plan.database}-{plan.workload}.history.jsonl"
        with self._stack:
            self._step.cut()
            recording = running.get()
            out.mkdir(parents=True, exist_ok=True)
            history.unlink(missing_ok=True)
            found = audit(plan, recording, history, self._folder)
        doubt = doubt_about(plan.workload, recording.users, found)
        if not found.whole:
            doubt = recording.problem.message if recording.problem else "Records were lost."
        result = conclude(
            "load",
            self._target.name,
            plan.profile,
            [CONTRACTS[WORKLOADS[plan.workload]]],
            [found.run],
            [finding_of(violation, plan) for violation in found.violations.values()],
            reasons=[hide(doubt)] if doubt else [],
        )
        for finding in result.findings:
            _log.error("FAIL %s: %s", finding.invariant, ascii(finding.summary)[1:-1])
        for reason in result.reasons:
            _log.warning("Not settled: %s", reason)
        kept = f"; the history is {history}" if found.whole else ""
        _log.info("%s: %d operations checked%s", result.verdict.upper(), found.run.operations, kept)
        self._environment.process_exit_code = EXIT_CODES[result.verdict] or before
