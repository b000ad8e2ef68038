"""More workers, each in a process of its own, that take pairs from the first worker.

A forked worker only ever saves time. If anything goes wrong in one, its results are dropped, and
the first worker races those pairs itself. So each error that the user sees comes from that one.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from ....targets.channel import Channel
from ....targets.database_source import DatabaseSource
from ....targets.processes import Fork
from .isolation import Isolation, NotIsolated
from .pair_search import PairResult
from .worker import Plan, Worker

_INDEX = struct.Struct("I")
#: How long a forked worker gets to stop its service and drop its database.
_SECONDS_TO_STOP = 15


class PairQueue:
    """A file of indexes. Forked processes share its position, so each index is read only once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def fill(self) -> None:
        self._file.write(b"".join(map(_INDEX.pack, range(len(self._plan.pairs)))))
        self._file.seek(0)

    def results(self, worker: Worker) -> Iterator[tuple[int, PairResult | None]]:
        """Race pairs for as long as there are any. One that must be raced on a quiet machine
        has no result. If it was sampled it empties the queue, since the others are likely to be."""
        for index, result in worker.race(self._indexes()):
            worker.subject.refuse_sharing()
            is_dropped = result.needs_a_quiet_machine and not self._plan.is_overdue
            if is_dropped and (result.run.bursts or result.only_sampled):
                self._file.seek(0, os.SEEK_END)
            yield index, None if is_dropped else result

    def _indexes(self) -> Iterator[int]:
        while not self._plan.is_overdue and (data := self._file.read(_INDEX.size)):
            yield _INDEX.unpack(data)[0]

    def close(self) -> None:
        self._file.close()


@dataclass
class _ForkedWorker:
    process: Fork
    channel: Channel
    #: Whether its instance is up, so that it may have taken a pair.
    is_ready: bool = False
    has_ended: bool = False
    #: Whether it has ended in good order, which is what makes its results count.
    is_done: bool = False
    results: dict[int, PairResult | None] = field(default_factory=dict)


class ForkedWorkers:
    """Make them before any thread is started, since they are forked. They wait for `start`."""

    def __init__(self, count: int, kind: type[Worker], plan: Plan, source: DatabaseSource) -> None:
        self._plan, self.queue = plan, PairQueue(plan)
        self.workers: list[_ForkedWorker] = []
        for _ in range(count):
            ours, theirs = Channel.pair()
            inherited = [ours, *(each.channel for each in self.workers)]
            process = Fork(partial(_work, kind, plan, source, self.queue, theirs, inherited))
            self.workers.append(_ForkedWorker(process, ours))
            theirs.close()

    def start(self, learnt: Hashable) -> None:
        """`learnt` is that of the first worker."""
        self.queue.fill()
        for worker in self.workers[: len(self._plan.pairs) - 1]:
            with suppress(OSError):
                worker.channel.send("start", learnt, self._plan.pairs)

    def results(self) -> dict[int, PairResult | None]:
        """By the pairs' indexes, all that have come and have not been dropped. It does not wait."""
        for worker in self.workers:
            while not worker.has_ended and worker.channel.ready(0):
                kind, *content = worker.channel.receive()
                worker.is_ready |= kind == "ready"
                worker.is_done |= kind == "done"
                worker.has_ended = kind == "gone"
                if kind == "result":
                    worker.results[content[0]] = content[1]
                elif kind == "shared":
                    raise NotIsolated(content[0])
        counted = (each for each in self.workers if each.is_done or not each.has_ended)
        return {index: result for each in counted for index, result in each.results.items()}

    def dismiss_unready(self) -> None:
        """Once the queue is empty, a worker that is still setting up is not worth waiting for."""
        for worker in self.workers:
            if not worker.is_ready:
                with suppress(OSError):
                    worker.channel.socket.shutdown(socket.SHUT_WR)

    @property
    def have_ended(self) -> bool:
        return all(worker.has_ended for worker in self.workers)

    def close(self) -> None:
        for worker in self.workers:
            worker.channel.close()
        for worker in self.workers:
            worker.process.stop(_SECONDS_TO_STOP)
        self.workers = []
        self.queue.close()


def _work(
    kind: type[Worker],
    plan: Plan,
    source: DatabaseSource,
    queue: PairQueue,
    channel: Channel,
    inherited: list[Channel],
) -> None:
    """The whole life of a forked worker's process."""
    for each in inherited:
        each.close()
    # Ctrl-C reaches every process of the command, but it is the parent that stops the workers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if (message := channel.receive())[0] != "start":
        return
    _, learnt, plan.pairs = message
    isolation, why_shared = Isolation(watches=True), None
    with suppress(Exception, KeyboardInterrupt), ExitStack() as stack:
        try:
            _stop_when_closed(channel)
            worker = kind(plan, source, stack, [], isolation)
            if worker.learnt == learnt:
                _race_pairs(worker, queue, channel)
        except NotIsolated as error:
            why_shared = str(error)
        finally:
            # Nothing may interrupt the cleaning up.
            signal.signal(signal.SIGUSR1, lambda *_: None)
    if why_shared := why_shared or isolation.why_shared():
        with suppress(OSError):
            channel.send("shared", why_shared)


def _race_pairs(worker: Worker, queue: PairQueue, channel: Channel) -> None:
    worker.subject.refuse_sharing()
    channel.send("ready")
    has_raced = False
    for index, result in queue.results(worker):
        channel.send("result", index, result)
        has_raced = True
    if has_raced and worker.subject.stuck_trial is None:
        worker.listen_before_a_pass()
    worker.subject.refuse_sharing()
    channel.send("done")


def _stop_when_closed(channel: Channel) -> None:
    """Interrupt this thread once the parent closes its end, which it also does by being killed."""
    thread = threading.get_ident()

    def watch() -> None:
        channel.receive()
        signal.pthread_kill(thread, signal.SIGUSR1)
        time.sleep(_SECONDS_TO_STOP)
        os._exit(0)

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
