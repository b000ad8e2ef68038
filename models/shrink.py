"""Making a failing scenario as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from .contract import Contract
from .profile import Profile
from .scenario import Request, Scenario, without_a_stretch

#: A try on a large scenario counts as this many.
_LARGE_COST = 20


def shrink(
    contract: Contract,
    profile: Profile,
    scenario: Scenario,
    fails: Callable[[Scenario], bool],
    tries: int,
) -> Scenario:
    """Drop actors, then requests, then parts of requests, for as long as `fails` stays true."""
    skip = 0
    progressed = False
    while tries > 0:
        candidates = list(_smaller(contract, scenario))
        for index in range(skip, len(candidates)):
            if contract.is_sound(candidates[index], profile) and tries > 0:
                tries -= _LARGE_COST if candidates[index].is_large else 1
                if fails(candidates[index]):
                    # The candidates before this one did not fail just now, so they can wait.
                    scenario, skip, progressed = candidates[index], index, True
                    break
        else:
            if not progressed:
                break
            skip, progressed = 0, False
    return scenario


def _smaller(contract: Contract, scenario: Scenario) -> Iterator[Scenario]:
    actors = scenario.actors
    if len(actors) > 2:
        for index in reversed(range(len(actors))):
            yield replace(scenario, actors=actors[:index] + actors[index + 1 :])
    for after in _fewer(contract, scenario.after):
        yield replace(scenario, after=after)
    for index, script in enumerate(actors):
        for shorter in _fewer(contract, script):
            if shorter:
                yield replace(scenario, actors=[*actors[:index], shorter, *actors[index + 1 :]])
    for before in _fewer(contract, scenario.before):
        yield replace(scenario, before=before)


def _fewer(contract: Contract, script: list[Request]) -> Iterator[list[Request]]:
    yield from without_a_stretch(script)
    for index, each in enumerate(script):
        for smaller in contract.smaller(each):
            yield [*script[:index], smaller, *script[index + 1 :]]
