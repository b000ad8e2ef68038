"""Actors that are released together by a barrier, and then run freely."""

from __future__ import annotations

import itertools
import os
import random
import select
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ....models.history import Error, Operation
from ....models.scenario import Request, Scenario, actor_name
from ....targets.actor import Actor, dismiss
from ....targets.case import Case, Instance
from ....targets.stores.store import TargetDied
from .context import EngineContext

#: Time for the barrier to wake each actor.
_WAKE_NS = 60_000
_LONGEST_HEAD_START = 2_000_000
_CALLS_PER_BURST = 12


def bursts(scenario: Scenario) -> list[Scenario]:
    """Long scripts of one length, in parts that each start at the barrier.

    SQLite's lock is not handed out in turn, so a correct store could time out behind a long script.
    """
    lengths = {len(script) for script in scenario.actors}
    if len(lengths) != 1:
        return [scenario]
    return [
        replace(scenario, actors=[script[at : at + _CALLS_PER_BURST] for script in scenario.actors])
        for at in range(0, max(*lengths, 1), _CALLS_PER_BURST)
    ]


class Crowd:
    """The barrier is a pipe: every actor waits to read it, and one write releases them all."""

    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._wait, self._release = os.pipe()
        self._actors: list[Actor] = []
        self._random = random.Random(context.settings.seed)
        #: Nanoseconds that the last round's quickest write took.
        self._quickest = 0
        #: Called as soon as the actors have been released.
        self.meanwhile: Callable[[], None] | None = None
        #: Set while a fault is being injected, which excuses any error.
        self.faulty = False

    def ensure_actors(self, count: int) -> list[Actor]:
        for index in range(count):
            if index == len(self._actors) or not self._actors[index].alive:
                actor = self._context.start_actor(actor_name(index), self._wait)
                self._actors[index : index + 1] = [actor]
        return self._actors[:count]

    def cases(self, scenario: Scenario) -> Iterator[Case]:
        def instance_of(index: int) -> Instance:
            return partial(
                self.ensure_actors(index + 1)[index].calls, timeout=self._context.timeout
            )

        return self._context.cases(scenario, instance_of)

    def close(self) -> None:
        dismiss(self._actors)

    def race(self, scenario: Scenario, case: Case) -> list[Operation]:
        """One round. Actors that only read keep on reading until the writers are done."""
        actors = self.ensure_actors(len(scenario.actors))
        scripts: dict[Actor, Iterator[Request]] = {}
        readers, writes = set(), self._context.contract.writes
        # Some races need a head start of just the right length.
        spread = self._random.choice((0, 0, self._quickest // 2, self._quickest))
        for actor, script in zip(actors, scenario.actors, strict=True):
            calls = case.calls(script)
            loops = not any(map(writes, script))
            readers |= {actor} if loops else set()
            scripts[actor] = itertools.cycle([each for each, _ in calls])
            delay = self._random.randint(0, spread)
            actor.doing = f"in {' or '.join(dict.fromkeys(each.op for each in script))}"
            actor.tell("race", [(each.op, args) for each, args in calls], loops, delay)
        for actor in actors:
            actor.expect(self._context.timeout)
        moment = time.monotonic_ns() + _WAKE_NS * len(actors)
        os.write(self._release, moment.to_bytes(8) * len(actors))
        if self.meanwhile is not None:
            self.meanwhile()
        first = len(case.history)
        self._collect(case, scripts, readers)
        raced = case.history[first:]
        spans = [op.end - op.start for op in raced if writes(op) and op.end is not None]
        self._quickest = min([*spans, _LONGEST_HEAD_START])
        return raced

    def _collect(
        self, case: Case, scripts: dict[Actor, Iterator[Request]], readers: set[Actor]
    ) -> None:
        timeout = self._context.timeout
        busy = {actor.channel.fileno(): actor for actor in scripts}
        poll = select.poll()
        for descriptor in busy:
            poll.register(descriptor, select.POLLIN)
        while busy:
            if readers and readers.issuperset(busy.values()):
                for reader in readers:
                    reader.tell("stop")
                readers = set()
            events = poll.poll(timeout * 1000)
            if not events:
                for actor in busy.values():
                    reply = actor.give_up(
                        f"It was given {timeout:g} s after the last other one ended"
                    )
                    case.record(actor.name, next(scripts[actor]), reply)
                return
            for descriptor, _ in events:
                actor = busy[descriptor]
                if (message := actor.channel.receive())[0] != "idle":
                    try:
                        reply = actor.reply(message)
                    except TargetDied as death:
                        reply = actor.abandon(Error("failed", str(death)))
                    if self.faulty and reply.error is not None:
                        reply = reply._replace(error=Error("unknown", reply.error.message))
                    case.record(actor.name, next(scripts[actor]), reply)
                if message[0] == "idle" or not actor.alive:
                    poll.unregister(descriptor)
                    del busy[descriptor]
