"""The scenarios of every engine, derived from a contract's specification and its calls.

The specification is walked to its distinct states. In each, every two calls with a writer among
them are a pair. A pair is dropped if it mirrors another (the same calls, with the actors swapped),
or is equivalent to one (the specification takes the same cases for it, in both orders).
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, permutations, product

from msgspec.structs import replace

from .calls import Reached, Transition, walk
from .contract import Contract
from .profile import Profile
from .scenario import Request, Scenario, actor_name

#: Each scenario of three actors costs as much to explore as several of two.
_MOST_TRIPLES = 3
#: A crowd of different operations has at least this many writers.
_MIXED_CROWD = 4
_ACTOR = r"\b[a-p]\b"
_ACTORS_IN_A_NAME = re.compile(rf"by {_ACTOR}(, {_ACTOR})*")


@dataclass(frozen=True)
class Choice:
    """One of the calls that are worth making in a state."""

    at: Reached
    #: Its place among the contract's choices there.
    index: int
    request: Request
    alone: Transition


@dataclass(frozen=True)
class Pair:
    first: Choice
    second: Choice
    #: Whether they write to the same thing, or their order changes what happens.
    contested: bool
    #: How many of the two write in one order or the other.
    writers: int
    #: Equal for pairs that are equivalent.
    kind: Hashable


class Derivation:
    def __init__(self, contract: Contract, profile: Profile) -> None:
        self._contract = contract
        self._calls, self._second_key = (contract.calls(profile, key) for key in (1, 2))
        self.walk = walk(self._calls)
        #: How many pairs were left out as mirrors or equivalents of those that are played.
        self.dropped = 0
        self._pairs = self._distinct_pairs()

    def pairs(self) -> list[Scenario]:
        """Every two operations with a writer among them, on one key and across two."""
        found = [each for pair in self._pairs for each in self._with_witnesses(pair)]
        return self._finished([*found, *self._across_two_keys()])

    def races(self, triples: bool) -> list[Scenario]:
        """For the explorer."""
        every = self._finished([*self.pairs(), *self._triples(), *self._calls.extra_races()])
        return [each for each in every if triples or len(each.actors) < 3]

    def crowds(self, actors: int) -> list[Scenario]:
        """For contention: many actors in one operation, and then all operations at once."""
        alike: dict[Hashable, Pair] = {}
        mixed: dict[Reached, dict[str, int]] = {}
        for pair in (pair for pair in self._pairs if pair.contested and pair.writers == 2):
            one, other = pair.first.request, pair.second.request
            if one.op == other.op:
                state = pair.first.at if self._contract.operations[one.op].required else None
                alike.setdefault((one.op, bool(self._calls.shared(one, other)), state), pair)
            else:
                for choice in (pair.first, pair.second):
                    mixed.setdefault(choice.at, {}).setdefault(choice.request.op, choice.index)
        found = [
            self._crowd(pair.first.at, [pair.first.index, pair.second.index], actors)
            for pair in alike.values()
        ]
        for at, indexes in mixed.items():
            size = min(actors, max(len(indexes) + 1, _MIXED_CROWD))
            found.append(self._crowd(at, list(indexes.values()), size))
        found += self._calls.extra_crowds([actor_name(index) for index in range(actors)])
        # Those on several keys go first, while theirs are the only keys in the database. A store
        # that locks every key's row may deadlock only then.
        found.sort(key=lambda each: len({self._key(s[0]) for s in each.actors if s} - {None}) < 2)
        return self._finished(each for each in found if len(each.actors) > 1)

    def faults(self) -> list[Scenario]:
        """Each case in which a call writes, with that call alone in flight."""
        writes = {(c.request.op, c.alone.case): (c.at, c.request) for c in self._writes()}
        for at in self.walk.states:
            for move in filter(self._contract.moves_clock, self._calls.moves(at.state)):
                if any(each.path == (*at.path, move) for each in self.walk.states):
                    writes.setdefault((move.op, None), (at, move))
        found = []
        for at, write in writes.values():
            for after in self._calls.after_a_fault(write):
                before = [*self._calls.opening([*at.path, write, *after]), *at.path]
                retried = ", retried" * any(each is write for each in after)
                name = f"{self._calls.title(write)}, {at.name}{retried}"
                found.append(Scenario(self._contract.name, name, before, [[write]], after))
        found += self._calls.extra_faults()
        return list(map(self._with_numbered_callers, found))

    def first_write(self, on_second_key: bool = False) -> list[Request]:
        """Enough to make a store connect and write, and so to tell whether it still can."""
        operations = self._contract.operations
        choice = next(c for c in self._writes() if not operations[c.request.op].prepares)
        calls, requests = self._calls, [*choice.at.path, choice.request]
        if on_second_key:
            calls = self._second_key
            at = walk(calls).states[self.walk.states.index(choice.at)]
            requests = [*at.path, calls.choices(at.state, "b")[choice.index]]
        return list(map(self._with_numbered_caller, [*calls.opening(requests), *requests]))

    def _key(self, request: Request) -> str | None:
        return self._contract.key(request.op, request.args, request.gives)

    def _choices(self, at: Reached, actor: str) -> list[Choice]:
        return [
            Choice(at, index, request, alone)
            for index, request in enumerate(self._calls.choices(at.state, actor))
            if (alone := self._calls.step(at.state, request)) is not None
        ]

    def _writes(self) -> list[Choice]:
        """The first call of each case that writes."""
        found: dict[Hashable, Choice] = {}
        for choice in (c for at in self.walk.states for c in self._choices(at, "a")):
            if choice.alone.wrote:
                found.setdefault((choice.request.op, choice.alone.case), choice)
        return list(found.values())

    def _distinct_pairs(self) -> list[Pair]:
        kept: dict[Hashable, Pair] = {}
        with_itself: dict[str, Pair] = {}
        total = 0
        for at in self.walk.states:
            for one, other in product(self._choices(at, "a"), self._choices(at, "b")):
                if (pair := self._pair(one, other)) is None:
                    continue
                total += 1
                if (
                    one.index <= other.index
                    and pair.writers > kept.setdefault(pair.kind, pair).writers
                ):
                    kept[pair.kind] = pair
                if one.index == other.index and one.alone.wrote:
                    with_itself.setdefault(self._calls.title(one.request), pair)
        # A store may treat one value unlike the others, so each write that is listed races once.
        raced = {self._calls.title(c.request) for p in kept.values() for c in (p.first, p.second)}
        pairs = [
            *kept.values(),
            *(pair for title, pair in with_itself.items() if title not in raced),
        ]
        self.dropped = total - len(pairs)
        return pairs

    def _pair(self, one: Choice, other: Choice) -> Pair | None:
        """None if neither operation ever writes, or one of the two orders is not covered."""
        if self._share_a_caller([one.request, other.request]):
            return None
        writes = [each for each in (one, other) if self._contract.writes(each.request)]
        one_last = self._calls.step(other.alone.state, one.request)
        other_last = self._calls.step(one.alone.state, other.request)
        if not writes or one_last is None or other_last is None:
            return None
        sides = [(one, one_last), (other, other_last)]
        writers = sum(choice.alone.wrote or last.wrote for choice, last in sides)
        ops = frozenset((one.request.op, other.request.op))
        cases = frozenset((c.request.op, c.alone.case, last.case) for c, last in sides)
        same_key = self._key(one.request) == self._key(other.request) is not None
        order_shows = one_last.state != other_last.state or any(
            (choice.alone.case, choice.alone.result) != (last.case, last.result)
            for choice, last in sides
        )
        contested = writers > 0 and (order_shows or (same_key and writers == 2))
        kind: Hashable
        if len(writes) == 1:
            # A reader meets each case of a write that it can show, and any other write once.
            shows = writers and any(c.request in self._calls.look() for c in (one, other))
            reader = other if writes[0] is one else one
            shared = self._calls.shared(writes[0].request, reader.request) if shows else None
            kind = ops, (writes[0].alone.case if shows else None), shared
        elif contested:
            kind = cases, self._calls.shared(one.request, other.request)
        elif len(ops) == 1 and not writers and one.index == other.index:
            kind = cases
        else:
            kind = ops, (writers if same_key else None)
        return Pair(one, other, contested, writers, kind)

    def _with_witnesses(self, pair: Pair) -> Iterator[Scenario]:
        requests = [pair.first.request, pair.second.request]
        options: list[list[list[Request]]] = [[[]], [[]]]
        if pair.contested and all(map(self._contract.writes, requests)):
            options = [
                self._calls.witnesses(each, actor)
                for each, actor in zip(requests, "ab", strict=True)
            ]
            # Witnesses that write are dear to explore, and one of them shows as much as two.
            if all(any(map(self._contract.writes, each[0])) for each in options):
                options[0] = [[]]
        for witnesses in product(*options):
            scripts = [[each, *rest] for each, rest in zip(requests, witnesses, strict=True)]
            yield self._scenario(self._against(requests), pair.first.at, scripts)

    def _across_two_keys(self) -> Iterator[Scenario]:
        """Two keys are independent in the specification, but a store may keep something that they
        share, such as a counter or a lock."""
        firsts: dict[str, Choice] = {}
        reads = (c for c in self._choices(self.walk.states[-1], "a") if not c.alone.wrote)
        for choice in (*self._writes(), *reads):
            firsts.setdefault(choice.request.op, choice)
        # The same walk on the second key gives the same states under that key's names.
        second = dict(zip(self.walk.states, walk(self._second_key).states, strict=True))
        for one, other in combinations_with_replacement(firsts.values(), 2):
            if not (one.alone.wrote or other.alone.wrote):
                continue
            at = second[other.at]
            request = self._second_key.choices(at.state, "b")[other.index]
            parts = [
                (self._calls, [*one.at.path, one.request]),
                (self._second_key, [*at.path, request]),
            ]
            # The clock moves for both keys, so the one that needs it goes first.
            parts.sort(key=lambda part: not any(map(self._contract.moves_clock, part[1])))
            before, after = [], []
            for calls, requests in parts:
                closing = calls.closing(requests)
                before += [*calls.opening([*requests, *closing]), *requests[:-1]]
                after += closing
            name = f"{one.request.op} against {request.op}, on two keys"
            yield Scenario(self._contract.name, name, before, [[one.request], [request]], after)

    def _triples(self) -> list[Scenario]:
        """A contested pair with one of its calls made twice. Those with most outcomes are kept."""
        best: dict[tuple[str, ...], tuple[tuple[bool, int], Scenario]] = {}
        for pair in (pair for pair in self._pairs if pair.contested and pair.writers == 2):
            at = pair.first.at
            for twice, once in permutations((pair.first, pair.second)):
                places = zip("abc", (twice.index, twice.index, once.index), strict=True)
                requests = [self._calls.choices(at.state, actor)[index] for actor, index in places]
                ends = {self._end_of(at, requests, order) for order in permutations(range(3))}
                ops, worth = tuple(each.op for each in requests), (once.alone.wrote, len(ends))
                if None not in ends and (ops not in best or worth > best[ops][0]):
                    scenario = self._scenario(self._against(requests), at, [[r] for r in requests])
                    best[ops] = worth, replace(scenario, alike=2 + (twice.index == once.index))

        def rank(ops: tuple[str, ...]) -> tuple[bool, int, int]:
            main = self._contract.operations[ops[0]]
            return main.prepares or not main.required, len(set(ops)), -best[ops][0][1]

        return [best[ops][1] for ops in sorted(best, key=rank)[:_MOST_TRIPLES]]

    def _end_of(self, at: Reached, requests: Sequence[Request], order: Sequence[int]) -> Hashable:
        """The last state and each call's case, or None if the order is not covered."""
        if self._share_a_caller(requests):
            return None
        state, cases = at.state, {}
        for index in order:
            if (step := self._calls.step(state, requests[index])) is None:
                return None
            state, cases[index] = step.state, (step.case, step.result)
        return state, frozenset(cases.items())

    def _share_a_caller(self, requests: Sequence[Request]) -> bool:
        """Whether the contract keeps two of them to one instance, so that they cannot race."""
        callers = list(filter(None, map(self._contract.caller, requests)))
        return self._contract.sticky and len(set(callers)) < len(callers)

    def _crowd(self, at: Reached, indexes: Sequence[int], size: int) -> Scenario:
        """The actors take these choices in turn, and one more keeps looking."""
        requests: list[Request] = []
        for number in range(size):
            choices = self._calls.choices(at.state, actor_name(len(requests)))
            more = [*requests, choices[indexes[number % len(indexes)]]]
            if self._end_of(at, more, range(len(more))) is not None:
                requests = more
        ops = ", ".join(dict.fromkeys(each.op for each in requests))
        shared = len(requests) > 1 and self._calls.shared(*requests[:2]) and "," not in ops
        name = f"{len(requests)} actors in {ops}" + " with the same names" * bool(shared)
        look = [each for each in self._calls.look() if self._calls.step(at.state, each)]
        scripts = [[each] for each in requests] + [look]
        return self._scenario(name, at, [script for script in scripts if script])

    def _against(self, requests: Iterable[Request]) -> str:
        return " against ".join(map(self._calls.title, requests))

    def _scenario(self, name: str, at: Reached, actors: list[list[Request]]) -> Scenario:
        return self._calls.scenario(f"{name}, {at.name}", at.path, actors)

    def _finished(self, scenarios: Iterable[Scenario]) -> list[Scenario]:
        """With their callers' final names, and each only once."""
        named = map(self._with_numbered_callers, scenarios)
        return list({repr((each.before, each.actors)): each for each in named}.values())

    def _with_numbered_callers(self, scenario: Scenario) -> Scenario:
        """Name the scenario's callers apart from its actors.

        A contract names a caller after the actor that it is for. In a finding, "b: claim(m2, a)"
        would then read as if actor a had a part in that call. So handles become h1, h2 and so on,
        and workers w1, w2.
        """
        name = _ACTORS_IN_A_NAME.sub(lambda found: self._numbered(found[0]), scenario.name)
        return replace(scenario, name=name).with_each(self._with_numbered_caller)

    def _with_numbered_caller(self, request: Request) -> Request:
        if len(caller := self._contract.caller(request) or "") != 1:
            return request
        argument = str(self._contract.caller_argument)
        return replace(request, args=request.args | {argument: self._numbered(caller)})

    def _numbered(self, text: str) -> str:
        if not (argument := self._contract.caller_argument):
            return text
        return re.sub(_ACTOR, lambda actor: f"{argument[0]}{ord(actor[0]) - ord('a') + 1}", text)
