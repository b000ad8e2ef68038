"""What every engine works with: one target, one contract, one scratch database."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from ..models.checker import judge
from ..models.history import Operation
from ..models.judgement import Judgement, Violation
from ..models.result import Finding, Run
from ..models.scenario import Request, Scenario
from ..models.sticky import actor_of_each_handle, kept_to_one_instance
from ..targets.actor import Actor, dismiss
from ..targets.case import Case, Instance
from ..targets.database import Database
from ..targets.databases import Databases
from ..targets.environment import Environment, InspectedTarget, set_up

_MOST_PREPARED = 8


@dataclass(frozen=True)
class Settings:
    seed: int
    actors: int = 8
    preemptions: int = 2
    #: For `contend`, in each scenario. None leaves it to the engine.
    rounds: int | None = None


class Stuck(Exception):
    """An operation never ended. That is reported, and each further try would cost a timeout."""


class EngineContext:
    def __init__(
        self,
        env: Environment,
        inspected: InspectedTarget,
        source: Databases,
        database: Database,
        settings: Settings,
        run: Run,
        listener: Callable[[EngineContext, Finding | None], None],
    ) -> None:
        self.env, self.source, self.database, self.settings = env, source, database, settings
        self.target, self.profile, self.timeout = inspected.target, inspected.profile, env.timeout
        self.run = run
        self.findings: dict[str, Finding] = {}
        #: The spans of the monotonic clock in which the engine was at work.
        self.spans: list[tuple[float, float]] = []
        #: The scenario being played, for naming the last statement if the target dies.
        self.playing: Scenario | None = None
        #: The one core that it and its actors keep to, if they only ever take turns.
        self.core: int | None = None
        self._listener = listener
        self._actors: list[Actor] = []
        self._instances: dict[str, Actor] = {}

    def set_up(self) -> None:
        set_up(self.director, self.target, self.profile, self.timeout)

    def close(self) -> None:
        dismiss(self._actors)

    @property
    def director(self) -> Actor:
        """The actor that makes the requests that race with nothing."""
        return self.instance("setup")

    def instance(self, name: str) -> Actor:
        """The same actor each time, for as long as it lives."""
        if name not in self._instances or not self._instances[name].alive:
            [self._instances[name]] = self.start_actor([name])
        return self._instances[name]

    def launch(self, name: str, barrier: int | None = None) -> Actor:
        self._actors = [actor for actor in self._actors if actor.alive]
        self._actors.append(Actor.launch(self.env.launcher, name, barrier))
        if self.core is not None:
            self._actors[-1].tell("keep_on", self.core)
        return self._actors[-1]

    @property
    def why_not_steppable(self) -> str | None:
        return self.source.why_not_steppable(self.target)

    def start_actor(self, names: Iterable[str], barrier: int | None = None) -> list[Actor]:
        """One at a time: opening a store is no operation, so its races are not ours to judge."""
        actors = []
        for name in names:
            actors.append(self.launch(name, barrier))
            actors[-1].open(self.target, self.database)
            actors[-1].expect(self.timeout)
        return actors

    def new_case(self) -> Case:
        return Case(self.profile)

    def perform(
        self, case: Case, name: str, requests: Iterable[Request], actor: Actor | None = None
    ) -> list[Operation]:
        """Make the requests in sequence, stopping at one that never ends."""
        actor, first, rest = actor or self.director, len(case.history), list(requests)
        usual: Instance = partial(actor.calls, timeout=self.timeout)
        while rest and actor.alive and not is_stuck(case.history[first:][-1:]):
            # They go in one message, as far as one whose result the next ones need.
            count = next(
                (n for n, each in enumerate(rest, 1) if each.gives or case.homes), len(rest)
            )
            made = case.calls(rest[:count])
            instance = case.homes.get(rest[0].args.get("handle", ""), usual)
            replies = instance([(each.op, args) for each, args in made])
            for (request, _), reply in zip(made, replies, strict=False):
                case.record(name, request, reply)
            del rest[:count]
        return case.history[first:]

    def cases(self, scenario: Scenario, instance_of: Callable[[int], Instance]) -> Iterator[Case]:
        """Fresh cases in the scenario's starting state, without end.

        `advance` may rewrite every row of a store, so cases that need it share one. For a sticky
        store, each of the scenario's actors also makes its handles' other calls, in `instance_of`.
        """
        self.playing = scenario
        size, homes = 1, actor_of_each_handle(scenario) if self.profile.sticky else {}
        while True:
            batch = [self.new_case() for _ in range(size)]
            batch[0].homes = {handle: instance_of(index) for handle, index in homes.items()}
            director = self.director
            for shared, requests in groupby(scenario.before, lambda each: each.op == "advance"):
                if shared:
                    advances = self.perform(batch[0], "setup", requests, director)
                    for case in batch[1:]:
                        case.history += advances
                    size = 1 if homes else min(2 * len(batch), _MOST_PREPARED)
                else:
                    script = list(requests)
                    for case in batch:
                        self.perform(case, "setup", script, director)
            # If the director got stuck, the case in which it did must be the one that is judged.
            yield from sorted(batch, key=lambda case: not is_stuck(case.history))

    def judge(self, case: Case, counted: bool = True) -> Judgement:
        judgement = judge(self.run.contract, self.profile, case.history)
        if counted:
            self.run.record(case.history, judgement)
            self._listener(self, None)
        return judgement

    def news(self, judgement: Judgement) -> list[Violation]:
        return [
            each for each in judgement.violations.values() if each.invariant not in self.findings
        ]

    def finding(self, violation: Violation, scenario: Scenario, where: str) -> Finding:
        return Finding(
            violation.invariant,
            self.run.engine,
            violation.reason,
            None,
            self.run.contract,
            self.run.database,
            where,
            violation.operations,
            scenario=scenario,
        )

    def publish(self, finding: Finding, final: bool = True) -> None:
        """Call it early with a draft, so that the finding survives if the run is cut short."""
        finding.draft = not final
        self.findings[finding.invariant] = finding
        self._listener(self, finding)

    def gap(self, text: str) -> None:
        """Say in the result what this run left out or could not see."""
        if text not in self.run.gaps:
            self.run.gaps.append(text)

    def playable(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        kept = [k for each in scenarios if (k := kept_to_one_instance(each, self.profile))]
        if left_out := len(scenarios) - len(kept):
            self.gap(
                f"The store is sticky, so {left_out} of {len(scenarios)} scenarios were left out: "
                "two instances would act as one handle in them."
            )
        return kept

    def stop_if_stuck(self, case: Case) -> None:
        if is_stuck(case.history):
            raise Stuck

    @contextmanager
    def working(self) -> Iterator[None]:
        start = time.monotonic()
        self.spans.append((start, float("inf")))
        try:
            yield
        finally:
            self.spans[-1] = (start, time.monotonic())


def is_stuck(history: Sequence[Operation]) -> bool:
    return any(op.error is not None and op.error.kind == "stuck" for op in history)
