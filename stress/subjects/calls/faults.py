"""A race's runs with one fault each: where to inject it, and playing such a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from ....models.result import Fault, FaultKind
from ...search.faults import can_strike
from ...search.schedule import Schedule, play
from ...search.tree import Turn
from .result import RaceResult
from .runner import RaceRunner
from .verdicts import Inconclusive

#: A pool finds its broken connections one at a time, so it gets this many runs to recover.
_RECOVERY_RUNS = 6
#: A call may take this many more steps than it first did, as when its driver has reconnected.
_SPARE_STEPS = 10


def _play_with(runner: RaceRunner, order: Sequence[int], fault: Fault, victim: int) -> Schedule:
    """Follow `order`, and strike the victim's first statement that can be, from the fault's step
    on. Steps are those of all actors, counted from 1."""
    scheduler, turns, remaining = runner.scheduler, [], iter(order)
    for index in remaining:
        if not scheduler.enabled(actor := scheduler.actors[index]):
            continue
        turns.append(Turn(index, (index,), None))
        if index == victim and len(turns) >= fault.step:
            scheduler.go_to_statement(actor)
            if (held := scheduler.held(actor)) is not None and can_strike(fault.kind, held):
                runner.inject(actor, fault.kind)
                scheduler.settle()
                rest = list(remaining)
                after = play(scheduler, rest, priority=rest).turns
                return _Struck([*turns, *after], fault=Fault(fault.kind, len(turns)))
        if scheduler.enabled(actor):
            scheduler.step(actor)
    return Schedule([*turns, *play(scheduler, ()).turns])


@dataclass(kw_only=True)
class _Struck(Schedule):
    fault: Fault


class FaultRuns:
    """Plays runs with a fault, and sees that the calls work again after each."""

    def __init__(self, runner: RaceRunner, serial: Sequence[RaceResult]) -> None:
        """`serial` has a run of each serial order."""
        self._runner, self._serial = runner, serial
        #: Whether a fault may have left a broken connection in a pool.
        self._broken = False

    def __iter__(self) -> Iterator[RaceResult]:
        """Each call is struck at each step, when it goes first and when it goes last. When it goes
        first, it is also left waiting while the others run, so that they come before its retry."""
        for victim in range(len(self._runner.race.labels)):
            leading = [run.order for run in self._serial if run.order[0] == victim][:1]
            trailing = [run.order for run in self._serial if run.order[-1] == victim][:1]
            for order in dict.fromkeys(map(tuple, leading + trailing)):
                for kind in self._runner.faults:
                    yield from self._strike_each_step(order, victim, kind)

    def _strike_each_step(
        self, usual: Sequence[int], victim: int, kind: FaultKind
    ) -> Iterator[RaceResult]:
        order = [n for n, steps in groupby(usual) for _ in range(len([*steps]) + _SPARE_STEPS)]
        fault = Fault(kind, 1)
        while (run := self.play(order, fault, victim=victim)).fault is not None:
            yield run
            step = run.fault.step
            others = [each for each in run.order[step:] if each != victim]
            if others and victim in run.order[step:]:
                yield self.play([*run.order[:step], *others], run.fault)
            fault = Fault(kind, step + 1)

    def play(
        self,
        order: Sequence[int],
        fault: Fault | None,
        shift: int = 0,
        traced: bool = False,
        victim: int | None = None,
    ) -> RaceResult:
        """By default the victim is the actor that has the fault's step in `order`. The run's own
        `fault` says where it struck, and is None if the victim had ended by then."""
        self.recover()
        runner = self._runner
        act = partial(play, runner.scheduler, order)
        if fault is not None:
            victim = order[fault.step - 1] if victim is None else victim
            act = partial(_play_with, runner, order, fault, victim)
        runner.scheduler.tracing, self._broken = traced, fault is not None
        try:
            run = runner.run(act, shift)
        finally:
            runner.scheduler.tracing = False
        run.fault = run.schedule.fault if isinstance(run.schedule, _Struck) else None
        self._broken = run.fault is not None
        return run

    def recover(self) -> None:
        """A call that fails at once on a dead connection would seem to survive every fault."""
        if not self._broken:
            return
        usual, terms = self._serial[0], self._runner.race.terms
        for _ in range(_RECOVERY_RUNS):
            run = self._runner.play(usual.order)
            failing = [actor for actor in run.errors if actor not in usual.errors]
            failing += [a for a in run.labels if usual.statements(a) and not run.statements(a)]
            if run.stuck or not failing:
                break
        if failing := [*run.hangs, *failing]:
            actor = failing[0]
            raise Inconclusive(
                f"After a fault, {terms.call} {actor}: {run.labels[actor]} does not work again "
                f"({run.hangs.get(actor) or run.result_text(actor)}), so no more faults can be "
                "tried. Use a pool that replaces broken connections, or reconnect "
                f"{terms.in_reset}."
            )
        self._broken = False
