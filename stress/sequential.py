"""The `model` engine: one caller, led by the contract's tours and its Hypothesis machine."""

from __future__ import annotations

from itertools import groupby

from msgspec.structs import replace

from ..models.claims.sequences import sequences as claim_tours
from ..models.contracts import Profile
from ..models.judgement import Violation
from ..models.scenario import Request, Scenario
from ..models.shrink import shrink
from ..models.transcript.sequences import sequences as transcript_tours
from ..targets.case import Case
from ..targets.ids import keep_hypothesis_files_in
from .context import EngineContext, is_stuck

_EXAMPLES = 30
_STEPS = 20
RERUNS = 10


class _Caller:
    """Keeps errors from Hypothesis, which would replay them and print a report of its own."""

    def __init__(self, context: EngineContext, stops: list[Exception]) -> None:
        self._context, self._stops = context, stops
        self._case = context.new_case()
        self._script: list[Request] = []
        self._scenario = Scenario(context.run.contract, "one caller", self._script)

    def send(self, request: Request) -> None:
        if not self._stops and not is_stuck(self._case.history[-1:]):
            self._script.append(request)
            self._context.playing = self._scenario
            try:
                self._context.perform(self._case, "a", [request])
            except Exception as error:
                self._stops.append(error)

    def finish(self) -> None:
        if not self._stops:
            try:
                _conclude(self._context, self._scenario, self._case)
            except Exception as error:
                self._stops.append(error)


def run_model(context: EngineContext) -> None:
    from ..models.claims import machine as claims
    from ..models.machine import drive
    from ..models.transcript import machine as transcript

    keep_hypothesis_files_in(context.env.folder)
    profile, of_claims = context.profile, context.run.contract == "claims"
    machine = claims.ClaimsMachine if of_claims else transcript.TranscriptMachine
    stops: list[Exception] = []
    with context.working():
        sequences = tours_of(context.run.contract, profile)
        for tour in sequences:
            play_alone(context, Scenario(context.run.contract, "one caller", tour))
        drive(
            lambda: machine(profile, _Caller(context, stops)),
            context.settings.seed,
            _EXAMPLES,
            _STEPS,
        )
    if stops:
        raise stops[0]
    context.run.covered = f"{len(sequences)} fixed and {_EXAMPLES} generated sequences"


def tours_of(contract: str, profile: Profile) -> list[list[Request]]:
    return list((claim_tours if contract == "claims" else transcript_tours)(profile))


def play_alone(context: EngineContext, scenario: Scenario) -> None:
    _conclude(context, scenario, _play(context, scenario))


def _play(context: EngineContext, scenario: Scenario) -> Case:
    context.playing, case = scenario, context.new_case()
    for name, requests in groupby(scenario.requests(), lambda each: each.by):
        if not is_stuck(case.history[-1:]):
            context.perform(case, name or "a", requests, context.instance(name) if name else None)
    return case


def _conclude(context: EngineContext, scenario: Scenario, case: Case) -> None:
    for violation in context.news(context.judge(case)):
        stuck = is_stuck(case.history)
        context.publish(context.finding(violation, scenario, scenario.name), final=stuck)
        if not stuck:
            _report(context, scenario, case, violation)
    context.stop_if_stuck(case)


def _report(context: EngineContext, scenario: Scenario, case: Case, violation: Violation) -> None:
    def fails(candidate: Scenario) -> bool:
        nonlocal case, violation
        again = _play(context, candidate)
        found = context.judge(again, counted=False).violations.get(violation.invariant)
        if found is not None:
            case, violation = again, found
        context.stop_if_stuck(again)
        return found is not None

    original = scenario
    cut = replace(
        scenario, before=scenario.before[: case.history.index(violation.operations[-1]) + 1]
    )
    scenario = shrink(cut if fails(cut) else scenario, context.profile, fails)
    repeated = sum(fails(scenario) for _ in range(RERUNS))
    finding = context.finding(
        violation, scenario, f"{scenario.name}, shrunk from {len(original.before)} calls"
    )
    finding.operations, finding.repeated = case.history, (repeated, RERUNS)
    context.publish(finding)
