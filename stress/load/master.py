"""The master's side of a step: start the workers, keep them together, and collect their records."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]
from msgspec.structs import replace

from ...models.workload import Round, Workload
from ...targets.actor import START_TIMEOUTS
from .protocol import (
    ORDER,
    REPORT,
    Hello,
    Order,
    Plan,
    Poll,
    Problem,
    Report,
    RoundDone,
    Status,
    Stop,
    pack,
    unpack,
)
from .recording import Clock, Recording, WorkerLog

_POLL_SECONDS = 0.05
_LEAST_SILENCE = 5.0


@dataclass(frozen=True)
class Peer:
    """A worker, as the master knows it."""

    node: str
    #: Whether it reads the master's own clock, and whether it may be sent the database's password.
    shares_clock: bool
    trusted: bool
    #: Says how it ended, if that is known and it has.
    ending: Callable[[], str | None] = lambda: None


@dataclass
class _WorkerState:
    """What the master has heard from one worker during a step."""

    peer: Peer
    log: WorkerLog
    heard: float = field(default_factory=time.monotonic)
    status: Status | None = None
    done: RoundDone | None = None
    gone: bool = False
    #: Whether it has yet to answer a poll.
    polled: bool = False


class _Halt(Exception):
    """The step cannot go on; its recording says why."""


class Master:
    """Locust takes one handler for a type of message, so this passes each to the present step."""

    def __init__(self, runner: Any, admit: Callable[[str, Hello], None] = lambda *_: None) -> None:
        self._runner, self._admit = runner, admit
        self._step: StepRun | None = None
        runner.register_message(REPORT, self._on_report)

    def order(self, node: str, order: Order) -> None:
        self._runner.send_message(ORDER, pack(order), node)

    def begin(self, plan: Plan, workload: Workload, peers: Sequence[Peer], folder: Path) -> StepRun:
        self._step = StepRun(self.order, plan, workload, peers, folder)
        self._step.send_plans()
        return self._step

    def cut(self) -> None:
        """End the measuring now."""
        if self._step is not None:
            self._step.cut = True

    def _on_report(self, msg: Any, **_: Any) -> None:
        report, records = unpack(msg.data, Report)
        if isinstance(report, Hello):
            self._admit(msg.node_id, report)
        elif report is not None and self._step is not None:
            self._step.hear(msg.node_id, report, records)


class StepRun:
    def __init__(
        self,
        order: Callable[[str, Order], None],
        plan: Plan,
        workload: Workload,
        peers: Sequence[Peer],
        folder: Path,
    ) -> None:
        self.phase, self.cut = "starting", False
        self._order, self._plan, self._workload = order, plan, workload
        self._workers = {
            peer.node: _WorkerState(
                peer, WorkerLog(folder / f"{index}.records", None if peer.shares_clock else Clock())
            )
            for index, peer in enumerate(peers)
        }
        self.recording = Recording([worker.log for worker in self._workers.values()])
        self._round_done = Event()
        self._rounds = 0
        self._progressed = time.monotonic()

    def send_plans(self) -> None:
        share, more = divmod(self._plan.claimers, len(self._workers))
        for index, (node, worker) in enumerate(self._workers.items()):
            # Asked first, so that its clock is known from before its first operation.
            self._order(node, Poll(time.monotonic_ns()))
            first, users = index * share + min(index, more), share + (index < more)
            plan = replace(self._plan, worker=index + 1, users=users, first=first)
            if plan.scratch and not worker.peer.trusted:
                plan = replace(plan, url="")
            self._order(node, plan)

    def run(self, warmup: float, duration: float) -> Recording:
        poller, leader = gevent.spawn(self._poll), None
        try:
            self._until(lambda: self.cut or self.recording.users >= self._plan.claimers)
            self.phase = "warming up"
            leader = gevent.spawn(
                self._workload.lead, self._play, lambda: self.phase != "finishing"
            )
            self._pause(warmup, calls=self._plan.claimers if warmup else 0)
            self._measure(duration)
            self.phase = "finishing"
            self._tell_all(Stop())
            self._until(lambda: leader.dead and all(s.idle for s in self._statuses().values()))
            leader.get()
        except _Halt:
            pass
        finally:
            if leader is not None:
                leader.kill()
        # The polls go on, since closing many stores can take a while.
        self._close()
        poller.kill()
        return self.recording

    def hear(self, node: str, report: RoundDone | Status, records: bytes) -> None:
        if (worker := self._workers.get(node)) is None:
            return
        worker.heard = time.monotonic()
        if isinstance(report, RoundDone):
            worker.done = report
            self._round_done.set()
            return
        worker.polled = False
        if worker.log.clock is not None:
            worker.log.clock.note(report.asked, report.clock, time.monotonic_ns())
        if report.prefix != self._plan.prefix:
            return
        worker.status, recording = report, self.recording
        recording.problem = recording.problem or report.problem
        recording.records = sum(status.records for status in self._statuses().values())
        users = sum(status.users for status in self._statuses().values())
        recording.users = max(recording.users, users)
        if records:
            self._progressed = worker.heard
            try:
                with worker.log.path.open("ab") as file:
                    file.write(records)
            except OSError as error:
                folder = tempfile.gettempdir()
                self._give_up(f"Records were lost: {error.strerror} in {folder}. Set TMPDIR.")
        if report.closed:
            worker.log.made = report.records

    def _measure(self, duration: float) -> None:
        self.phase = "measuring"
        before, start = self._statuses(), time.monotonic_ns()
        try:
            self._pause(duration, calls=2 * self._plan.claimers + 2)
        finally:
            self.recording.window = start, time.monotonic_ns()
        for node, status in self._statuses().items():
            if node in before and (elapsed := status.clock - before[node].clock) > 0:
                self._workers[node].log.busy = min((status.busy - before[node].busy) / elapsed, 1)

    def _play(self, round: Round) -> list[Any]:
        self._rounds += 1
        workers = list(self._workers.values())
        with_users = [each for each in workers if each.status and each.status.users] or workers
        for worker in workers:
            own = Round(round.keys, round.endless, number=self._rounds)
            if worker in with_users:
                # The work beside the turns goes to another worker in each round.
                place = (with_users.index(worker) + self._rounds) % len(with_users)
                own.make = len(range(place, round.make, len(with_users)))
                own.look = round.look[place :: len(with_users)]
                own.calls = round.calls if place == 0 else []
            self._order(worker.peer.node, own)
        while not all(each.done and each.done.number == self._rounds for each in workers):
            self._round_done.clear()
            self._round_done.wait()
        made = [key for worker in workers if worker.done for key in worker.done.made]
        if not (round.keys or round.calls or made):
            # No users yet, or a store that fails to make anything.
            gevent.sleep(_POLL_SECONDS)
        return made

    def _poll(self) -> None:
        while True:
            gevent.sleep(_POLL_SECONDS)
            for worker in self._workers.values():
                if not worker.polled:
                    worker.polled = True
                    self._order(worker.peer.node, Poll(time.monotonic_ns()))

    def _close(self) -> None:
        poll = Poll(time.monotonic_ns(), "stuck" if self.recording.stuck else "unknown")
        self._tell_all(poll)
        while any(w.log.made is None and not w.gone for w in self._workers.values()):
            gevent.sleep(0.005)
            self._find_dead_workers()

    def _pause(self, seconds: float, calls: int) -> None:
        """Longer if need be, until so many calls have ended: a slow store still gets figures."""
        end, recording = time.monotonic() + seconds, self.recording
        enough = recording.records + calls if self._plan.rate is None else 0
        self._until(lambda: self.cut or (time.monotonic() >= end and recording.records >= enough))

    def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            gevent.sleep(0.01)
            self._find_dead_workers()
            # A slow operation is not stuck while others are being served ahead of it.
            timeout = self._plan.timeout
            if time.monotonic() - self._progressed > timeout:
                oldest = max((status.oldest for status in self._statuses().values()), default=0)
                self.recording.stuck = oldest > timeout * 1e9
            if self.recording.problem or self.recording.stuck:
                raise _Halt

    def _find_dead_workers(self) -> None:
        patience = self._plan.timeout * (START_TIMEOUTS if self.phase == "starting" else 1)
        patience = max(patience, _LEAST_SILENCE)
        for number, worker in enumerate(self._workers.values(), 1):
            if worker.gone or worker.log.made is not None:
                continue
            ending = worker.peer.ending()
            if ending is None and time.monotonic() - worker.heard > patience:
                ending = f"has not answered for {patience:g} s"
            if ending is not None:
                worker.gone = True
                self._give_up(
                    f"Worker {number} {ending}, and its last records are lost. If the store ended "
                    "or blocked it, --isolate will say where."
                )

    def _give_up(self, message: str) -> None:
        self.recording.problem = self.recording.problem or Problem(message)

    def _statuses(self) -> Mapping[str, Status]:
        return {node: each.status for node, each in self._workers.items() if each.status}

    def _tell_all(self, order: Order) -> None:
        for worker in self._workers.values():
            if not worker.gone:
                self._order(worker.peer.node, order)
