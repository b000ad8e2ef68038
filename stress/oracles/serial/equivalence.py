"""Which runs of the serial orders an outcome equals, but for its generated values."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

from ....targets.secrets import LONGEST_SECRET, hide
from .fingerprint import Fingerprint, fingerprint_of, hash_of
from .outcome import Fixed, Group, Name, Node, Outcome, mapping, pairs_of
from .times import Moment, Window
from .variation import ANY, Variation

#: A function's result or a table, then a column, then the path into a nested value.
Place = tuple[Hashable, ...]

#: Only a finding's wording depends on this.
_MOST_TIMES = 50


class View(NamedTuple):
    """What a comparison leaves out. The sets hold the names of actors."""

    #: Those whose results are not compared.
    without: frozenset[str] = frozenset()
    #: Those in whose results the order of a list, or of a text's lines, is not compared.
    unordered: frozenset[str] = frozenset()
    #: Whether it does not matter in whose result each whole number is.
    pools_numbers: bool = False
    #: Whether a value that varies is left out whole, with its stable parts.
    skips_varying: bool = False

    def of(self, outcome: Outcome) -> Outcome:
        kept = {a: node for a, node in outcome.results.items() if a not in self.without}
        results = {a: _unordered(it) if a in self.unordered else it for a, it in kept.items()}
        if self.pools_numbers:
            numbers = [it for each in results.values() for it in _nodes(each) if type(it) is int]
            results = {actor: _without_numbers(node) for actor, node in results.items()}
            results["all"] = Group("set", tuple(numbers))
        return outcome._replace(results=results)


class Generated(NamedTuple):
    """A generated value, which may be one word of a text."""

    value: Node
    #: Whether it is still compared with the outcome's other generated values.
    named: bool
    #: If it is a time, and whether that has a random part.
    moment: Moment | None
    has_jitter: bool


class Equivalence:
    def __init__(self, rounds: Sequence[Sequence[Outcome]], by_count: bool = False) -> None:
        """Each round has one outcome for every serial order. `by_count` is for `Variation`."""
        #: The keys of maps that every round has, and that so can be part of a Place.
        self._keys = set.intersection(*map(_all_keys, rounds))
        leaves = [list(map(self._leaves_by_place, outcomes)) for outcomes in rounds]
        windows = [[each.window for each in outcomes] for outcomes in rounds]
        #: For the places that have generated values.
        self._variations: dict[Place, Variation] = {}
        for place in {place for runs in leaves for run in runs for place in run}:
            seen = [[run.get(place, []) for run in runs] for runs in leaves]
            if any(runs != seen[0] for runs in seen):
                variation = Variation(seen, windows, by_count)
                if variation.varies:
                    self._variations[place] = variation
        self._unmasked = [each for outcomes in rounds for each in outcomes]
        self._serial = list(map(self._masked_outcome, self._unmasked))
        self._fingerprints: dict[View, list[Fingerprint]] = {}

    def matches(self, outcome: Outcome, view: View) -> list[int]:
        """The serial runs that it equals, numbered through all rounds."""
        ours, serial = self.fingerprint(outcome, view), self._serial_fingerprints(view)
        return [number for number, theirs in enumerate(serial) if ours.equals(theirs)]

    def fingerprint(self, outcome: Outcome, view: View) -> Fingerprint:
        if view.skips_varying:
            return fingerprint_of(view.of(self._map_outcome(outcome, self._without_varying)))
        return fingerprint_of(view.of(self._masked_outcome(outcome)))

    def distinct_runs(self) -> list[int]:
        """Of the serial runs that have one outcome, only the first."""
        shapes = [each.shape for each in self._serial_fingerprints(View())]
        return [number for number, shape in enumerate(shapes) if shapes.index(shape) == number]

    def has_rare_outcomes(self) -> bool:
        """Whether some outcome has come up only once, so that others probably have not yet."""
        return 1 in Counter(each.shape for each in self._serial_fingerprints(View())).values()

    def ever_gives(self, outcome: Outcome, actor: str) -> bool:
        """Whether the actor has this result in any serial run, apart from a reply's headers."""

        def shape(masked: Outcome) -> int:
            node = masked.results[actor]
            kept = [(key, value) for key, value in pairs_of(node) if key != "headers"]
            return hash_of(mapping(kept) if kept else node, {})

        return shape(self._masked_outcome(outcome)) in map(shape, self._serial)

    def generated(self, outcome: Outcome) -> Iterator[str]:
        """The results and columns in which it has generated values, or ids from a counter."""
        for place, leaf in self._placed_leaves(_roots(outcome)):
            if any(map(_is_masked, _nodes(self._masked(place, leaf)))):
                yield _name_of(place)

    def generated_in(self, place: Place, node: Node) -> list[Generated]:
        """The generated values in a result or a column."""
        found = []
        for at, leaf in self._placed_leaves([(place, node)]):
            variation = None if isinstance(leaf, Name) else self._variations.get(at)
            for part in variation.parts_of(leaf) if variation else ():
                assert variation is not None
                if (mask := variation.masked_part(part)) != part:
                    named = any(isinstance(each, Name) for each in _nodes(mask))
                    moment = mask if isinstance(mask, Moment) else None
                    found.append(Generated(part, named, moment, variation.jitter > 0))
        return found

    def looks_alike(self, place: Place, old: Node | None, new: Node) -> bool:
        """Whether a column has changed only in places that have generated values."""

        def blanked(node: Node) -> Node:
            return self._map(node, place, self._without_varying)

        return old is not None and blanked(new) in (ANY, blanked(old))

    def is_same_but_for_ids(self, moved: Outcome, unmoved: Outcome, view: View) -> bool:
        """Whether both have as many rows, and every ordinary value of `moved` is in `unmoved`."""
        ours = [node for _, node in _roots(view.of(self._masked_outcome(moved)))]
        theirs = [node for _, node in _roots(view.of(unmoved))]
        return len(ours) == len(theirs) and _pieces(ours) <= _pieces(theirs)

    def blanked(self, outcome: Outcome) -> Outcome:
        """For a reader: the outcome with a mark in place of each generated value."""

        def blank(place: Place, leaf: Node) -> Node:
            if (masked := self._masked(place, leaf)) == leaf and not isinstance(leaf, Name):
                return leaf
            if not isinstance(masked, Group):
                return Fixed(self._text_of(masked, leaf, outcome.window))
            parts = self._variations[place].parts_of(leaf)
            pairs = zip(masked.items if len(parts) > 1 else [masked], parts, strict=True)
            return "".join(self._text_of(*pair, outcome.window) for pair in pairs)

        return self._map_outcome(outcome, blank)

    def _text_of(self, masked: Node, part: Node, window: Window) -> str:
        if isinstance(masked, Moment):
            # Times that count as equal must read alike, whichever way each would be rounded.
            equal = (it for it in self._serial_times if not masked.gap(window, *it))
            moment, window = next(equal, (masked, window))
            return moment.text(window)
        if not isinstance(masked, Group):
            return ANY.text if _is_masked(masked) else str(masked)
        stable, start = str(masked.items[0]), str(part)[:LONGEST_SECRET]
        if hide(start) == start:
            return stable
        # What is left of a credential would no longer be recognised, and so not be hidden.
        return f"***#{crc32(stable.encode(errors='replace')) % 1000}"

    @cached_property
    def _serial_times(self) -> list[tuple[Moment, Window]]:
        """One for each offset from the clock that the serial runs have."""
        found: list[tuple[Moment, Window]] = []
        for outcome in self._serial:
            for moment in _moments_in(outcome):
                if len(found) < _MOST_TIMES and all(
                    moment.gap(outcome.window, *it) for it in found
                ):
                    found.append((moment, outcome.window))
        return found

    def _serial_fingerprints(self, view: View) -> list[Fingerprint]:
        if view not in self._fingerprints:
            if view.skips_varying:
                self._fingerprints[view] = [self.fingerprint(it, view) for it in self._unmasked]
            else:
                self._fingerprints[view] = [fingerprint_of(view.of(it)) for it in self._serial]
        return self._fingerprints[view]

    def _leaves_by_place(self, outcome: Outcome) -> dict[Place, list[Node]]:
        leaves: dict[Place, list[Node]] = defaultdict(list)
        for place, leaf in self._placed_leaves(_roots(outcome)):
            if not isinstance(leaf, Name):
                leaves[place].append(leaf)
        return leaves

    def _placed_leaves(self, roots: Iterable[tuple[Place, Node]]) -> list[tuple[Place, Node]]:
        found = []

        def collect(place: Place, leaf: Node) -> Node:
            found.append((place, leaf))
            return leaf

        for place, node in roots:
            self._map(node, place, collect)
        return found

    def _map(self, node: Node, place: Place, change: Callable[[Place, Node], Node]) -> Node:
        """The tree with `change` applied to each leaf."""
        if not isinstance(node, Group):
            return change(place, node)
        if node.kind == "map":
            # All values under generated keys share one place, and so do all items of a list or set.
            return mapping(
                (
                    self._map(key, (*place, "*key"), change),
                    self._map(value, (*place, key if key in self._keys else "*"), change),
                )
                for key, value in pairs_of(node)
            )
        items = (
            self._map(item, (*place, index if node.kind == "record" else 0), change)
            for index, item in enumerate(node.items)
        )
        return Group(node.kind, tuple(items))

    def _map_outcome(self, outcome: Outcome, change: Callable[[Place, Node], Node]) -> Outcome:
        def rows(table: str, side: list[Node]) -> list[Node]:
            return [self._map(row, (table,), change) for row in side]

        placed = zip(outcome.results, results_of(outcome), strict=True)
        return outcome._replace(
            results={actor: self._map(node, root, change) for actor, (root, node) in placed},
            tables={t: (rows(t, new), rows(t, old)) for t, (new, old) in outcome.tables.items()},
        )

    def _masked(self, place: Place, leaf: Node) -> Node:
        variation = self._variations.get(place)
        return leaf if variation is None else variation.masked(leaf)

    def _without_varying(self, place: Place, leaf: Node) -> Node:
        return ANY if place in self._variations else leaf

    def _masked_outcome(self, outcome: Outcome) -> Outcome:
        return self._map_outcome(outcome, self._masked) if self._variations else outcome


