"""Making a failing scenario as small as it can be while it still fails."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from .contracts import Profile
from .scenario import Request, Scenario, actor_name

T = TypeVar("T")
_MANY = 40
#: A try on a large scenario counts as this many.
_LARGE_COST = 20
_HANDLES = ("handle", "author", "to")


def shrink(
    scenario: Scenario, profile: Profile, fails: Callable[[Scenario], bool], tries: int = 250
) -> Scenario:
    """Drop actors, then requests, then messages, for as long as `fails` stays true."""
    skip = 0
    progressed = False
    while tries > 0:
        candidates = list(_smaller(scenario))
        for index in range(skip, len(candidates)):
            if candidates[index].is_sound(profile) and tries > 0:
                tries -= _LARGE_COST if candidates[index].is_large else 1
                if fails(candidates[index]):
                    # What failed to help a moment ago is tried again last.
                    scenario, skip, progressed = candidates[index], index, True
                    break
        else:
            if not progressed:
                break
            skip, progressed = 0, False
    return scenario


def with_own_handles(scenario: Scenario) -> Scenario:
    """Swap handles so that actor `a` acts as `a`, and so on, as far as each has one to itself."""
    settled: set[str] = set()
    for index in range(len(scenario.actors)):
        handle = scenario.actors[index][0].args.get("handle", "")
        if len(handle) == 1 and handle not in settled:
            scenario = _swapped(scenario, handle, actor_name(index))
            settled.add(actor_name(index))
    return scenario


def _swapped(scenario: Scenario, one: str, other: str) -> Scenario:
    swap = {one: other, other: one}

    def swapped(args: dict[str, Any]) -> dict[str, Any]:
        return args | {key: swap.get(args[key], args[key]) for key in _HANDLES if key in args}

    def script(requests: list[Request]) -> list[Request]:
        return [replace(each, args=swapped(each.args)) for each in requests]

    return replace(
        scenario,
        name=re.sub(r"(?<=\bby )\w+", lambda word: swap.get(word[0], word[0]), scenario.name),
        before=script(scenario.before),
        actors=[script(each) for each in scenario.actors],
        after=script(scenario.after),
    )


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
    yield from _without_a_stretch(script)
    for index, each in enumerate(script):
        for messages in filter(None, _without_a_stretch(each.args.get("messages", []))):
            args = {**each.args, "messages": messages}
            if "finalize_ids" in args:
                left = [message.get("id") for message in messages]
                args["finalize_ids"] = [key for key in args["finalize_ids"] if key in left]
            yield [*script[:index], replace(each, args=args), *script[index + 1 :]]


def _without_a_stretch(items: list[T]) -> Iterator[list[T]]:
    """Long stretches first. In a long list, only the first and last few of each length."""
    size = len(items)
    while size:
        starts = list(reversed(range(0, len(items), size)))
        for start in starts if len(starts) <= _MANY else [*starts[:4], *starts[-4:]]:
            yield items[:start] + items[start + size :]
        size = (size + 1) // 2 if size > 1 else 0
