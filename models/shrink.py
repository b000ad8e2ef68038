"""Making a failing scenario as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from .contracts import Profile
from .scenario import Request, Scenario


def shrink(
    scenario: Scenario, profile: Profile, fails: Callable[[Scenario], bool], tries: int = 400
) -> Scenario:
    """Drop actors, then requests, then messages, for as long as `fails` stays true."""
    skip = 0
    progressed = False
    while tries > 0:
        candidates = list(_smaller(scenario))
        for index in range(skip, len(candidates)):
            if candidates[index].is_sound(profile) and tries > 0:
                tries -= 1
                if fails(candidates[index]):
                    # What failed to help a moment ago is tried again last.
                    scenario, skip, progressed = candidates[index], index, True
                    break
        else:
            if not progressed:
                break
            skip, progressed = 0, False
    return scenario


def _smaller(scenario: Scenario) -> Iterator[Scenario]:
    actors = scenario.actors
    if len(actors) > 2:
        for index in reversed(range(len(actors))):
            yield replace(scenario, actors=actors[:index] + actors[index + 1 :])
    for after in _fewer(scenario.after):
        yield replace(scenario, after=after)
    for index, script in enumerate(actors):
        for shorter in _fewer(script):
            if shorter:
                yield replace(scenario, actors=[*actors[:index], shorter, *actors[index + 1 :]])
    for before in _fewer(scenario.before):
        yield replace(scenario, before=before)


def _fewer(script: list[Request]) -> Iterator[list[Request]]:
    size = len(script)
    while size:
        for start in reversed(range(0, len(script), size)):
            yield script[:start] + script[start + size :]
        size = size // 2 if size > 8 else size - 1 if size < 3 else 2
    for index, each in enumerate(script):
        messages = each.args.get("messages", [])
        for dropped in range(len(messages) if len(messages) > 1 else 0):
            args = {**each.args, "messages": messages[:dropped] + messages[dropped + 1 :]}
            if "finalize_ids" in args:
                gone = messages[dropped].get("id")
                args["finalize_ids"] = [key for key in args["finalize_ids"] if key != gone]
            yield [*script[:index], Request(each.op, args), *script[index + 1 :]]
