"""Making a failing scenario as small as it can be while it still fails."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from .contract import Contract
from .profile import Profile
from .scenario import Request, Scenario, actor_name, without_a_stretch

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


def with_own_callers(contract: Contract, scenario: Scenario) -> Scenario:
    """Swap names so that actor `a` calls as `a`, and so on, as far as each has one to itself."""
    settled: set[str] = set()
    for index in range(len(scenario.actors)):
        caller = contract.caller(scenario.actors[index][0]) or ""
        if len(caller) == 1 and caller not in settled:
            scenario = _swapped(contract, scenario, caller, actor_name(index))
            settled.add(actor_name(index))
    return scenario


def _swapped(contract: Contract, scenario: Scenario, one: str, other: str) -> Scenario:
    swap = {one: other, other: one}

    def script(requests: list[Request]) -> list[Request]:
        return [
            replace(each, args=each.args | {str(contract.caller_argument): swap[caller]})
            if (caller := contract.caller(each)) in swap
            else each
            for each in requests
        ]

    return replace(
        scenario,
        name=re.sub(r"(?<=\bby )\w+", lambda word: swap.get(word[0], word[0]), scenario.name),
        before=script(scenario.before),
        actors=[script(each) for each in scenario.actors],
        after=script(scenario.after),
    )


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
