"""What every engine works with: one target, one contract, one scratch database."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from ....models.derivation import Derivation
from ....models.history import Operation, overlapping
from ....models.result import Finding, Run
from ....models.scenario import Request, Scenario
from ....models.sticky import actor_of_each_caller, after_losing_the_instances, kept_to_one_instance
from ....targets.actor import Actor, dismiss
from ....targets.case import Case, Instance
from ....targets.database_source import DatabaseSource
from ....targets.environment import Environment, InspectedTarget, set_up
from ....targets.scratch_database import Database
from ....targets.target import Target
from ....targets.thread_actor import ThreadActor
from ...findings.evidence import Evidence
from ...oracles.contract import ContractOracle
from ...search.loop import RunLoop
from .trial import ScenarioTrial

_MOST_PREPARED = 8
ONE_PROCESS = "in one process"


@dataclass(frozen=True)
class Settings:
    seed: int
    actors: int = 8
    preemptions: int = 2
    #: For `contend`, in each scenario. None leaves it to the engine.
    rounds: int | None = None
    #: Only the scenarios with this in their names.
    scenario: str = ""
    #: Whether the actors that race all call one instance of the store.
    one_process: bool = False


def why_not_steppable(
    source: DatabaseSource, inspected: InspectedTarget, settings: Settings
) -> str | None:
    shares = settings.one_process or inspected.target.kind == "serve"
    if shares and not source.steps_shared_connections:
        return "calls that share one process cannot be stepped on this database."
    return source.why_not_steppable(inspected.target)


class EngineContext:
    def __init__(
        self,
        env: Environment,
        inspected: InspectedTarget,
        source: DatabaseSource,
        database: Database,
        settings: Settings,
        run: Run,
        listener: Callable[[EngineContext, Finding | None], None],
    ) -> None:
        self.env, self.source, self.database, self.settings = env, source, database, settings
        self.target, self.profile, self.timeout = inspected.target, inspected.profile, env.timeout
        [self.contract] = [each for each in inspected.contracts if each.name == run.contract]
        if self.contract.sticky:
            self.profile = replace(self.profile, sticky=True)
        self.why_not_steppable = why_not_steppable(source, inspected, settings)
        self.run = run
        self.loop = RunLoop(ContractOracle(), on_trial=self._count, on_finding=self._report)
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
        #: With `one_process`: the URL that the shared instance was given, and its process.
        self._shared: tuple[str, Actor] | None = None
        self._clock_moves = 0

    def set_up(self) -> None:
        set_up(self.instance("setup"), self.target, self.profile, self.timeout)

    def close(self) -> None:
        dismiss(self._actors)

    def on(self, database: Database, target: Target) -> EngineContext:
        """For the same run on another database, with actors of its own. Close it after use."""
        other = copy.copy(self)
        other.database, other.target, other._actors, other._instances = database, target, [], {}
        return other

    @cached_property
    def scenarios(self) -> Derivation:
        derived = Derivation(self.contract, self.profile)
        if (depth := derived.walk.depth) is not None:
            self.gap(
                f"The model was walked to a depth of {depth} calls ({len(derived.walk.states)} "
                "states). No scenario starts from a state beyond those."
            )
        return derived

    def instance(self, name: str) -> Actor:
        """The same actor each time, for as long as it lives."""
        if name not in self._instances or not self._instances[name].alive:
            self._instances[name] = self.start_actor(name)
        return self._instances[name]

    def launch(self, name: str, barrier: int | None = None) -> Actor:
        """A new process, with no store in it yet."""
        self._actors = [actor for actor in self._actors if actor.alive]
        self._actors.append(Actor.launch(self.env.launcher_for(self.target), name, barrier))
        if self.core is not None:
            self._actors[-1].tell("keep_on", self.core)
        return self._actors[-1]

    def start_actor(self, name: str, barrier: int | None = None) -> Actor:
        """Stores are opened one at a time, since no contract says that they may race then."""
        if self.settings.one_process and barrier is not None:
            actor = self.start_thread(name, self.database, barrier)
        else:
            actor = self.launch(name, barrier)
            actor.open(self.target, self.database)
        actor.expect(self.timeout)
        return actor

    def start_thread(self, name: str, database: Database, barrier: int | None = None) -> Actor:
        """One more caller of the instance that was opened with this database."""
        if self._shared is None or self._shared[0] != database.url or not self._shared[1].alive:
            self._shared = database.url, self.launch("shared")
            self._shared[1].open(self.target, database)
        return ThreadActor(name, self._shared[1], barrier)

    def new_case(self) -> Case:
        return Case(self.contract, self.profile)

    def perform(
        self, case: Case, name: str, requests: Iterable[Request], instance: str = "setup"
    ) -> list[Operation]:
        """Make the requests in sequence and record them under `name`, up to one that never ends."""
        first, rest = len(case.history), list(requests)
        while rest and not case.stuck:
            # Requests are sent in one message, which ends at any whose result later ones need.
            ends = (n for n, each in enumerate(rest, 1) if each.gives or case.instances)
            count = next(ends, len(rest))
            made = case.calls(rest[:count])
            self._clock_moves += any(map(self.contract.moves_clock, rest[:count]))
            call = case.instances.get(self.contract.caller(rest[0]))
            call = call or partial(self.instance(instance).calls, timeout=self.timeout)
            replies = call([(each.op, args) for each, args in made])
            for (request, _), reply in zip(made, replies, strict=False):
                case.record(name, request, reply)
            del rest[:count]
        return case.history[first:]

    def look_afresh(self, case: Case, scenario: Scenario) -> list[Operation]:
        """Make the scenario's last requests after a fault, which its own actors did not survive."""
        case.instances.clear()
        if self.profile.sticky:
            return self.perform(case, "fresh", after_losing_the_instances(self.contract, scenario))
        return self.perform(case, "fresh", scenario.after)

    def cases(self, scenario: Scenario, instance_of: Callable[[int], Instance]) -> Iterator[Case]:
        """Fresh cases in the scenario's starting state, without end.

        Moving the clock may rewrite every row of a store, so cases are prepared in batches that
        share each move. For a sticky store, `instance_of` gives each of the scenario's actors,
        which also makes its callers' other calls.
        """
        self.playing, used = scenario, 0
        callers = actor_of_each_caller(self.contract, scenario) if self.profile.sticky else {}
        # A move of the clock at the end of one case would age those that wait their turn.
        before, after = (
            any(map(self.contract.moves_clock, each)) for each in (scenario.before, scenario.after)
        )
        most = _MOST_PREPARED if before and not (callers or after) else 1
        while True:
            # Batches grow slowly, since what is left of the last one is wasted.
            batch = [self.new_case() for _ in range(min(1 + used // 3, most))]
            batch[0].instances = {caller: instance_of(index) for caller, index in callers.items()}
            for shared, requests in groupby(scenario.before, self.contract.moves_clock):
                script = list(requests)
                for case in batch[: 1 if shared else None]:
                    made = self.perform(case, "setup", script)
                    if case.stuck:
                        yield case
                if shared:
                    for case in batch[1:]:
                        case.history += made
            moves = self._clock_moves
            for case in batch:
                # A later move of the clock, in any scenario, has aged the cases that are left.
                if self._clock_moves != moves:
                    used = 0
                    break
                used += 1
                yield case

    def judge(self, scenario: Scenario, case: Case, **more: Any) -> ScenarioTrial:
        judgement = self.contract.judge(self.profile, case.history)
        return ScenarioTrial(scenario, case, judgement, **more)

    def _count(self, trial: ScenarioTrial) -> None:
        self.run.record(self.contract, trial.case.history, trial.judgement)
        self.run.schedules += bool(trial.order or trial.fault)
        self.run.overlapped += sum(map(overlapping, trial.raced))
        self._listener(self, None)

    def _report(self, evidence: Evidence[ScenarioTrial]) -> None:
        finding = evidence.finding(self.run.database)
        finding.engine, finding.one_process = self.run.engine, self.settings.one_process
        if finding.one_process:
            finding.where = f"{ONE_PROCESS}, {finding.where}"
        # `contend` tries to step whatever it finds, so a finding with no steps has resisted that.
        if self.run.engine == "contend" and evidence.trial.scenario.actors and not finding.steps:
            finding.beyond_explorer = not (finding.draft or self.why_not_steppable)
        self.publish(finding)

    def publish(self, finding: Finding) -> None:
        self.findings[finding.invariant] = finding
        self._listener(self, finding)

    def gap(self, text: str) -> None:
        """Say in the result what this run left out or could not see."""
        if text not in self.run.gaps:
            self.run.gaps.append(text)

    def none_held(self, of_what: str, at_all: bool) -> None:
        """The store wrote, and the scheduler saw none of it."""
        if at_all and (why := self.source.why_out_of_reach(self.target)):
            self.run.not_checked = why
        else:
            self.run.inconclusive = self.run.inconclusive or (
                f"None of its SQL{of_what} could be held. It must connect "
                f"{self.source.how_to_connect}."
            )

    def playable(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        scenarios = [each for each in scenarios if self.settings.scenario in each.name]
        if not self.profile.sticky:
            return list(scenarios)
        kept = [k for each in scenarios if (k := kept_to_one_instance(self.contract, each))]
        if left_out := len(scenarios) - len(kept):
            self.gap(
                f"The store is sticky, so {left_out} of {len(scenarios)} scenarios were left out: "
                f"two instances would act as one {self.contract.caller_argument} in them."
            )
        return kept

    @contextmanager
    def working(self) -> Iterator[None]:
        start = time.monotonic()
        self.spans.append((start, float("inf")))
        try:
            yield
        finally:
            self.spans[-1] = (start, time.monotonic())
