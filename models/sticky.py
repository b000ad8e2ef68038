"""Scenarios for a `sticky` store, in which all of one caller's calls go to one instance."""

from __future__ import annotations

from msgspec.structs import replace

from .contract import Contract
from .scenario import Request, Scenario


def actor_of_each_caller(contract: Contract, scenario: Scenario) -> dict[str, int]:
    """An actor's first request is the one that races, so its caller goes to that actor first."""
    firsts = [(script[0], index) for index, script in enumerate(scenario.actors)]
    others = [(each, index) for index, script in enumerate(scenario.actors) for each in script]
    actors: dict[str, int] = {}
    for request, index in (*firsts, *others):
        if caller := contract.caller(request):
            actors.setdefault(caller, index)
    return actors


def kept_to_one_instance(contract: Contract, scenario: Scenario) -> Scenario | None:
    """The scenario without the calls that an actor makes as another actor's caller. None if that
    would remove a call that races."""
    homes = actor_of_each_caller(contract, scenario)
    actors = [
        [each for each in script if homes.get(contract.caller(each) or "", index) == index]
        for index, script in enumerate(scenario.actors)
    ]
    if any(new[:1] != old[:1] for new, old in zip(actors, scenario.actors, strict=True)):
        return None
    processes: dict[str, str | None] = {}
    before = [
        replace(each, by=processes.setdefault(caller, each.by))
        if (caller := contract.caller(each))
        else each
        for each in scenario.before
    ]
    return replace(scenario, before=before, actors=actors)


def after_losing_the_instances(contract: Contract, scenario: Scenario) -> list[Request]:
    """What can still be asked afterwards: a new instance does not know what an old one won."""
    earlier = (each for script in (scenario.before, *scenario.actors) for each in script)
    lost = {contract.caller(each) for each in earlier if contract.operations[each.op].required}
    return [each for each in scenario.after if contract.caller(each) not in lost - {None}]
