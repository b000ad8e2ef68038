"""Whether a trial also stands for a schedule in which its calls start and return at other moments.

Footprints say that each statement would get the same answer there. Two things may still differ: a
call that returns before another starts must take effect first, and a call may note the time as it
starts, and send that to the database.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from ....targets.stepping.statements import LONGEST_VALUE
from ...search.tree import Turn
from .trial import ScenarioTrial

#: An actor's number, and which of its calls it is.
_Call = tuple[int, int]


class CallOrders:
    def __init__(self, sees_values: bool) -> None:
        """`sees_values` is false if only a program's locks are seen, and not its statements."""
        self._sees_values = sees_values
        #: By the tag of a trial's case, the statements of each call, with their values.
        self._sent: dict[str, dict[_Call, set[Hashable]]] = {}
        #: In how many trials each was sent. One that was sent in two has no time in it.
        self._trials: Counter[Hashable] = Counter()
        self._judged: dict[Hashable, bool] = {}

    def add(self, trial: ScenarioTrial) -> None:
        case, actors = trial.case, list(trial.operations)
        names = {str(value): name for name, value in case.given.items()}
        sent = self._sent[case.tag] = defaultdict(set)
        for entry in trial.log:
            if (statement := entry.statement) is not None:
                values = statement.parameters()
                is_whole = self._sees_values and all(len(each) < LONGEST_VALUE for each in values)
                text = [names.get(each) or case.plain(each) for each in (statement.sql, *values)]
                # The rows of a COPY are not seen either, and nor is its footprint.
                is_seen = is_whole and not statement.footprint.is_unknown
                sent[actors.index(entry.actor), entry.index].add(tuple(text) if is_seen else case)
        self._trials.update(set().union(*sent.values()))

    def holds(self, trial: ScenarioTrial, turns: Sequence[Turn]) -> bool:
        sent = self._sent[trial.case.tag]
        timed = {call for call in sent if any(self._trials[each] < 2 for each in sent[call])}
        played, asked = _moments(trial.schedule.turns), _moments(turns)
        if sorted(timed, key=played.__getitem__) != sorted(timed, key=asked.__getitem__):
            return False
        if (order := _returns_before_starts(asked)) <= _returns_before_starts(played):
            # Calls that overlap may do all that they may do one after the other.
            return True
        if (key := (trial.case.tag, order)) not in self._judged:
            self._judged[key] = _keeps_the_contract(trial, asked)
        return self._judged[key]


def _moments(turns: Sequence[Turn]) -> dict[_Call, tuple[int, int]]:
    """When each call starts and returns, in half steps."""
    starts: dict[int, list[int]] = defaultdict(list)
    moments = {}
    for step, turn in enumerate(turns):
        starts[turn.actor] += [2 * step] * turn.starts_a_call
        for actor in turn.returned:
            moments[actor, len(starts[actor]) - 1] = starts[actor][-1], 2 * step + 1
    return moments


def _returns_before_starts(moments: dict[_Call, tuple[int, int]]) -> frozenset[tuple[_Call, _Call]]:
    return frozenset((a, b) for a in moments for b in moments if moments[a][1] < moments[b][0])


def _keeps_the_contract(trial: ScenarioTrial, moments: dict[_Call, tuple[int, int]]) -> bool:
    operations, case = list(trial.operations.values()), trial.case
    first, moved = min(own[0].start for own in operations if own), {}
    for (actor, index), (start, end) in moments.items():
        operation = operations[actor][index]
        moved[id(operation)] = replace(operation, start=first + start, end=first + end)
    history = [moved.get(id(each), each) for each in case.history]
    return not case.contract.judge(case.profile, history).violations
