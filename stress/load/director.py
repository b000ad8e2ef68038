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

from ...targets.actor import START_TIMEOUTS
from .protocol import (
    IN_ROUNDS,
    ORDER,
    REPORT,
    Arrival,
    Hello,
    Order,
    Plan,
    Poll,
    Problem,
    Report,
    Round,
    Status,
    Stop,
    pack,
    unpack,
)
from .recording import Clock, Recording, Track
from .rounds import conduct

_POLL_SECONDS = 0.05
_LEAST_SILENCE = 5.0


@dataclass(frozen=True)
class Worker:
    node: str
    #: Whether it reads the master's own clock, and whether it may be sent the database's password.
    shares_clock: bool
    trusted: bool
    #: Says how it ended, if that is known and it has.
    ending: Callable[[], str | None] = lambda: None


@dataclass
class _Post:
    """What the master knows of one worker during a step."""

    worker: Worker
    track: Track
    heard: float = field(default_factory=time.monotonic)
    status: Status | None = None
    arrival: Arrival | None = None
    gone: bool = False
    polled: bool = False


class _Halt(Exception):
    pass


class Director:
    def __init__(self, runner: Any, greet: Callable[[str, Hello], None] | None = None) -> None:
        self._runner, self._greet = runner, greet
        self._step: Step | None = None
        runner.register_message(REPORT, self._on_report)

    def order(self, node: str, order: Order) -> None:
        self._runner.send_message(ORDER, pack(order), node)

    def step(self, plan: Plan, workers: Sequence[Worker], folder: Path) -> Step:
        self._step = Step(self, plan, workers, folder)
        return self._step

    def _on_report(self, msg: Any, **_: Any) -> None:
        report, records = unpack(msg.data, Report)
        if isinstance(report, Hello):
            if self._greet is not None:
                self._greet(msg.node_id, report)
        elif report is not None and self._step is not None:
            self._step.hear(msg.node_id, report, records)


