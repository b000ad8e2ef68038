"""Helpers: more workers, each in a process of its own, that take pairs from the first worker.

A helper only ever saves time. If anything goes wrong in one, its results are dropped, and the first
worker races those pairs itself. So each error that the user sees comes from that one.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from ....targets.channel import Channel
from ....targets.database_source import DatabaseSource
from ....targets.processes import Fork
from .isolation import Isolation
from .worker import PairResult, Plan, Worker

_INDEX = struct.Struct("I")
#: How long a helper gets to stop its service and drop its database.
_SECONDS_TO_STOP = 15


class NotIsolated(Exception):
    """The instances may have seen each other, so nothing counts that was raced side by side."""


class PairQueue:
    """A file of indexes. Forked processes share its position, so each index is read only once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.write(b"".join(map(_INDEX.pack, range(len(plan.pairs)))))
        self._file.seek(0)

    def results(self, worker: Worker) -> Iterator[tuple[int, PairResult]]:
        """Race pairs for as long as there are any. The first that must be raced on a quiet machine
        empties the queue, since the others are likely to be the same."""
        while not self._plan.is_overdue and (data := self._file.read(_INDEX.size)):
            [index] = _INDEX.unpack(data)
            result = worker.race(self._plan.pairs[index])
            if why := worker.subject.why_shared():
                raise NotIsolated(why)
            if result.needs_a_quiet_machine and not self._plan.is_overdue:
                self._file.seek(0, os.SEEK_END)
            else:
                yield index, result

    def close(self) -> None:
        self._file.close()


@dataclass
class _Helper:
    process: Fork
    channel: Channel
    #: Whether its instance is up, so that it may have taken a pair.
    is_ready: bool = False
    has_ended: bool = False
    #: Whether it has ended in good order, which is what makes its results count.
    is_done: bool = False
    results: dict[int, PairResult] = field(default_factory=dict)

    def dismiss(self) -> None:
        with suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_WR)


class Helpers:
    """Make them before any thread is started, since they are forked. They wait for `start`."""

    def __init__(self, count: int, plan: Plan, source: DatabaseSource) -> None:
        self.queue = PairQueue(plan)
        self._helpers: list[_Helper] = []
        for _ in range(count):
            ours, theirs = Channel.pair()
            inherited = [ours, *(each.channel for each in self._helpers)]
            process = Fork(partial(_help, plan, source, self.queue, theirs, inherited))
            self._helpers.append(_Helper(process, ours))
            theirs.close()

    def __len__(self) -> int:
        return len(self._helpers)

    def start(self, late_calls: Collection[str]) -> None:
        """`late_calls` are the labels of the calls that are known to send SQL after their reply."""
        for helper in self._helpers:
            with suppress(OSError):
                helper.channel.send("start", set(late_calls))

    def results(self) -> dict[int, PairResult]:
        """By the pairs' indexes, all that have come and have not been dropped. It does not wait."""
        for helper in self._helpers:
            while not helper.has_ended and helper.channel.ready(0):
                kind, *content = helper.channel.receive()
                helper.is_ready |= kind == "ready"
                helper.is_done |= kind == "done"
                helper.has_ended = kind == "gone"
                if kind == "result":
                    helper.results[content[0]] = content[1]
                elif kind == "shared":
                    raise NotIsolated(content[0])
        counted = (each for each in self._helpers if each.is_done or not each.has_ended)
        return {index: result for each in counted for index, result in each.results.items()}

    def dismiss_unready(self) -> None:
        """Once the queue is empty, a helper that is still setting up is not worth waiting for."""
        for helper in self._helpers:
            if not helper.is_ready:
                helper.dismiss()

    @property
    def have_ended(self) -> bool:
        return all(helper.has_ended for helper in self._helpers)

    def close(self) -> None:
        for helper in self._helpers:
            helper.channel.close()
        for helper in self._helpers:
            helper.process.stop(_SECONDS_TO_STOP)
        self._helpers = []
        self.queue.close()


def _help(
    plan: Plan, source: DatabaseSource, queue: PairQueue, channel: Channel, inherited: list[Channel]
) -> None:
    """The whole life of a helper's process."""
    for each in inherited:
        each.close()
    # Ctrl-C reaches every process of the command, but it is the parent that stops the helpers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    kind, *late_calls = channel.receive()
    if kind != "start":
        return
    isolation, why_shared = Isolation(watches=True), None
    with suppress(Exception, KeyboardInterrupt), ExitStack() as stack:
        try:
            _stop_when_closed(channel)
            worker = Worker(plan, source, stack, [], isolation)
            if worker.subject.background.delays.keys() == late_calls[0]:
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
    if why := worker.subject.why_shared():
        raise NotIsolated(why)
    channel.send("ready")
    has_raced = False
    for index, result in queue.results(worker):
        channel.send("result", index, result)
        has_raced = True
    if has_raced and worker.subject.stuck_trial is None:
        worker.listen_before_a_pass()
    if why := worker.subject.why_shared():
        raise NotIsolated(why)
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
