"""The `model` engine: one caller, led by the contract's sequences and its Hypothesis machine."""

from __future__ import annotations

from functools import partial
from itertools import groupby

from ....models.scenario import Request, Scenario
from .case_result import CaseResult
from .context import EngineContext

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
                _report(self._context, self._context.judge(self._scenario, self._case, True))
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
    _report(context, _play(context, scenario, counted=True))


def _play(context: EngineContext, scenario: Scenario, counted: bool = False) -> CaseResult:
    context.playing, case = scenario, context.new_case()
    for name, requests in groupby(scenario.requests(), lambda each: each.by):
        context.perform(case, name or _ALONE, requests, name or "setup")
    return context.judge(scenario, case, counted)


def _attempt(
    context: EngineContext, spent: list[int], scenario: Scenario, _: CaseResult
) -> CaseResult | None:
    spent.append(len(scenario.before) + len(scenario.after))
    return _play(context, scenario) if sum(spent) <= _SHRINK_CALLS else None


def _report(context: EngineContext, result: CaseResult) -> None:
    calls = f"{len(result.scenario.before)} calls"
    for invariant in context.new_failures(result):
        context.publish(context.finding(result, invariant, calls), final=result.stuck)
        if not result.stuck:
            finding = context.minimised(
                result,
                invariant,
                where=lambda _: f"shrunk from {calls}",
                again=lambda failure, _: _play(context, failure.scenario),
                attempt=partial(_attempt, context, []),
                tries=_SHRINK_TRIES,
            )
            # A whole sequence can be megabytes, which is too much for a replay file.
            finding.shrunk_from = None
            context.publish(finding)
    context.stop_if_stuck(result)
