"""What each call has been seen to send, which tells calls apart when they share connections.

It is only a guide. A statement that is put down to the wrong call is still held and stepped, so the
mistake shows in the columns of a report, and not in the verdict.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from ..stepping.stepped_actor import SteppedActor


class CallHistory:
    def __init__(self) -> None:
        #: For each call, and for each place in a call, the shapes that it has sent there.
        self._sent: dict[Hashable, set[str]] = defaultdict(set)
        self._surpluses: set[Hashable] = set()
        #: How often a call has ended at each place.
        self._endings: Counter[Hashable] = Counter()

    def learn(self, actor: SteppedActor, shape: str) -> None:
        """For a statement that can have come from no other call."""
        self._sent[_place(actor)].add(shape)
        self._sent[_call(actor)].add(shape)

    def forget(self, shape: str) -> None:
        self._endings.clear()
        for shapes in self._sent.values():
            shapes.discard(shape)

    def sends_next(self, actor: SteppedActor, shape: str) -> bool:
        return shape in self._sent[_place(actor)]

    def ever_sends(self, actor: SteppedActor, shape: str) -> bool:
        return shape in self._sent[_call(actor)]

    def end(self, actor: SteppedActor) -> None:
        self._endings[_place(actor)] += 1

    def always_ends_here(self, actor: SteppedActor) -> bool:
        return self._endings[_place(actor)] > 1 and not self._sent[_place(actor)]

    def is_new_surplus(self, actor: SteppedActor, shapes: Iterable[str]) -> bool:
        """Whether it is the first time that the call has had these statements here: several at
        once, or one after its reply."""
        surplus = _place(actor), frozenset(shapes)
        new = surplus not in self._surpluses
        self._surpluses.add(surplus)
        return new


def _call(actor: SteppedActor) -> Hashable:
    return actor.name, actor.process.doing


def _place(actor: SteppedActor) -> Hashable:
    return _call(actor), actor.last_outline
