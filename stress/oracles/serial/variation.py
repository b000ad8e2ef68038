"""How the values in one column, or in one field of a result, vary when nothing overlaps.

Nothing is taken for generated because of how it looks. Every serial order is run several times, and
only what differs between those rounds is masked. Of `INV-0002-9f3a`, that is the last four
characters. A coarse clock looks stable until it ticks, and the next round shows that it is not.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import TypeVar

from .outcome import Fixed, Group, Name, Node
from .times import Moment, Window, gaps_between, moment_of, resolution, split_at_times

T = TypeVar("T")
#: For each round, and in it for each serial order, what that run had in one place.
Observed = Sequence[Sequence[Sequence[T]]]

ANY = Fixed("(generated)")
_SEPARATORS = re.compile(r"""([\s,;|"'()\[\]{}<>]+)""")
_DECIMAL = re.compile(r"\d+\.\d+")
_VARIES = "…"
#: Only so many characters at each end of a word are compared one by one.
_MOST_CHARACTERS = 200
#: A stretch is stable once so many characters have agreed in it, over all the words seen.
_ENOUGH_AGREEMENT = 6
#: A time with a random part may lie this many times as far off as any two were seen to.
_JITTER_MARGIN = 4


class Variation:
    def __init__(
        self, leaves: Observed[Node], windows: Sequence[Sequence[Window]], by_count: bool
    ) -> None:
        """A value is stable if every round has it. With `by_count`, each order must also have it
        equally often in every round, which masks a random choice among a few values too."""
        self._by_count = by_count
        texts = [[it for run in runs for it in run if isinstance(it, str)] for runs in leaves]
        #: Whether texts are split into words. If their punctuation varies, as in a random
        #: password, they are not.
        self._splits = len({frozenset(map(_punctuation, each)) for each in texts if each}) < 2
        self._timed = True
        parts, generated = self._learn_stable_parts(leaves)
        # In every round, since a random number may well look like a time now and then.
        if not all(any(map(moment_of, each)) for each in generated if each):
            self._timed = False
            parts, generated = self._learn_stable_parts(leaves)
        self.varies = any(generated)
        others = [part for each in generated for part in each if not self._moment(part)]
        self._only_times_vary = not others
        #: Whether two generated values are equal only if one was copied from the other.
        self._unique = _cannot_coincide(others)
        self._characters = _StableCharacters(_each(parts, self._generated_word))
        moments = _each(parts, lambda part: None if part in self._stable else self._moment(part))
        self._tolerance = resolution(it for runs in moments for run in runs for it in run)
        #: By how many seconds its times vary beyond the clock's own progress.
        self.jitter = self._measure_jitter(moments, windows)
        self._tolerance += self.jitter

    def _learn_stable_parts(self, leaves: Observed[Node]) -> tuple[Observed[Node], list[set[Node]]]:
        """Returns the parts of the leaves, and for each round those that are not stable."""
        parts = [[[p for it in run for p in self.parts_of(it)] for run in runs] for runs in leaves]
        by_round = [{part for run in runs for part in run} for runs in parts]
        self._stable = set.intersection(*by_round)
        if self._by_count:
            self._stable = _equally_often(parts)
        else:
            self._stable |= {part for each in by_round for part in each if _is_fixed(part)}
        return parts, [each - self._stable for each in by_round]

    def parts_of(self, leaf: Node) -> Sequence[Node]:
        if not isinstance(leaf, str):
            return [leaf]
        parts: list[Node] = []
        for index, piece in enumerate(split_at_times(leaf) if self._timed else [leaf]):
            parts += _SEPARATORS.split(piece) if self._splits and not index % 2 else [piece]
        return [part for part in parts if part] or [leaf]

    def masked(self, leaf: Node) -> Node:
        parts = tuple(map(self.masked_part, self.parts_of(leaf)))
        return parts[0] if len(parts) == 1 else Group("text", parts)

    def masked_part(self, part: Node) -> Node:
        if part in self._stable or isinstance(part, Name):
            return part
        if _is_fixed(part) and not self._by_count:
            return part
        if (moment := self._moment(part)) is not None:
            return replace(moment, tolerance=self._tolerance)
        if self._only_times_vary:
            return part
        mask = Name(str(part)) if self._unique else ANY
        kept = self._characters.of(part) if isinstance(part, str) else _VARIES
        return mask if kept == _VARIES else Group("word", (kept, mask))

    def _moment(self, part: Node) -> Moment | None:
        return moment_of(part) if self._timed else None

    def _generated_word(self, part: Node) -> str | None:
        is_word = isinstance(part, str) and part not in self._stable and not self._moment(part)
        return str(part) if is_word else None

    def _measure_jitter(
        self, moments: Observed[Moment], windows: Sequence[Sequence[Window]]
    ) -> float:
        def gap(before: int, after: int) -> float:
            gaps = [0.0]
            for order, ours in enumerate(moments[before]):
                theirs = moments[after][order]
                if len(ours) == len(theirs):
                    tolerant = [replace(each, tolerance=self._tolerance) for each in ours]
                    gaps += gaps_between(
                        tolerant, windows[before][order], theirs, windows[after][order]
                    )
            return max(gaps)

        gaps = [gap(*pair) for pair in pairwise(range(len(moments)))]
        # One gap among many rounds that agree is the tick of a coarse clock.
        return _JITTER_MARGIN * max(gaps) if 3 * sum(map(bool, gaps)) > len(gaps) else 0


class _StableCharacters:
    """The positions, in words that vary, at which every round has the same characters."""

    def __init__(self, words: Observed[str]) -> None:
        self._words, self._lengths = words, _equally_often(_each(words, len))
        self._distinct = len({word for runs in words for run in runs for word in run})
        #: For words of one length, or under None for those whose length varies. Positions are
        #: indices from either end.
        self._positions: dict[int | None, set[int]] = {}

    def of(self, word: str) -> str:
        """The word, with one mark for each stretch that varies."""
        size = len(word)
        positions = self._positions_for(size if size in self._lengths else None)
        kept = {index % size for index in positions if -size <= index < size}
        # A short stretch among random characters may be the same by chance, above all if there
        # are few words to go by, as with an id that changes only when the service restarts.
        for stretch in re.finditer("x+", "".join("x" if at in kept else " " for at in range(size))):
            is_alone = len(stretch[0]) == 1 and 0 < stretch.start() < size - 1
            if is_alone or len(stretch[0]) * (self._distinct - 1) < _ENOUGH_AGREEMENT:
                kept.difference_update(range(*stretch.span()))
        # A measurement, such as 0.0012, has no leading digits that can be counted on.
        for number in _DECIMAL.finditer(word):
            if not kept.issuperset(span := range(*number.span())):
                kept.difference_update(span)
        text = "".join(word[at] if at in kept else _VARIES for at in range(size))
        return re.sub(f"{_VARIES}+", _VARIES, text) or _VARIES

    def _positions_for(self, length: int | None) -> set[int]:
        if length not in self._positions:
            words = _each(self._words, lambda it: it if self._group(it) == length else None)
            if not any(run for runs in words for run in runs):
                words = self._words
            characters = [[_placed_characters(run) for run in runs] for runs in words]
            seen = {each for runs in characters for run in runs for each in run}
            varying = {index for index, _ in seen - _equally_often(characters)}
            self._positions[length] = {index for index, _ in seen} - varying
        return self._positions[length]

    def _group(self, word: str) -> int | None:
        return len(word) if len(word) in self._lengths else None


def _placed_characters(words: Iterable[str]) -> list[tuple[int, str]]:
    return [
        (index, word[index])
        for word in words
        for size in [min(len(word), _MOST_CHARACTERS)]
        for index in range(-size, size)
    ]


H = TypeVar("H", bound=Hashable)


def _equally_often(observed: Observed[H]) -> set[H]:
    """The values that each serial order has equally often in every round."""
    first, *others = [list(map(Counter, runs)) for runs in observed]
    stable = {value for counts in first for value in counts}
    for runs in others:
        for ours, theirs in zip(first, runs, strict=True):
            stable.difference_update(ours - theirs, theirs - ours)
    return stable


def _each(observed: Observed[T], change: Callable[[T], H | None]) -> Observed[H]:
    """`change` returns None for a value that is to be left out."""
    return [
        [[new for old in run if (new := change(old)) is not None] for run in runs]
        for runs in observed
    ]


def _is_fixed(part: Node) -> bool:
    return isinstance(part, Fixed)


def _punctuation(text: str) -> tuple[str, ...]:
    """What stands between its words. Spaces may be padding, so their number does not count."""
    return tuple("".join(each.split()) for each in _SEPARATORS.split(text)[1::2])


def _cannot_coincide(values: Sequence[Node]) -> bool:
    """Whether they are spread so widely that two are never equal by accident. `values` has each
    value once for each round that it came up in."""
    if not values or len(set(values)) < len(values) or any(map(_is_fixed, values)):
        return False
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) == len(values):
        return max(numbers) - min(numbers) > 20_000
    return all(
        len(str(value)) >= (10 if isinstance(value, float | Decimal) else 6) for value in values
    )
