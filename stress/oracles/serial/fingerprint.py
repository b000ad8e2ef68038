"""Reducing a masked outcome to what must be equal for two outcomes to count as the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .outcome import Group, Name, Node, Outcome, mapping, record
from .times import Moment, Window, gaps_between

_UNORDERED = ("set", "map")


class Fingerprint(NamedTuple):
    #: The same for two outcomes if renaming the generated values of one gives the other.
    shape: int
    #: The generated times, by a hash of where each stands.
    moments: dict[int, list[Moment]]
    window: Window

    def equals(self, other: Fingerprint) -> bool:
        return self.shape == other.shape and self._has_times_of(other)

    def _has_times_of(self, other: Fingerprint) -> bool:
        return self.moments.keys() == other.moments.keys() and not any(
            len(ours) != len(theirs := other.moments[at])
            or any(gaps_between(ours, self.window, theirs, other.window))
            for at, ours in self.moments.items()
        )


def fingerprint_of(masked: Outcome) -> Fingerprint:
    tables, written = [], list(masked.results.items())
    for table, sides in masked.tables.items():
        new, old = map(Counter, sides)
        # A row in which only a masked value changed counts as unchanged, as it may by chance.
        if new != old:
            added, removed = (Group("set", tuple(it.elements())) for it in (new - old, old - new))
            tables.append((table, record(added, removed)))
            written.append((table, added))
    moments: dict[int, list[Moment]] = defaultdict(list)
    for name, node in written:
        for moment, at in _paths_to(Moment, node, hash(name), {}):
            assert isinstance(moment, Moment)
            moments[at].append(moment)
    tree = record(*masked.results.values(), mapping(tables))
    # Colour refinement: label each name by where it stands, until the labels split no further.
    labels: dict[Node, int] = {}
    while True:
        places: dict[Node, list[int]] = defaultdict(list)
        for found, at in _paths_to(Name, tree, 0, labels):
            places[found].append(at)
        finer = {name: hash((labels.get(name), *sorted(at))) for name, at in places.items()}
        if len(set(finer.values())) == len(set(labels.values())):
            return Fingerprint(hash_of(tree, finer), moments, masked.window)
        labels = finer


def hash_of(node: Node, labels: dict[Node, int]) -> int:
    if isinstance(node, Name):
        return labels.get(node, 0)
    if isinstance(node, Moment):
        return 1
    if not isinstance(node, Group):
        # Of the text, since -1 and -2 have the same hash.
        return hash(repr(node))
    return _hash_of_group(node, [hash_of(item, labels) for item in node.items])


def _hash_of_group(group: Group, hashes: list[int]) -> int:
    return hash((group.kind, *(sorted(hashes) if group.kind in _UNORDERED else hashes)))


def _paths_to(
    kind: type, node: Node, at: int, labels: dict[Node, int]
) -> Iterator[tuple[Node, int]]:
    """Each leaf of this kind, with a hash of the path that leads to it."""
    return ((leaf, hash((at, path))) for leaf, path in _hash_and_paths(kind, node, labels)[1])


def _hash_and_paths(
    kind: type, node: Node, labels: dict[Node, int]
) -> tuple[int, list[tuple[Node, int]]]:
    """Both in one pass, since a path is made of the hashes of the groups along it."""
    if not isinstance(node, Group):
        return hash_of(node, labels), [(node, 0)] if isinstance(node, kind) else []
    below = [_hash_and_paths(kind, item, labels) for item in node.items]
    whole = _hash_of_group(node, [each for each, _ in below])
    ordered = node.kind not in _UNORDERED
    return whole, [
        (leaf, hash((whole, index * ordered, path)))
        for index, (_, paths) in enumerate(below)
        for leaf, path in paths
    ]
