"""From the pairs that were raced to the list of routes, and to the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....models.result import ONLY_SAMPLED, Result, Route, conclude_race
from ....reports.text import grouped_by
from ...findings.accepted import Sorted
from ...findings.faults import pair_name
from ..service.pair_search import PairResult
from ..service.pairs import what_held
from .request import Sighting

_ONLY_REFUSED = "In the tests it was only ever refused, or failed."
_CUT_SHORT = "The run ended first."


class RacedPair(NamedTuple):
    routes: tuple[str, str]
    #: Whether it is one request, twice.
    is_twice: bool
    #: None if the run ended before it.
    result: PairResult | None

    @property
    def was_raced(self) -> bool:
        it = self.result
        return it is not None and not it.is_needless and bool(it.found or not it.reason)

    @property
    def why_not(self) -> str:
        if self.result is None:
            return _CUT_SHORT
        return "" if self.was_raced else self.result.reason or ""


def names_of_raced(pairs: Iterable[RacedPair]) -> set[str]:
    """A route counts only if all its requests were raced, since any may be the one with a race."""
    groups = grouped_by(pairs, lambda each: pair_name(each.routes))
    return {pair_name(it[0].routes) for it in groups if not any(each.why_not for each in it)}


def conclude_recorded(
    command: str,
    target: str,
    seed: int,
    sightings: Iterable[Sighting],
    pairs: Sequence[RacedPair],
    findings: Sorted,
    reasons: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Result:
    routes = _routes(sightings, pairs)
    raced = [each.result for each in pairs if each.result and each.was_raced]
    results = [each.result for each in pairs if each.result]
    reasons = [*reasons]
    if cut := sum(each.is_out_of_budget for each in results):
        reasons.append(f"The budget ran out with {cut} of {len(pairs)} pairs to go. Raise it.")
    if not (raced or reasons):
        is_tried = any(each.status == "not raced" for each in routes)
        why = "none of the requests could be" if is_tried else "no request wrote to the database"
        reasons.append(f"Nothing was raced: {why}.")
    notes = [*notes, *_note_on_bound(raced)]
    count = sum(each.status == "raced" for each in routes)
    held = what_held([group for each in raced for group in each.passed], len(raced))
    result = conclude_race(
        command,
        target,
        runs=[each.run for each in results if not each.is_needless],
        findings=findings.new,
        accepted=findings.accepted,
        seed=seed,
        reasons=reasons,
        notes=[*(note for each in results for note in each.notes), *notes, *findings.notes],
        held=f"for {count} route{'s' * (count != 1)}, {held}",
    )
    result.routes = routes
    if result.verdict == "pass":
        left = sum(bool(each.reason) for each in routes)
        caveats = [result.caveat, *[ONLY_SAMPLED] * any(each.only_sampled for each in raced)]
        caveats += [f"{left} route{'s were' if left > 1 else ' was'} not raced in full"] * bool(
            left
        )
        result.caveat = ", and ".join(filter(None, caveats))
    return result


def _note_on_bound(raced: Sequence[PairResult]) -> list[str]:
    count = sum(it.run.preemptions == 1 and not (it.run.exhaustive or it.found) for it in raced)
    text = (
        f"Of {len(raced)} pairs, {count} got every schedule with one preemption, but not all with "
        "two. Ask for 2 preemptions to play those too."
    )
    return [text] * bool(count)


def _routes(sightings: Iterable[Sighting], pairs: Sequence[RacedPair]) -> list[Route]:
    routes = {}
    for seen in grouped_by(sorted(sightings, key=_by_path), lambda each: each.route):
        name = seen[0].route
        own = [each for each in pairs if each.is_twice and each.routes[0] == name]
        reason = next(filter(None, (*(it.why_not for it in own), *(it.problem for it in seen))), "")
        if any(each.was_raced for each in own):
            routes[name] = Route(name, "raced", reason)
        elif reason or not any(each.succeeded for each in seen):
            routes[name] = Route(name, "not raced", reason or _ONLY_REFUSED)
        else:
            routes[name] = Route(name, "only read")
    for pair in (each for each in pairs if not each.is_twice):
        first, second = (routes.get(name) for name in pair.routes)
        # If either has a reason of its own, that is most likely the pair's too.
        if first and second and pair.why_not and not (first.reason or second.reason):
            first.reason = f"With {second.name}: {pair.why_not}"
    return list(routes.values())


def _by_path(sighting: Sighting) -> tuple[str, ...]:
    return (*sighting.route.partition(" ")[::-1], sighting.problem)
