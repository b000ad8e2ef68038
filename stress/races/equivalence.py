"""Whether an outcome is that of some serial order, but for its generated values.

Nothing is taken for generated because of how it looks. All serial orders are run, round after
round, and a value is ordinary if every round has it in the same place. A coarse clock looks
ordinary until it ticks, and the next round then shows that it is not.
"""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from .outcome import Fixed, Group, Name, Node, Outcome, mapping, pairs_of, record

#: A function's result or a table, then a column, then the path into a nested value.
Place = tuple[Hashable, ...]
Value = str | int | float | Decimal

_SEPARATORS = re.compile(r"""([\s,;|"'()\[\]{}<>]+)""")
_TIME = re.compile(r"\d\d:\d\d|\d{4}-\d\d-\d\d(?!\w*-)|\d{8}[T_-]\d{4}|\d+/\d+/\d+")
#: A generated number counts as a time if it is within this many seconds of now.
_NEAR_NOW = 12 * 365 * 86400
_ANY = Fixed("(generated)")


class Generated(NamedTuple):
    """A generated value, which may be one word of a text."""

    value: Value
    #: The whole text, or the value itself.
    within: Value
    #: Whether it is still compared with the outcome's other generated values.
    named: bool
    is_time: bool


class Equivalence:
    def __init__(self, rounds: Sequence[Sequence[Outcome]]) -> None:
        """Each round has one outcome for every serial order."""
        #: The keys of maps that are ordinary, and so can be part of a Place.
        self._keys = set.intersection(*map(_all_keys, rounds))
        texts = [self._values(outcomes) for outcomes in rounds]
        #: Places whose punctuation varies, as with a random password. They are kept whole.
        self._unsplit = {
            place
            for place in set().union(*texts)
            if len({tuple(sorted(map(_punctuation, each[place]))) for each in texts}) > 1
        }
        #: For the places that have generated values, their ordinary ones.
        self._ordinary: dict[Place, set[Value]] = {}
        #: Of those places, the ones with times, and the ones with values that cannot coincide.
        self._timed: set[Place] = set()
        self._unique: set[Place] = set()
        for place in set().union(*texts):
            by_round = [{w for v in each[place] for w in self._parts(place, v)} for each in texts]
            ordinary = set.intersection(*by_round)
            if generated := [value for each in by_round for value in each - ordinary]:
                self._ordinary[place] = ordinary
                # In every round, since a random number may well look like a time now and then.
                if all(any(map(_is_time, each)) for each in by_round if each):
                    self._timed.add(place)
                    generated = [value for value in generated if not _is_time(value)]
                if _cannot_coincide(generated):
                    self._unique.add(place)
        self._serial = {self._fingerprint(each) for outcomes in rounds for each in outcomes}

    def admits(self, outcome: Outcome) -> bool:
        return self._fingerprint(outcome) in self._serial

    def generated(self, outcome: Outcome) -> Iterator[str]:
        """The results and columns in which it has generated values."""
        for place, leaf in self._placed_leaves(_roots(outcome)):
            if any(map(_is_masked, _nodes(self._masked(place, leaf)))):
                yield str(place[0]) if place[1] == 0 else f"{place[0]}.{place[1]}"

    def generated_in(self, place: Place, node: Node) -> list[Generated]:
        """The generated values in a result or a column."""
        return [
            Generated(part, leaf, isinstance(mask, Name), _is_time(part))
            for at, leaf in self._placed_leaves([(place, node)])
            if isinstance(leaf, Value) and at in self._ordinary
            for part in self._parts(at, leaf)
            if _is_masked(mask := self._mask(at, part))
        ]

    def looks_alike(self, place: Place, old: Node | None, new: Node) -> bool:
        """Whether a column has changed only in places that have generated values."""

        def blanked(node: Node) -> Node:
            return self._map(node, place, lambda at, leaf: _ANY if at in self._ordinary else leaf)

        return old is not None and blanked(new) in (_ANY, blanked(old))

    def is_same_but_for_ids(self, moved: Outcome, unmoved: Outcome) -> bool:
        """Whether both have as many rows, and every ordinary value of `moved` is in `unmoved`."""
        ours = [self._map(node, root, self._masked) for root, node in _roots(moved)]
        theirs = [node for _, node in _roots(unmoved)]
        return len(ours) == len(theirs) and _pieces(ours) <= _pieces(theirs)

    def blanked(self, outcome: Outcome) -> Outcome:
        """For a reader: the outcome with one mark in place of each generated value."""

        def blank(place: Place, leaf: Node) -> Node:
            masked = self._masked(place, leaf)
            if isinstance(masked, Group):
                return "".join(_ANY.text if _is_masked(it) else str(it) for it in masked.items)
            return _ANY if _is_masked(masked) else masked

        def rows(table: str, side: list[Node]) -> list[Node]:
            return [self._map(row, (table,), blank) for row in side]

        placed = zip(outcome.results, results_of(outcome), strict=True)
        return Outcome(
            {actor: self._map(node, root, blank) for actor, (root, node) in placed},
            {
                t: (rows(t, added), rows(t, removed))
                for t, (added, removed) in outcome.tables.items()
            },
        )

    def differences(self, outcome: Outcome, other: Outcome) -> set[str]:
        """The tables that differ, when each is compared by itself."""
        ours, theirs = (
            {(table, _hash(rows, {})) for table, rows in self._tables(each)}
            for each in (outcome, other)
        )
        return {table for table, _ in ours ^ theirs}

    def _values(self, outcomes: Sequence[Outcome]) -> dict[Place, list[Value]]:
        values: dict[Place, list[Value]] = defaultdict(list)
        for place, leaf in self._placed_leaves(root for each in outcomes for root in _roots(each)):
            if isinstance(leaf, Value):
                values[place].append(leaf)
        return values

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

    def _parts(self, place: Place, value: Value) -> Sequence[Value]:
        return [value] if place in self._unsplit else _words(value)

    def _masked(self, place: Place, leaf: Node) -> Node:
        if place not in self._ordinary or not isinstance(leaf, Value):
            return leaf
        parts = tuple(self._mask(place, part) for part in self._parts(place, leaf))
        return parts[0] if len(parts) == 1 else Group("list", parts)

    def _mask(self, place: Place, part: Value) -> Node:
        if place in self._timed and _is_time(part):
            return _ANY
        if part in self._ordinary[place]:
            return part
        return Name(str(part)) if place in self._unique else _ANY

    def _tables(self, outcome: Outcome) -> Iterator[tuple[str, Node]]:
        """Each table that has changed, with its added and removed rows, masked."""
        for table, sides in outcome.tables.items():
            new, old = (Counter(self._map(r, (table,), self._masked) for r in s) for s in sides)
            # A row in which only a time changed counts as unchanged, as under a coarse clock.
            if new != old:
                changes = (new - old, old - new)
                yield table, record(*(Group("set", tuple(each.elements())) for each in changes))

    def _fingerprint(self, outcome: Outcome) -> int:
        """The same for two outcomes if renaming the generated values of one gives the other."""
        results = [self._map(node, root, self._masked) for root, node in results_of(outcome)]
        tree = record(*results, mapping(self._tables(outcome)))
        # Colour refinement: label each name by where it stands, until the labels split no further.
        labels: dict[Name, int] = {}
        while True:
            places: dict[Name, list[int]] = defaultdict(list)
            _gather(tree, 0, labels, places)
            finer = {name: hash((labels.get(name), *sorted(at))) for name, at in places.items()}
            if len(set(finer.values())) == len(set(labels.values())):
                return _hash(tree, finer)
            labels = finer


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


