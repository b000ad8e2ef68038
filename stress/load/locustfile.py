"""The user classes under the `locust` command: each test is one step, checked at its end."""

from __future__ import annotations

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gevent  # type: ignore[import-untyped]
from locust.runners import MasterRunner, WorkerRunner

from ...models.contracts import WORKLOADS
from ...models.errors import UsageError
from ...models.history import Error
from ...models.result import EXIT_CODES, conclude
from ...targets.environment import Environment
from ...targets.secrets import hide
from ...targets.target import Target, parse_target
from .audit import audit
from .findings import finding_of
from .master import Master, Peer
from .preparation import Preparation
from .protocol import Layout
from .user_group import StoreUser
from .worker import Worker

_log = logging.getLogger("deadheat")
_LONGEST = 1e9
#: A test has one database, and this is the one for a target that names several.
_DEFAULT_DATABASE = "postgres"


def attach(environment: Any, **_: Any) -> None:
    """Listens for Locust's `init` event, which only the `locust` command fires."""
    if not (classes := [each for each in environment.user_classes if issubclass(each, StoreUser)]):
        return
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
        worker = Worker(environment, Layout(target, server=user.db), listener=count)
        environment.events.quit.add_listener(lambda **_: worker.close())
    if not isinstance(runner, WorkerRunner):
        test = _Test(environment, user, target)
        environment.events.test_start.add_listener(test.start)
        # Before Locust kills the users, so that they finish their operations.
        environment.events.test_stopping.add_listener(test.finish)
        environment.events.quitting.add_listener(test.finish)


class _Test:
    def __init__(self, environment: Any, user: type[StoreUser], target: Target) -> None:
        self._environment, self._user, self._target = environment, user, target
        self._master = Master(environment.runner)
        self._running: Any = None
        self._checking: Any = None

    def start(self, **_: Any) -> None:
        user, runner = self._user, self._environment.runner
        try:
            with ExitStack() as stack:
                env = stack.enter_context(Environment(user.timeout, durable=True))
                choices = [user.db] if user.db else []
                contract = WORKLOADS[user.workload]
                inspected = env.examine(self._target, choices, (), contract, _DEFAULT_DATABASE)
                preparation = Preparation(env, inspected, user.workload, user.isolate)
                self._plan = stack.enter_context(preparation.step(inspected.sources[0], 0, None))[0]
                self._workload = self._plan.workload_of(preparation.contract)
                self._folder = Path(tempfile.mkdtemp(dir=env.folder))
                self._stack = stack.pop_all()
        except UsageError as error:
            _log.error("%s", hide(str(error)))
            self._environment.process_exit_code = 2
            gevent.spawn(runner.quit)
            return
        peers = [Peer("local", True, True)]
        if isinstance(runner, MasterRunner):
            # Each worker has the locustfile, and so the password of any server but a private one.
            private = inspected.sources[0].is_ours
            peers = [Peer(client.id, False, private) for client in runner.clients.ready]
        step = self._master.begin(self._plan, self._workload, peers, self._folder)
        self._running = gevent.spawn(step.run, 0, _LONGEST)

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
        plan, workload, out = self._plan, self._workload, Path(self._user.out)
        history = out / f"locust-{plan.database}-{plan.workload}.history.jsonl"
        with self._stack:
            self._master.cut()
            recording = running.get()
            out.mkdir(parents=True, exist_ok=True)
            history.unlink(missing_ok=True)
            found = audit(plan, workload, recording, history, self._folder)
        doubt = found.doubt(recording.users)
        if not found.whole:
            doubt = recording.problem.message if recording.problem else "Records were lost."
        result = conclude(
            "load",
            self._target.name,
            plan.profile,
            [workload.contract],
            [found.run],
            [finding_of(violation, plan, workload) for violation in found.violations.values()],
            reasons=[hide(doubt)] if doubt else [],
        )
        for finding in result.findings:
            _log.error("FAIL %s: %s", finding.invariant, ascii(finding.summary)[1:-1])
        for reason in result.reasons:
            _log.warning("Not settled: %s", reason)
        kept = f"; the history is {history}" if found.whole else ""
        _log.info("%s: %d operations checked%s", result.verdict.upper(), found.run.operations, kept)
        self._environment.process_exit_code = EXIT_CODES[result.verdict] or before
