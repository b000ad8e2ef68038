"""The `model` engine: one caller, led by the contract's tours and its Hypothesis machine."""

from __future__ import annotations

from itertools import groupby

from msgspec.structs import replace

from ..models.claims.tours import tours as claim_tours
from ..models.contracts import Profile
from ..models.judgement import Violation
from ..models.scenario import Request, Scenario
from ..models.shrink import shrink
from ..models.transcript.tours import tours as transcript_tours
from ..targets.case import Case
from ..targets.ids import keep_hypothesis_files_in
from .bench import Bench, is_stuck

_EXAMPLES = 30
_STEPS = 20
RERUNS = 10


class _Caller:
    """Keeps errors from Hypothesis, which would replay them and print a report of its own."""

    def __init__(self, bench: Bench, stops: list[Exception]) -> None:
        self._bench, self._stops = bench, stops
        self._case = bench.new_case()
        self._script: list[Request] = []
        self._scenario = Scenario(bench.run.contract, "one caller", self._script)

    def send(self, request: Request) -> None:
        if not self._stops and not is_stuck(self._case.history[-1:]):
            self._script.append(request)
            self._bench.playing = self._scenario
            try:
                self._bench.perform(self._case, "a", [request])
            except Exception as error:
                self._stops.append(error)

    def finish(self) -> None:
        if not self._stops:
            try:
                _conclude(self._bench, self._scenario, self._case)
            except Exception as error:
                self._stops.append(error)


def run_model(bench: Bench) -> None:
    from ..models.claims import machine as claims
    from ..models.machine import drive
    from ..models.transcript import machine as transcript

    keep_hypothesis_files_in(bench.lab.folder)
    profile, of_claims = bench.profile, bench.run.contract == "claims"
    machine = claims.ClaimsMachine if of_claims else transcript.TranscriptMachine
    stops: list[Exception] = []
    with bench.working():
        tours = tours_of(bench.run.contract, profile)
        for tour in tours:
            play_alone(bench, Scenario(bench.run.contract, "one caller", tour))
        drive(
            lambda: machine(profile, _Caller(bench, stops)), bench.settings.seed, _EXAMPLES, _STEPS
        )
    if stops:
        raise stops[0]
    bench.run.covered = f"{len(tours)} fixed and {_EXAMPLES} generated sequences"


def tours_of(contract: str, profile: Profile) -> list[list[Request]]:
    return list((claim_tours if contract == "claims" else transcript_tours)(profile))


def play_alone(bench: Bench, scenario: Scenario) -> None:
    _conclude(bench, scenario, _play(bench, scenario))


def _play(bench: Bench, scenario: Scenario) -> Case:
    bench.playing, case = scenario, bench.new_case()
    for name, requests in groupby(scenario.requests(), lambda each: each.by):
        if not is_stuck(case.history[-1:]):
            bench.perform(case, name or "a", requests, bench.instance(name) if name else None)
    return case


def _conclude(bench: Bench, scenario: Scenario, case: Case) -> None:
    for violation in bench.news(bench.judge(case)):
        stuck = is_stuck(case.history)
        bench.publish(bench.finding(violation, scenario, scenario.name), final=stuck)
        if not stuck:
            _report(bench, scenario, case, violation)
    bench.stop_if_stuck(case)


def _report(bench: Bench, scenario: Scenario, case: Case, violation: Violation) -> None:
    def fails(candidate: Scenario) -> bool:
        nonlocal case, violation
        again = _play(bench, candidate)
        found = bench.judge(again, counted=False).violations.get(violation.invariant)
        if found is not None:
            case, violation = again, found
        bench.stop_if_stuck(again)
        return found is not None

    original = scenario
    cut = replace(
        scenario, before=scenario.before[: case.history.index(violation.operations[-1]) + 1]
    )
    scenario = shrink(cut if fails(cut) else scenario, bench.profile, fails)
    repeated = sum(fails(scenario) for _ in range(RERUNS))
    finding = bench.finding(
        violation, scenario, f"{scenario.name}, shrunk from {len(original.before)} calls"
    )
    finding.operations, finding.repeated = case.history, (repeated, RERUNS)
    bench.publish(finding)
