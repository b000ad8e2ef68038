"""Fixed sequences for one caller, so that no rule of a queue is left to the luck of a seed."""

from __future__ import annotations

from collections.abc import Iterator

from ..profile import Profile
from ..scenario import NAMES, Request
from .requests import Queue

#: More than a store is likely to fetch at once, and enough for ids to sort otherwise than by age.
_MANY = 12


def sequences(profile: Profile) -> Iterator[list[Request]]:
    yield from promised_sequences(profile)
    # The stale calls that the store does not promise to fence. What they do is only noted.
    queue = Queue(profile)
    for script in _stale_calls(queue, [op for op in queue.settles if op not in queue.fenced]):
        yield [*queue.create(), *script]


def promised_sequences(profile: Profile) -> Iterator[list[Request]]:
    queue = Queue(profile)
    for script in (*_deliveries(queue), *_attempts(queue), *_stale_calls(queue, queue.fenced)):
        yield [*queue.create(), *script]
    yield _two_queues(queue, Queue(profile, "q2"))
    for script in _one_id_on_two_queues(queue, other := Queue(profile, "q2")):
        yield [*queue.create(), *other.create(), *script, *other.drain(1), *queue.drain(1)]
    # A store may confuse queues whose names are alike.
    alike = [Queue(profile, name) for name in NAMES]
    script = [each for other in alike for each in other.create()]
    script += [other.put(f"j{number}") for number, other in enumerate(alike)]
    for number, other in reversed(list(enumerate(alike))):
        script += [other.take("a", f"t{number}"), other.take("b", f"u{number}")]
    yield script


def _deliveries(queue: Queue) -> Iterator[list[Request]]:
    put, a, b = queue.put("j1"), queue.take("a", "t1"), queue.take("b", "t2")
    yield [queue.take("a", "t0"), put, a, b, queue.settle("ack", a), *queue.drain(1)]
    yield [*map(queue.put, NAMES), *queue.drain(len(NAMES))]
    many = [queue.put(f"j{number * 5 % _MANY}") for number in range(_MANY)]
    yield [*many[:3], a, queue.settle("ack", a), *many[3:], *queue.drain(_MANY)]
    if queue.batches:
        batches = [queue.take_many("a", f"t{limit}", limit) for limit in (1, 3, 5, _MANY)]
        acks = [queue.settle("ack", batches[1], place) for place in (3, 1)]
        yield [*many, *batches, *acks, *queue.drain(_MANY)]
    if queue.dedupes:
        once = queue.put("j1", "put_once")
        yield [once, once, a, once, queue.settle("ack", a), once, once, *queue.drain(1)]
        yield [put, once, a, *queue.redeliver(), once, *queue.drain(1)]
        if "fail" in queue.settles:
            yield [once, a, queue.settle("fail", a), once, *queue.drain(1)]


def _attempts(queue: Queue) -> Iterator[list[Request]]:
    """What becomes of an attempt in time. A second job shows a call that hits too many."""
    puts, a, b = [queue.put("j1"), queue.put("j2")], queue.take("a", "t1"), queue.take("b", "t2")
    for op in queue.settles:
        yield [*puts, a, queue.take("a", "t2"), queue.settle(op, a), *queue.drain(2)]
    yield from _one_of_two(queue)
    if "fail" in queue.settles:
        fails = [a, queue.settle("fail", a), *queue.redeliver(), b, queue.settle("fail", b)]
        yield [puts[0], *fails, *queue.drain(1)]
    if not queue.expires:
        return
    nearly = [queue.ticks(2), *queue.reap()]
    # An attempt's life begins with its take, and not with the put or an earlier take.
    yield [
        puts[0],
        *nearly,
        a,
        *nearly,
        queue.take("c", "t3"),
        *queue.redeliver(),
        b,
        *nearly,
        *queue.drain(1),
    ]
    for op in queue.settles:
        for sweep in ([], queue.reap())[: 1 + queue.sweeps]:
            yield [puts[0], a, queue.ticks(3), *sweep, queue.settle(op, a), *queue.drain(1)]
    if "extend" in queue.settles:
        extend = [queue.settle("extend", a), *nearly]
        yield [puts[0], a, *nearly, *extend, b, *extend, *queue.drain(1)]
        yield [puts[0], a, *nearly, *extend, queue.settle("ack", a), *queue.drain(1)]


def _one_of_two(queue: Queue) -> Iterator[list[Request]]:
    """A worker has two jobs, perhaps under one receipt. A call on one leaves the other as it is."""
    puts, a = [queue.put("j1"), queue.put("j2")], queue.take("a", "t1")
    ways = [[a, queue.take("a", "t2")], *[[queue.take_many("a", "t1", 2)]] * queue.batches]
    for takes in ways:
        if "fail" in queue.settles and len(takes) == 1:
            yield [*puts, *takes, queue.settle("fail", takes[0]), *queue.drain(2)]
        if "extend" in queue.settles and queue.expires:
            # Only once the other job is overdue does a longer life differ from a back-off.
            extend = queue.settle("extend", takes[0])
            yield [*puts, *takes, *queue.redeliver(), extend, *queue.drain(2)]


def _stale_calls(queue: Queue, ops: list[str]) -> Iterator[list[Request]]:
    old = queue.take("a", "t1")
    for worker in "ba":
        new = queue.take(worker, "t2")
        ways = [queue.redeliver()] * queue.expires
        ways += [[queue.settle("fail", old), *queue.redeliver()]] * ("fail" in queue.settles)
        for way in ways:
            taken_over = [queue.put("j1"), old, *way, new]
            for op in ops:
                stale = queue.settle(op, old)
                # Time passes, since a fail that took effect may show only after a back-off.
                yield [*taken_over, stale, *[queue.ticks(2)] * queue.expires, *queue.drain(1)]
                yield [*taken_over, stale, queue.settle("ack", new), *queue.drain(1)]
                if op == "extend" and queue.expires:
                    wait, *sweep = queue.redeliver()
                    yield [*taken_over, wait, stale, *sweep, *queue.drain(1)]
                if op == "fail":
                    yield [*taken_over, queue.settle("ack", new), stale, *queue.drain(1)]


def _two_queues(one: Queue, other: Queue) -> list[Request]:
    script = [*one.create(), *other.create(), one.put("j1"), other.take("a", "t1"), other.put("k1")]
    if one.dedupes:
        script += [one.put("both", "put_once"), other.put("both", "put_once")]
    return [*script, *other.drain(2), *one.drain(2)]


def _one_id_on_two_queues(one: Queue, other: Queue) -> Iterator[list[Request]]:
    """These are two jobs, so a call on either must leave the other as it is.

    One worker takes both, since their receipts are then most likely to be alike as well.
    """
    puts = [one.put("both"), other.put("both")]
    a, b = one.take("a", "t1"), other.take("a", "t2")
    for op in one.settles:
        yield [*puts, a, one.settle(op, a), b]
        yield [*puts, a, b, one.settle(op, a), other.take("b", "t3"), other.settle("ack", b)]
    yield [puts[0], a, puts[1], one.take("b", "t3"), one.settle("ack", a)]
    yield [puts[0], a, one.settle("ack", a), puts[1]]
    if one.expires:
        yield [*puts, a, b, one.settle("ack", a)]
        yield [*puts, a, one.wait(), b, *one.reap(), one.take("b", "t3"), other.settle("ack", b)]
    if one.expires and "extend" in one.settles:
        yield [*puts, a, b, *other.redeliver(), one.settle("extend", a)]