class Step:
    def __init__(
        self, director: Director, plan: Plan, workers: Sequence[Worker], folder: Path
    ) -> None:
        self.phase = "starting"
        self._director, self._plan = director, plan
        self._posts = {
            worker.node: _Post(
                worker, Track(folder / f"{index}.records", None if worker.shares_clock else Clock())
            )
            for index, worker in enumerate(workers)
        }
        self.recording = Recording([post.track for post in self._posts.values()])
        self._cut = False
        self._arrived = Event()
        self._rounds = 0
        self._progressed = time.monotonic()

    def cut(self) -> None:
        """End the measuring now."""
        self._cut = True

    def begin(self) -> None:
        self._poller = gevent.spawn(self._poll)
        share, more = divmod(self._plan.claimers, len(self._posts))
        for index, post in enumerate(self._posts.values()):
            # Asked first, so that its clock is known from before its first operation.
            self._director.order(post.worker.node, Poll(time.monotonic_ns()))
            plan = replace(
                self._plan,
                worker=index + 1,
                users=share + (index < more),
                first=index * share + min(index, more),
            )
            if plan.scratch and not post.worker.trusted:
                plan = replace(plan, url="")
            self._director.order(post.worker.node, plan)

    def run(self, warmup: float, duration: float) -> Recording:
        conductor = None
        try:
            self._until(lambda: self._cut or self.recording.users >= self._plan.claimers)
            self.phase = "warming up"
            conductor = gevent.spawn(self._conduct)
            self._pause(warmup, calls=self._plan.claimers if warmup else 0)
            self._measure(duration)
            self.phase = "finishing"
            self._tell_all(Stop())
            self._until(lambda: conductor.dead and all(s.idle for s in self._statuses().values()))
            conductor.get()
        except _Halt:
            pass
        finally:
            if conductor is not None:
                conductor.kill()
        # The polls go on, since closing many stores can take a while.
        self._close()
        self._poller.kill()
        return self.recording

    def hear(self, node: str, report: Arrival | Status, records: bytes) -> None:
        if (post := self._posts.get(node)) is None:
            return
        post.heard = time.monotonic()
        if isinstance(report, Arrival):
            post.arrival = report
            self._arrived.set()
            return
        post.polled = False
        if post.track.clock is not None:
            post.track.clock.note(report.asked, report.clock, time.monotonic_ns())
        if report.prefix != self._plan.prefix:
            return
        post.status, recording = report, self.recording
        recording.problem = recording.problem or report.problem
        recording.records = sum(status.records for status in self._statuses().values())
        users = sum(status.users for status in self._statuses().values())
        recording.users = max(recording.users, users)
        if records:
            self._progressed = post.heard
            try:
                with post.track.path.open("ab") as file:
                    file.write(records)
            except OSError as error:
                folder = tempfile.gettempdir()
                self._give_up(f"Records were lost: {error.strerror} in {folder}. Set TMPDIR.")
        if report.closed:
            post.track.made = report.records

    def _measure(self, duration: float) -> None:
        self.phase = "measuring"
        before, start = self._statuses(), time.monotonic_ns()
        try:
            self._pause(duration, calls=2 * self._plan.claimers + 2)
        finally:
            self.recording.window = start, time.monotonic_ns()
        for node, status in self._statuses().items():
            if node in before and (elapsed := status.clock - before[node].clock) > 0:
                self._posts[node].track.busy = min((status.busy - before[node].busy) / elapsed, 1)

    def _conduct(self) -> None:
        if self._plan.workload in IN_ROUNDS:
            conduct(self._plan, self._play, lambda: self.phase != "finishing")
        else:
            self._tell_all(Round())

    def _play(self, round: Round) -> list[Any]:
        self._rounds += 1
        posts = list(self._posts.values())
        staffed = [post for post in posts if post.status and post.status.users] or posts
        for post in posts:
            own = Round(self._rounds, round.subjects)
            if post in staffed:
                place = (staffed.index(post) + self._rounds) % len(staffed)
                own.make = len(range(place, round.make, len(staffed)))
                if place == 0:
                    own.advance, own.look = round.advance, round.look
            self._director.order(post.worker.node, own)
        while not all(post.arrival and post.arrival.number == self._rounds for post in posts):
            self._arrived.clear()
            self._arrived.wait()
        made = [each for post in posts if post.arrival for each in post.arrival.made]
        if not (round.subjects or round.advance or made):
            # No users yet, or a store that fails to make anything.
            gevent.sleep(_POLL_SECONDS)
        return made

    def _poll(self) -> None:
        while True:
            gevent.sleep(_POLL_SECONDS)
            for post in self._posts.values():
                if not post.polled:
                    post.polled = True
                    self._director.order(post.worker.node, Poll(time.monotonic_ns()))

    def _close(self) -> None:
        poll = Poll(time.monotonic_ns(), "stuck" if self.recording.stuck else "unknown")
        self._tell_all(poll)
        while any(p.track.made is None and not p.gone for p in self._posts.values()):
            gevent.sleep(0.005)
            self._count_heads()

    def _pause(self, seconds: float, calls: int) -> None:
        """Longer if need be, until so many calls have ended: a slow store still gets figures."""
        end, recording = time.monotonic() + seconds, self.recording
        enough = recording.records + calls if self._plan.rate is None else 0
        self._until(lambda: self._cut or (time.monotonic() >= end and recording.records >= enough))

    def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            gevent.sleep(0.01)
            self._count_heads()
            # A slow operation is not stuck while others are being served ahead of it.
            timeout = self._plan.timeout
            if time.monotonic() - self._progressed > timeout:
                oldest = max((status.oldest for status in self._statuses().values()), default=0)
                self.recording.stuck = oldest > timeout * 1e9
            if self.recording.problem or self.recording.stuck:
                raise _Halt

    def _count_heads(self) -> None:
        patience = self._plan.timeout * (START_TIMEOUTS if self.phase == "starting" else 1)
        patience = max(patience, _LEAST_SILENCE)
        for number, post in enumerate(self._posts.values(), 1):
            if post.gone or post.track.made is not None:
                continue
            ending = post.worker.ending()
            if ending is None and time.monotonic() - post.heard > patience:
                ending = f"has not answered for {patience:g} s"
            if ending is not None:
                post.gone = True
                self._give_up(
                    f"Worker {number} {ending}, and its last records are lost. If the store ended "
                    "or blocked it, --isolate will say where."
                )

    def _give_up(self, message: str) -> None:
        self.recording.problem = self.recording.problem or Problem(message)

    def _statuses(self) -> Mapping[str, Status]:
        return {node: post.status for node, post in self._posts.items() if post.status is not None}

    def _tell_all(self, order: Order) -> None:
        for post in self._posts.values():
            if not post.gone:
                self._director.order(post.worker.node, order)
