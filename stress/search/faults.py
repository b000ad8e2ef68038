"""Faults: at each step of a call, kill its process, cut its connection or lose a commit's reply."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby, product

from ...models.history import Error
from ...models.result import Fault, FaultKind
from ...targets.stepping.scheduler import Scheduler
from ...targets.stepping.stepped_actor import SteppedActor
from .subject import Subject
from .tree import Turn
from .trial import T

NOTES = {
    "kill": "the process is killed",
    "cut": "the connection is cut",
    "lose-reply": "the reply to that is lost",
}
#: A call may take this many more steps than it first did, as when its driver has reconnected.
_SPARE_STEPS = 10


class Injectable(Subject[T]):
    """A subject that faults can be injected into."""

    faults: Sequence[FaultKind]

    @abstractmethod
    def play_with_fault(
        self, order: Sequence[int], fault: Fault, victim: int | None = None, traced: bool = False
    ) -> T:
        """By default the victim is the actor that has the fault's step in `order`. The trial's own
        `fault` says where it struck, and is None if the victim had ended by then."""

    def again(self, trial: T, traced: bool = False) -> T:
        if trial.fault is None:
            return super().again(trial, traced)
        return self.play_with_fault(trial.order, trial.fault, traced=traced)

    def can_skip(self, fault: Fault) -> bool:
        """Whether the faults so far have shown all that this one would."""
        return False


def every_fault(subject: Injectable[T], serial_orders: Sequence[Sequence[int]]) -> Iterator[T]:
    """Each actor is struck at each of its steps, when it goes first and when it goes last.

    Each sweep over the steps ends with a trial in which the fault came too late to strike.
    """
    for victim in sorted(set().union(*serial_orders)):
        leading = [order for order in serial_orders if order[0] == victim][:1]
        trailing = [order for order in serial_orders if order[-1] == victim][:1]
        for usual, kind in product(dict.fromkeys(map(tuple, leading + trailing)), subject.faults):
            order = [n for n, steps in groupby(usual) for _ in range(len([*steps]) + _SPARE_STEPS)]
            yield from _sweep(subject, order, victim, kind)


def _sweep(
    subject: Injectable[T], order: Sequence[int], victim: int, kind: FaultKind
) -> Iterator[T]:
    step = 0
    while True:
        step += 1
        if subject.can_skip(Fault(kind, step)):
            continue
        yield (trial := subject.play_with_fault(order, Fault(kind, step), victim))
        if trial.fault is None:
            return
        step = trial.fault.step
        others = [each for each in trial.order[step:] if each != victim]
        if others and victim in trial.order[step:]:
            # The victim is also left waiting after the fault, so the others come before its retry.
            yield subject.play_with_fault([*trial.order[:step], *others], trial.fault)


def step_to_fault(
    scheduler: Scheduler, order: Iterator[int], fault: Fault, victim: int
) -> tuple[list[Turn], Fault | None]:
    """Follow `order` up to the victim's first statement, from the fault's step on, that the fault
    can strike. Returns the turns taken, and if there is such a statement, the fault at its step."""
    turns: list[Turn] = []
    for index in order:
        if not scheduler.enabled(actor := scheduler.actors[index]):
            continue
        turns.append(Turn(index, (index,), None))
        if index == victim and len(turns) >= fault.step:
            scheduler.go_to_statement(actor)
            held = scheduler.held(actor)
            # Losing any other reply than a commit's is the same as cutting the connection.
            if held is not None and (fault.kind != "lose-reply" or held.commits):
                return turns, Fault(fault.kind, len(turns))
        if scheduler.enabled(actor):
            scheduler.step(actor)
    return turns, None


def strike(scheduler: Scheduler, actor: SteppedActor, kind: FaultKind) -> None:
    """Inject the fault at the actor's held statement."""
    if kind == "lose-reply":
        scheduler.run_losing_reply(actor)
    if actor.acting:
        scheduler.note(actor, note=NOTES[kind])
        if kind == "kill":
            scheduler.kill(actor, Error("unknown"))
        else:
            scheduler.cut(actor)
