"""From a step's records to its history, its figures and its judgement, in bounded memory.

A contract judges each key alone, so the keys are dealt into shards on disk and judged a shard at a
time, each together with the calls that have no key.
"""

from __future__ import annotations

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import UNSET
from msgspec.structs import astuple, replace

from ...models.contract import OF_EVERY_CALL, Contract
from ...models.errors import UsageError
from ...models.history import Error, Operation, overlapping
from ...models.history_file import header_line, operation_line
from ...models.judgement import Violation
from ...models.result import Run
from ...models.workload import Workload
from ...targets.disk import full_folder, tells_of_a_full_disk
from ...targets.secrets import hide
from ...targets.stores.store import OUT_OF_CONNECTIONS
from .figures import Figures
from .protocol import Plan
from .recording import Recording, WorkerLog

SHARD_OPERATIONS = 5_000

#: The likeliest start and end on the master's clock, of an operation that counts for overlap.
_Span = tuple[int, int] | None


@dataclass
class Audit:
    figures: Figures
    run: Run
    violations: dict[str, Violation] = field(default_factory=dict)
    #: Whether every record arrived from a step that ran to its end. If not, no history is kept.
    whole: bool = True
    lost: int = 0
    out_of_connections: bool = False

    def doubt(self, claimers: int) -> str | None:
        """Why a step in which nothing went wrong still shows nothing."""
        if not self.figures.contending:
            return "no operation started in the measured time. Raise --duration."
        if self.figures.workload.needs_overlap and claimers > 1 and not self.figures.overlapped:
            return "no two operations on one key overlapped, so there was no contention."
        return None


def audit(
    plan: Plan, workload: Workload, recording: Recording, history: Path, folder: Path
) -> Audit:
    found = Audit(Figures(workload, recording.window), Run("load", plan.contract, plan.database))
    shards = _Shards(workload.contract, folder, recording.records // SHARD_OPERATIONS + 1)
    partial = history.with_name(f".{history.name}.{plan.prefix}")
    try:
        with partial.open("wb") as file:
            file.write(header_line(plan.contract, plan.profile))
            for log in recording.logs:
                _merge(log, file, shards, found)
        shards.flush()
        closed = all(log.made is not None for log in recording.logs)
        found.whole = closed and not (found.lost or recording.problem or found.out_of_connections)
        if found.whole:
            partial.replace(history)
    except OSError as error:
        remedy = "Choose another --out."
        if tells_of_a_full_disk(str(error)):
            remedy = full_folder(history.parent)
        raise UsageError(
            f"Cannot write the history {history.name}: {error.strerror}. {remedy}"
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()
    for number, shard in enumerate(shards):
        if number and not shard:
            continue
        found.figures.overlapped += _count_overlap(shard, workload.contract)
        _judge([operation for operation, _ in shard], shards.keyless, number == 0, found)
    found.run.overlapped = found.figures.overlapped
    return found


def _merge(log: WorkerLog, history: BinaryIO, shards: _Shards, found: Audit) -> None:
    clock, arrived = log.clock, 0
    for batch in log.batches():
        arrived += len(batch)
        for actor, op, args, start, end, ok, failure, late, waited in batch:
            operation, likely = Operation(actor, op, args, start, end, ok), 0
            if clock is not None:
                # Widened to all that it may have covered, so no order is assumed that did not hold.
                least, likely, _ = clock.offset(start)
                operation.start = start + least
                operation.end = max(end + clock.offset(end)[2], operation.start)
            if failure is not None:
                operation.ok, operation.error = UNSET, Error(failure[0], hide(failure[1]))
                found.out_of_connections |= bool(OUT_OF_CONNECTIONS.search(failure[1]))
            history.write(operation_line(operation))
            counts = found.figures.add(operation, start + likely, end - start, late, waited)
            shards.add(operation, (start + likely, end + likely) if counts else None)
    if log.made is not None:
        found.lost += abs(log.made - arrived)


def _count_overlap(shard: list[tuple[Operation, _Span]], contract: Contract) -> int:
    by_key = defaultdict(list)
    for each, span in shard:
        if span is not None:
            key = contract.key(each.op, each.args, each.ok)
            by_key[key].append(replace(each, start=span[0], end=span[1]))
    return sum(map(overlapping, by_key.values()))


def _judge(
    operations: list[Operation], keyless: list[Operation], first: bool, found: Audit
) -> None:
    """The `keyless` calls are judged with every shard, and counted only with the first."""
    workload = found.figures.workload
    if found.whole:
        judgement = workload.contract.judge(workload.profile, [*keyless, *operations])
        if not first:
            judgement.operations -= len(keyless)
            for invariant in OF_EVERY_CALL:
                judgement.exercised[invariant] -= sum(each.error is None for each in keyless)
        found.run.record(workload.contract, [*(keyless if first else ()), *operations], judgement)
        workload.count(operations, range(found.figures.start, found.figures.end))
    else:
        judgement = workload.judge_incomplete(operations)
    found.violations = judgement.violations | found.violations


class _Shards:
    def __init__(self, contract: Contract, folder: Path, count: int) -> None:
        self._contract = contract
        self.keyless: list[Operation] = []
        self._paths = [folder / f"{number}.shard" for number in range(count)]
        self._waiting: dict[int, list[tuple[tuple[Any, ...], _Span]]] = defaultdict(list)
        self._size = 0

    def add(self, operation: Operation, span: _Span) -> None:
        if (key := self._contract.key(operation.op, operation.args, operation.ok)) is None:
            self.keyless.append(operation)
            return
        number = zlib.crc32(key.encode(errors="replace")) % len(self._paths)
        self._waiting[number].append((astuple(operation), span))
        self._size += 1
        if self._size >= SHARD_OPERATIONS + 10 * len(self._paths):
            self.flush()

    def flush(self) -> None:
        for number, chunk in self._waiting.items():
            with self._paths[number].open("ab") as file:
                pickle.dump(chunk, file)
        self._waiting.clear()
        self._size = 0

    def __iter__(self) -> Iterator[list[tuple[Operation, _Span]]]:
        for path in self._paths:
            shard: list[tuple[Operation, _Span]] = []
            with suppress(FileNotFoundError, EOFError), path.open("rb") as file:
                while True:
                    shard += [(Operation(*fields), span) for fields, span in pickle.load(file)]
            yield shard