def _pieces(trees: Sequence[Node]) -> Counter[Node]:
    """Their ordinary values. Digits in a text are left out, as an id may be among them."""
    pieces: Counter[Node] = Counter()
    for node in _nodes(record(*trees)):
        if not isinstance(node, Group) and not _is_masked(node):
            pieces.update(re.findall(r"[^\W\d]+", node) if isinstance(node, str) else [node])
    return pieces


def _is_masked(leaf: Node) -> bool:
    return isinstance(leaf, Name) or leaf == _ANY


def _words(value: Value) -> Sequence[Value]:
    return _SEPARATORS.split(value) if isinstance(value, str) else [value]


def _punctuation(value: Value) -> tuple[str, ...]:
    """What stands between its words. Spaces may be padding, so their number does not count."""
    return tuple("".join(str(each).split()) for each in _words(value)[1::2])


def _is_time(value: Value) -> bool:
    """Generated times are not compared at all, since two may be equal by accident."""
    if isinstance(value, str) and _TIME.search(value):
        return True
    with suppress(ValueError, OverflowError):
        now = time.time()
        return any(abs(each - now) < _NEAR_NOW for each in as_unix_times(float(value)))
    return False


def as_unix_times(number: float) -> list[float]:
    """The number read as a Julian day, and as seconds down to nanoseconds since 1970."""
    return [(number - 2440587.5) * 86400, *(number / 10**n for n in (0, 3, 6, 9))]


def _cannot_coincide(values: Sequence[Value]) -> bool:
    """Whether they are spread so widely that two are never equal by accident. `values` has each
    value once for each round that it came up in."""
    if not values or len(set(values)) < len(values):
        return False
    if all(isinstance(value, int) for value in values):
        return max(map(int, values)) - min(map(int, values)) > 20_000
    return all(
        len(str(value)) >= (10 if isinstance(value, float | Decimal) else 6) for value in values
    )


def _hash(node: Node, labels: dict[Name, int]) -> int:
    if isinstance(node, Name):
        return labels.get(node, 0)
    if not isinstance(node, Group):
        # Of the text, since -1 and -2 have the same hash.
        return hash(repr(node))
    hashes = [_hash(item, labels) for item in node.items]
    return hash((node.kind, *(sorted(hashes) if node.kind in ("set", "map") else hashes)))


def _gather(node: Node, at: int, labels: dict[Name, int], places: dict[Name, list[int]]) -> None:
    """Add to `places`, for each Name, a hash of the path to each of its occurrences."""
    if isinstance(node, Name):
        places[node].append(at)
    elif isinstance(node, Group) and any(isinstance(each, Name) for each in _nodes(node)):
        whole, ordered = _hash(node, labels), node.kind in ("record", "list")
        for index, item in enumerate(node.items):
            _gather(item, hash((at, whole, index * ordered)), labels, places)
