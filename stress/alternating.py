"""The tours again, with two processes taking turns.

An instance that trusts its own memory is right with one caller, and in most races too, since each
begins on fresh ids. It goes wrong when it sees something, another changes it, and it looks again.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from ..models.contracts import Profile
from ..models.scenario import WRITES, Request, Scenario
from .context import EngineContext
from .sequential import play_alone, tours_of

_NAME = "two processes in turn"
_PROCESSES = ("p1", "p2")
#: Longer tours are about volume.
_MOST_REQUESTS = 60


def relays(contract: str, profile: Profile) -> Iterator[Scenario]:
    # A rejection changes nothing, so it can leave no other instance behind.
    profile = replace(profile, waive=profile.waive | {"rejects-malformed"})
    for tour in tours_of(contract, profile):
        if len(tour) <= _MOST_REQUESTS and not Scenario(contract, _NAME, tour).is_large:
            for split in (_one_watches, _both_write):
                script = [replace(each, by=_PROCESSES[n]) for each, n in split(tour)]
                yield Scenario(contract, _NAME, script)


def run_relays(context: EngineContext) -> int:
    scenarios = context.playable(list(relays(context.run.contract, context.profile)))
    for name in _PROCESSES:
        context.instance(name)
    with context.working():
        for scenario in scenarios:
            play_alone(context, scenario)
    return len(scenarios)


def _one_watches(tour: list[Request]) -> Iterator[tuple[Request, int]]:
    """One claims and reads, and the other does all that changes the answers."""
    for each in tour:
        yield each, each.op in WRITES | {"advance"} and each.op != "claim"


def _both_write(tour: list[Request]) -> Iterator[tuple[Request, int]]:
    """A handle keeps to its own process for its claims. Other writes alternate."""
    homes: dict[str, int] = {}
    last = 0
    for each in tour:
        if each.op in ("claim", "release"):
            last = homes.setdefault(each.args["handle"], min(len(homes), 1))
        elif each.op in WRITES | {"advance"}:
            last = 1 - last
        yield each, last
