"""The `contend` engine: real processes, released together by a barrier, round after round."""

from __future__ import annotations

import itertools
import math
import os
import random
import select
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..models.history import Error, Operation, overlapping
from ..models.judgement import Violation
from ..models.scenario import WRITES, Request, Scenario, actor_name
from ..targets.actor import Actor, dismiss
from ..targets.case import Case, Instance
from ..targets.stores.store import TargetDied
from .alternating import run_relays
from .context import EngineContext, is_stuck
from .crowds import crowds
from .explore.engine import pin_down

#: Rounds in which writers overlapped, shared among a contract's scenarios.
_ROUNDS = 140
#: On a busy machine fewer rounds overlap, so up to this many times as many are played.
_PATIENCE = 8
_FEWEST_TRIES = 20
#: A large scenario gets one in this many of the rounds.
_LARGE_SHARE = 10
_RERUNS = 20
#: Time for the barrier to wake each actor.
_WAKE_NS = 60_000
_LONGEST_HEAD_START = 2_000_000


class Crowd:
    """The actors, and the barrier: a pipe on which all wait, and one write to it that frees all."""

    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._wait, self._release = os.pipe()
        self._actors: list[Actor] = []
        self._random = random.Random(context.settings.seed)
        #: Nanoseconds that the last round's quickest write took.
        self._quickest = 0
        #: Called once the actors are off.
        self.meanwhile: Callable[[], None] | None = None
        #: Set while a fault is being injected, which excuses any error.
        self.faulty = False

    def gather(self, count: int) -> list[Actor]:
        for index in range(count):
            if index == len(self._actors) or not self._actors[index].alive:
                self._actors[index : index + 1] = self._context.start_actor(
                    [actor_name(index)], self._wait
                )
        return self._actors[:count]

    def cases(self, scenario: Scenario) -> Iterator[Case]:
        def instance_of(index: int) -> Instance:
            return partial(self.gather(index + 1)[index].calls, timeout=self._context.timeout)

        return self._context.cases(scenario, instance_of)

    def disband(self) -> None:
        dismiss(self._actors)

    def race(self, scenario: Scenario, case: Case) -> list[Operation]:
        """One round. Actors that only read keep on reading until the writers are done."""
        actors = self.gather(len(scenario.actors))
        scripts: dict[Actor, Iterator[Request]] = {}
        readers = set()
        # Some races need a head start of just the right length.
        spread = self._random.choice((0, 0, self._quickest // 2, self._quickest))
        for actor, script in zip(actors, scenario.actors, strict=True):
            calls = case.calls(script)
            loops = all(each.op not in WRITES for each in script)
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
        spans = [op.end - op.start for op in raced if op.op in WRITES and op.end is not None]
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


def run_contend(context: EngineContext) -> None:
    scenarios = context.playable(
        crowds(context.run.contract, context.profile, context.settings.actors)
    )
    contend(context, scenarios, context.settings.rounds or max(_ROUNDS // len(scenarios), 20))
    context.run.covered += f"; {run_relays(context)} sequences in turn"


def contend(context: EngineContext, scenarios: Sequence[Scenario], wanted: int) -> None:
    """Play each scenario until its writers have overlapped in `wanted` rounds."""
    context.source.prepare_for_contention(context.database)
    crowd, run = Crowd(context), context.run
    crowd.gather(max(len(scenario.actors) for scenario in scenarios))
    rounds = contended = 0
    with context.working():
        for scenario in scenarios:
            overlaps = failures = 0
            enough = math.ceil(wanted / _LARGE_SHARE) if scenario.is_large else wanted
            for number, case in enumerate(crowd.cases(scenario), 1):
                raced = _play(context, crowd, scenario, case)
                rounds += 1
                run.overlapped += overlapping(raced)
                overlaps += _overlapped(raced)
                judgement = context.judge(case)
                for violation in context.news(judgement):
                    _report(
                        context,
                        crowd,
                        scenario,
                        violation,
                        f"{scenario.name}, round {number}",
                        case,
                    )
                context.stop_if_stuck(case)
                failures += bool(judgement.violations)
                if (
                    overlaps >= enough
                    or number >= max(enough * _PATIENCE, _FEWEST_TRIES)
                    or failures >= 5
                ):
                    break
            contended += overlaps
            if overlaps < enough and not failures:
                how = f"overlapped in only {overlaps}" if overlaps else "never overlapped, in any"
                context.gap(f'The actors of "{scenario.name}" {how} of its {number} rounds.')
    crowd.disband()
    run.covered = (
        f"{rounds} rounds of {len(scenarios)} scenarios, writers overlapping in {contended}"
    )
    if not contended and not context.findings:
        run.inconclusive = (
            f"No two writes overlapped in {rounds} rounds, so nothing was contended. Run it on two "
            "or more cores."
        )


def _overlapped(raced: Sequence[Operation]) -> bool:
    """Whether two writers were in flight together; where there is one, it and a reader."""
    writes = [op for op in raced if op.op in WRITES]
    return overlapping(writes if len({op.actor for op in writes}) > 1 else raced) > 0


def _play(context: EngineContext, crowd: Crowd, scenario: Scenario, case: Case) -> list[Operation]:
    raced = [] if is_stuck(case.history) else crowd.race(scenario, case)
    if not is_stuck(case.history):
        context.perform(case, "last", scenario.after)
    return raced


def _report(
    context: EngineContext,
    crowd: Crowd,
    scenario: Scenario,
    violation: Violation,
    where: str,
    case: Case,
) -> None:
    finding = context.finding(violation, scenario, where)
    context.publish(finding, final=False)
    if not pin_down(context, finding) and not is_stuck(case.history):
        repeats = 0
        for again in itertools.islice(crowd.cases(scenario), _RERUNS):
            _play(context, crowd, scenario, again)
            repeats += violation.invariant in context.judge(again, counted=False).violations
            context.stop_if_stuck(again)
        finding.repeated = (repeats, _RERUNS)
    context.publish(finding)