def _name_of(place: Place) -> str:
    """Such as `result of a` or `account.balance`."""
    return str(place[0]) if place[1] == 0 else f"{place[0]}.{place[1]}"


def results_of(outcome: Outcome) -> Iterator[tuple[Place, Node]]:
    for actor, node in outcome.results.items():
        yield (f"result of {actor}", 0), node


def _roots(outcome: Outcome) -> Iterator[tuple[Place, Node]]:
    yield from results_of(outcome)
    for table, (added, removed) in outcome.tables.items():
        for row in (*added, *removed):
            yield (table,), row


def _all_keys(outcomes: Sequence[Outcome]) -> set[Node]:
    nodes = (node for each in outcomes for _, root in _roots(each) for node in _nodes(root))
    return {key for node in nodes for key, _ in pairs_of(node)}


def _nodes(node: Node) -> Iterator[Node]:
    """The node and all below it."""
    yield node
    for item in node.items if isinstance(node, Group) else ():
        yield from _nodes(item)


def _moments_in(outcome: Outcome) -> Iterator[Moment]:
    return (it for _, root in _roots(outcome) for it in _nodes(root) if isinstance(it, Moment))


def _unordered(node: Node) -> Node:
    if isinstance(node, str) and "\n" in node:
        return Group("set", tuple(node.splitlines()))
    if not isinstance(node, Group):
        return node
    is_list = node.kind == "list" or (
        node.kind == "text" and any("\n" in str(n) for n in node.items)
    )
    return Group("set" if is_list else node.kind, tuple(map(_unordered, node.items)))


def _without_numbers(node: Node) -> Node:
    if isinstance(node, Group):
        return Group(node.kind, tuple(map(_without_numbers, node.items)))
    return ANY if type(node) is int else node


def _pieces(trees: Iterable[Node]) -> Counter[Node]:
    """Their ordinary values. Digits in a text are left out, as an id may be among them."""
    pieces: Counter[Node] = Counter()
    for node in trees:
        if isinstance(node, Group):
            pieces += _pieces(node.items if node.kind != "word" else ())
        elif not _is_masked(node):
            pieces.update(re.findall(r"[^\W\d]+", node) if isinstance(node, str) else [node])
    return pieces


def _is_masked(leaf: Node) -> bool:
    return isinstance(leaf, Name | Moment) or leaf == ANY
