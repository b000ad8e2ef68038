"""The contract's sequences again, with two processes taking turns.

An instance that trusts its own memory is right with one caller, and in most races too, since each
begins on fresh ids. It goes wrong when it sees something, another changes it, and it looks again.
"""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from ....models.contract import Contract
from ....models.scenario import Request, Scenario
from .context import EngineContext
from .sequential import play_alone

_NAME = "two processes in turn"
_PROCESSES = ("p1", "p2")
#: A longer sequence is there to test volume, which a second process does not change.
_MOST_REQUESTS = 60


def run_alternating(context: EngineContext) -> None:
    contract, scenarios = context.contract, []
    for sequence in contract.changing_sequences(context.profile):
        if len(sequence) <= _MOST_REQUESTS and not Scenario("", "", sequence).is_large:
            for split in (_one_watches, _both_write):
                turns = zip(sequence, split(contract, sequence), strict=True)
                script = [replace(each, by=_PROCESSES[turn]) for each, turn in turns]
                scenarios.append(Scenario(contract.name, _NAME, script))
    scenarios = context.playable(scenarios)
    for name in _PROCESSES:
        context.instance(name)
    with context.working():
        for scenario in scenarios:
            play_alone(context, scenario)
    context.run.covered = f"{len(scenarios)} sequences in turn"


def _one_watches(contract: Contract, sequence: list[Request]) -> Iterator[int]:
    """The first reads and makes the callers' main calls. The other changes the answers to those."""
    for each in sequence:
        main = contract.operations[each.op].required and contract.caller(each) is not None
        yield (contract.writes(each) or contract.moves_clock(each)) and not main


def _both_write(contract: Contract, sequence: list[Request]) -> Iterator[int]:
    """The first caller keeps to one process, and the rest to the other. Other writes alternate."""
    processes: dict[str, int] = {}
    last = 0
    for each in sequence:
        if (caller := contract.caller(each)) and contract.key(each.op, each.args) is not None:
            last = processes.setdefault(caller, min(len(processes), 1))
        elif contract.writes(each) or contract.moves_clock(each):
            last = 1 - last
        yield last
