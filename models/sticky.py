"""Scenarios for a `sticky` store, in which all of a handle's calls go to one instance."""

from __future__ import annotations

from msgspec.structs import replace

from .contracts import Profile
from .scenario import Request, Scenario


def actor_of_each_handle(scenario: Scenario) -> dict[str, int]:
    """An actor's first request is what it races with, so it has the first right to its handle."""
    firsts = [(script[0], index) for index, script in enumerate(scenario.actors)]
    others = [(each, index) for index, script in enumerate(scenario.actors) for each in script]
    homes: dict[str, int] = {}
    for request, index in (*firsts, *others):
        if "handle" in request.args:
            homes.setdefault(request.args["handle"], index)
    return homes


def kept_to_one_instance(scenario: Scenario, profile: Profile) -> Scenario | None:
    """Without calls in another actor's name. None if two actors would race as one handle."""
    if not profile.sticky:
        return scenario
    homes = actor_of_each_handle(scenario)
    actors = [
        [each for each in script if homes.get(each.args.get("handle", ""), index) == index]
        for index, script in enumerate(scenario.actors)
    ]
    if any(new[:1] != old[:1] for new, old in zip(actors, scenario.actors, strict=True)):
        return None
    processes: dict[str, str | None] = {}
    before = [
        replace(each, by=processes.setdefault(each.args["handle"], each.by))
        if "handle" in each.args
        else each
        for each in scenario.before
    ]
    return replace(scenario, before=before, actors=actors)


def after_losing_the_instances(scenario: Scenario, profile: Profile) -> list[Request]:
    """What can still be asked afterwards: a new instance does not know what an old one claimed."""
    if not profile.sticky:
        return scenario.after
    earlier = (each for script in (scenario.before, *scenario.actors) for each in script)
    claimers = {each.args["handle"] for each in earlier if each.op == "claim"}
    return [each for each in scenario.after if each.args.get("handle") not in claimers]
