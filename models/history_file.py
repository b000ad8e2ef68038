"""Histories on disk: a header line, then one line per operation."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from sys import intern
from typing import Annotated, Any, Literal, Required, TypedDict

import msgspec

from . import jsontext, shapes
from .contracts import CLAIMS, CONTRACTS, Contract, Profile, nearest, parse_profile
from .errors import UsageError
from .files import numbered_lines, versioned
from .history import Error, Operation

FORMAT = 1


class _ClaimArguments(TypedDict):
    message: str | int
    handle: str


class _ClaimOutcome(TypedDict, total=False):
    outcome: Required[Literal["claimed", "held", "lost"]]
    holder: str
    previous_holder: str
    claimed_at: int
    expires_at: int


class _UsualClaim(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Nearly every line of a large history. msgspec checks this narrow shape in a third of the
    time that `shapes` takes; any line that does not fit it goes the general way."""

    actor: str
    op: Literal["claim"]
    args: _ClaimArguments
    start: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    end: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    ok: bool | _ClaimOutcome


_USUAL_LENGTH = 400
_decode_claim = msgspec.json.Decoder(_UsualClaim).decode
_decode = msgspec.json.Decoder(Operation).decode
_LATEST = 2**64
_LOST_REPLY = Error("unknown")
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


def read_history(path: Path) -> tuple[str, Profile, Iterator[Operation]]:
    """The contract, the profile and the operations; a bad line raises when it is reached."""
    lines = numbered_lines(path, "history")
    first = next(lines, None)
    if first is None:
        raise UsageError(
            f'{path} is empty. A history starts with {{"format": 1, "contract": "claims"}}.'
        )
    try:
        header = versioned(jsontext.loads(first[1]), path, "history", FORMAT)
    except ValueError as error:
        raise UsageError(f"{path}, line {first[0]}: {error}. {_REMEDY}") from None
    name = header.get("contract")
    if not isinstance(name, str) or name not in CONTRACTS:
        raise UsageError(
            f"{path} names an unknown contract, {name!r:.40}. {nearest(str(name), CONTRACTS)}"
        )
    return name, parse_profile(header, str(path)), _operations(path, CONTRACTS[name], lines)


def _operations(
    path: Path, contract: Contract, lines: Iterator[tuple[int, bytes]]
) -> Iterator[Operation]:
    for number, line in lines:
        try:
            operation = parse_operation(line, contract)
        except ValueError as error:
            raise UsageError(f"{path}, line {number}: {error}. {_REMEDY}") from None
        yield operation


def parse_operation(line: bytes, contract: Contract) -> Operation:
    """One line of a history, or ValueError with the reason."""
    if contract is CLAIMS and len(line) < _USUAL_LENGTH:
        try:
            usual = _decode_claim(line)
            if usual.start <= usual.end:
                actor = intern(usual.actor)
                return Operation(actor, "claim", usual.args, usual.start, usual.end, usual.ok)  # type: ignore[arg-type]
        except (msgspec.DecodeError, UnicodeError):
            pass
    operation = _decoded(line)
    op = operation.op = intern(operation.op)
    operation.actor = intern(operation.actor)
    if op not in contract.operations:
        remedy = nearest(op, contract.operations).rstrip(".")
        raise ValueError(f"{op!r:.40} is no operation of the {contract.name} contract. {remedy}")
    shapes.check_arguments(op, operation.args)
    start, end = operation.start, operation.end
    if not -_LATEST < start <= (start if end is None else end) < _LATEST:
        backwards = end is not None and end < start
        raise ValueError("it ends before it starts" if backwards else "its times exceed 64 bits")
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
        shapes.check_result(op, operation.ok)
    return operation


def _decoded(line: bytes) -> Operation:
    if jsontext.is_surely_small(line):
        try:
            return _decode(line)
        except (msgspec.DecodeError, UnicodeError):
            pass
    fields: Any = jsontext.loads(line)
    if isinstance(fields, dict) and type(fields.get("actor")) is int:
        fields["actor"] = str(fields["actor"])
    try:
        return msgspec.convert(fields, Operation)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"it is not an operation ({error!s:.200})") from None
