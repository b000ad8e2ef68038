"""Histories on disk: a header line, then one line per operation."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any

import msgspec

from . import jsontext
from .contract import Contract
from .contracts import CONTRACTS, parse_profile, recorded_contract
from .errors import UsageError
from .files import STDIN, numbered_lines, versioned
from .history import Error, Operation
from .history_times import UNITS, Times
from .profile import Profile
from .spelling import misspellings, nearest

FORMAT = 1


_USUAL_LENGTH = 400
_decode = msgspec.json.Decoder(Operation).decode
_LATEST = 2**64
_LOST_REPLY = Error("unknown")
_DECLARED = ("ops", "ttl", "waive", "promises", "partial")
_HEADER_KEYS = ("format", "contract", "unit", *_DECLARED)
_LEAST_HEADER = f'{{"format": 1, "contract": "{next(iter(CONTRACTS))}"}}'
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds"}
_REMEDY = "Correct the line; docs/formats.md describes histories."


def header_line(contract: str, profile: Profile) -> bytes:
    header = {
        "format": FORMAT,
        "contract": contract,
        "ops": sorted(profile.ops),
        "ttl": profile.ttl,
        "waive": sorted(profile.waive),
        "promises": sorted(profile.promises),
    }
    return jsontext.dumps(header) + b"\n"


def operation_line(operation: Operation) -> bytes:
    return jsontext.dumps(operation) + b"\n"


@dataclass
class History:
    contract: Contract
    profile: Profile
    operations: list[Operation] = field(default_factory=list)
    #: What looks like a slip in how it was recorded.
    notes: list[str] = field(default_factory=list)
    #: Why a pass would not be worth trusting.
    doubts: list[str] = field(default_factory=list)


def read_history(*paths: Path, contract: Contract | None = None) -> History:
    """One history from all the files. Their headers must agree, except in `unit`."""
    reader = _Reader(contract)
    for path in paths:
        reader.read(path)
    assert reader.history is not None
    return reader.history


class _Reader:
    def __init__(self, given: Contract | None) -> None:
        self._given = given
        self.history: History | None = None
        self._times = Times(None)
        #: How many operations were read before the header that is in force.
        self._earlier = 0

    def read(self, path: Path) -> None:
        name, number = "standard input" if path == STDIN else str(path), 0
        lines = numbered_lines(path, "history")
        try:
            if self.history is None:
                number, line = next(lines, (0, b""))
                if not line:
                    raise UsageError(f"{name} is empty. A history starts with {_LEAST_HEADER}.")
                self._begin(jsontext.loads(line), name)
            assert self.history is not None
            contract, add = self.history.contract, self.history.operations.append
            usual = (
                msgspec.json.Decoder(contract.usual_line).decode if contract.usual_line else None
            )
            for number, line in lines:  # noqa: B007 - an error names the number
                try:
                    quick = _usual_operation(line, usual, self._times.scale) if usual else None
                    add(quick or _parse_operation(line, contract, self._times))
                except ValueError:
                    # Files that were joined end to end have a header each.
                    header = jsontext.loads(line.removeprefix(codecs.BOM_UTF8))
                    if not isinstance(header, dict) or "format" not in header or "op" in header:
                        raise
                    self._end_part(name)
                    self._begin(header, name)
        except ValueError as error:
            raise UsageError(f"{name}, line {number}: {error}. {_REMEDY}") from None
        self._end_part(name)

    def _begin(self, document: Any, name: str) -> None:
        header = versioned(document, name, "history", FORMAT)
        slips = [
            f'{name}: the header key "{given}" is unknown, and was ignored. Did you mean "{key}"?'
            for given, key in misspellings(header, _HEADER_KEYS).items()
        ]
        if "contract" not in header and slips:
            raise UsageError(slips[0])
        contract = recorded_contract(header.get("contract"), self._given, name)
        unit = header.get("unit")
        if unit is not None and (not isinstance(unit, str) or unit not in UNITS):
            raise UsageError(f"{name} names an unknown unit, {unit!r:.40}. Use ns, us, ms or s.")
        profile = parse_profile(header, name)
        history = self.history = self.history or History(contract, profile)
        differing = ["contract"] * (contract != history.contract)
        differing += [
            key for key in _DECLARED if getattr(profile, key) != getattr(history.profile, key)
        ]
        if differing:
            raise UsageError(
                f"{name} has a header with another {' and '.join(differing)} than the first one. "
                "Make them agree, or verify the files one by one."
            )
        history.notes += slips
        self._times = Times(unit)

    def _end_part(self, name: str) -> None:
        assert self.history is not None
        history, times = self.history, self._times
        operations, self._earlier = history.operations[self._earlier :], len(history.operations)
        times.allow_for_rounding(operations)
        if unit := times.likely_unit(operations):
            history.notes.append(
                f"{name}: its times were read as nanoseconds, but look like {_UNIT_NAMES[unit]} "
                f'since 1970. If they are, add "unit": "{unit}" to the header.'
            )
        if times.rounded and times.unit is None:
            history.doubts.append(
                f"{name}: its times have fractions, which are lost when they are read as "
                'nanoseconds. Give their "unit" in the header.'
            )


def _usual_operation(line: bytes, decode: Callable[[bytes], Any], scale: int) -> Operation | None:
    try:
        usual = decode(line) if len(line) < _USUAL_LENGTH else None
    except (msgspec.DecodeError, UnicodeError):
        return None
    if usual is None or not (start := usual.start * scale) <= (end := usual.end * scale) < _LATEST:
        return None
    return Operation(intern(usual.actor), usual.op, usual.args, start, end, usual.ok)


def _parse_operation(line: bytes, contract: Contract, times: Times) -> Operation:
    """One line of a history, or ValueError with the reason."""
    operation = _decoded(line, times)
    op = operation.op = intern(operation.op)
    operation.actor = intern(operation.actor)
    if op not in contract.operations:
        remedy = nearest(op, contract.operations).rstrip(".")
        raise ValueError(f"{op!r:.40} is no operation of the {contract.name} contract. {remedy}")
    contract.operations[op].check_arguments(operation.args)
    if operation.end is not None and operation.end < operation.start:
        raise ValueError("it ends before it starts")
    if max(-operation.start, operation.start, operation.end or 0) >= _LATEST:
        raise ValueError('its times exceed 64 bits of nanoseconds. Check the header\'s "unit"')
    if operation.ok is msgspec.UNSET:
        if operation.error is None and operation.end is not None:
            raise ValueError('it has neither "ok" nor "error"')
        operation.error = operation.error or _LOST_REPLY
    elif operation.error is not None:
        if operation.ok is not None:
            raise ValueError('it has both "ok" and "error"')
    elif operation.end is None:
        raise ValueError('it has a result, so its "end" cannot be null')
    else:
        contract.operations[op].check_result(operation.ok)
    return operation


def _decoded(line: bytes, times: Times) -> Operation:
    if times.scale == 1 and jsontext.is_surely_small(line):
        try:
            return _decode(line)
        except (msgspec.DecodeError, UnicodeError):
            pass
    fields: Any = jsontext.loads(line)
    if isinstance(fields, dict):
        if type(fields.get("actor")) is int:
            fields["actor"] = str(fields["actor"])
        for key in ("start", "end"):
            if fields.get(key) is not None:
                fields[key] = times.nanoseconds(fields[key])
    try:
        return msgspec.convert(fields, Operation)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"it is not an operation ({error!s:.200})") from None
