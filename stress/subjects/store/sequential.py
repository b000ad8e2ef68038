"""The `model` engine: one caller, led by the contract's sequences and its Hypothesis machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

from ....models.scenario import Request, Scenario
from ...search.strategy import Strategy
from .context import EngineContext
from .shrinking import smallest
from .subject import Fails
from .trial import ScenarioTrial

#: The actor's name in a history. Sequences have handles and workers named a, b and c.
_ALONE = "caller"
_EXAMPLES = 30
_STEPS = 20
#: More than other engines get, since a scenario with one caller is quick to play.
_SHRINK_TRIES = 250
#: Calls spent on shrinking one finding, so that a failing run is not far slower.
_SHRINK_CALLS = 2500


class _Caller:
    """Keeps errors from Hypothesis, which would replay them and print a report of its own."""

    def __init__(self, context: EngineContext, errors: list[Exception]) -> None:
        self._context, self._errors = context, errors
        self._case = context.new_case()
        self._scenario = Scenario(context.contract.name, "one caller", [])

    def send(self, request: Request) -> None:
        if not self._errors and not self._case.stuck:
            self._scenario.before.append(request)
            self._context.playing = self._scenario
            try:
                self._context.perform(self._case, _ALONE, [request])
            except Exception as error:
                self._errors.append(error)

    def finish(self) -> None:
        if not self._errors:
            try:
                trial = self._context.judge(self._scenario, self._case)
                self._context.loop.run(_Sequence(self._context, trial))
            except Exception as error:
                self._errors.append(error)


def run_model(context: EngineContext) -> None:
    from ....models.machine import drive

    contract, profile = context.contract, context.profile
    errors: list[Exception] = []
    with context.working():
        sequences = [Scenario(contract.name, "one caller", s) for s in contract.sequences(profile)]
        # What a large one stores would slow each later call of a store that reads too much.
        small, large = ([s for s in sequences if s.is_large == size] for size in (False, True))
        for sequence in small:
            play_alone(context, sequence)
        seed = context.settings.seed
        drive(lambda: contract.machine(profile, _Caller(context, errors)), seed, _EXAMPLES, _STEPS)
        if errors:
            raise errors[0]
        for sequence in large:
            play_alone(context, sequence)
    context.run.covered = f"{len(sequences)} fixed and {_EXAMPLES} generated sequences"


def play_alone(context: EngineContext, scenario: Scenario) -> None:
    context.loop.run(_Sequence(context, _play(context, scenario)))


def _play(context: EngineContext, scenario: Scenario) -> ScenarioTrial:
    context.playing, case = scenario, context.new_case()
    for name, requests in groupby(scenario.requests(), lambda each: each.by):
        context.perform(case, name or _ALONE, requests, name or "setup")
    return context.judge(scenario, case)


@dataclass
class _Sequence(Strategy[ScenarioTrial]):
    """One trial, in which the calls were made one after another."""

    context: EngineContext
    trial: ScenarioTrial

    def __iter__(self) -> Iterator[ScenarioTrial]:
        yield self.trial

    def where(self, trial: ScenarioTrial) -> str:
        calls = f"{len(self.trial.scenario.before)} calls"
        return calls if trial is self.trial else f"shrunk from {calls}"

    def again(self, trial: ScenarioTrial, traced: bool) -> ScenarioTrial:
        return _play(self.context, trial.scenario)

    @contextmanager
    def simplified(
        self, trial: ScenarioTrial, fails: Fails
    ) -> Iterator[tuple[Strategy[ScenarioTrial], ScenarioTrial]]:
        spent: list[int] = []

        def attempt(scenario: Scenario, _: ScenarioTrial) -> ScenarioTrial | None:
            spent.append(len(scenario.before) + len(scenario.after))
            return _play(self.context, scenario) if sum(spent) <= _SHRINK_CALLS else None

        yield self, smallest(trial, fails, attempt, _SHRINK_TRIES)
