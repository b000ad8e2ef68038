"""Replay files: a finding as data, small enough to commit."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ..models import shapes
from ..models.contracts import CONTRACTS, known_invariants
from ..models.errors import UsageError
from ..models.files import read_document
from ..models.result import Fault, Finding
from ..models.scenario import Scenario
from ..reports.files import write_file

if TYPE_CHECKING:
    from ..stress.context import Settings
    from ..targets.environment import InspectedTarget

FORMAT = 1
SUFFIX = ".replay.json"
_MOST_ACTORS = 65
_MOST_REQUESTS = 5000
_WIDTH = 100


class Replay(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: int
    #: Shown, and never run unless it is the reference or a regression.
    target: str
    invariant: str
    summary: str = ""
    engine: str
    database: str
    seed: int = 0
    #: The ttl that the scenario's `advance` requests were measured against.
    ttl: float | None = None
    waive: list[str] = []
    preemptions: int = 2
    schedule: list[str] = []
    fault: Fault | None = None
    beyond_explorer: bool = False
    server_crashes: int = 0
    scenario: Scenario
    shrunk_from: Scenario | None = None


def write_replays(
    findings: Iterable[Finding], inspected: InspectedTarget, settings: Settings, out: Path
) -> list[str]:
    """Give each finding its file, and the command that plays it. Returns why any has none."""
    name, failures = inspected.target.name, []
    for finding in findings:
        if finding.scenario is None:
            continue
        replay = Replay(
            format=FORMAT,
            target=name,
            invariant=finding.invariant,
            summary=finding.summary.partition("\n")[0],
            engine=finding.engine,
            database=finding.database,
            seed=settings.seed,
            ttl=inspected.profile.lifetime if finding.contract == "claims" else None,
            waive=sorted(inspected.profile.waive),
            preemptions=settings.preemptions,
            schedule=finding.schedule,
            fault=finding.fault,
            beyond_explorer=finding.beyond_explorer,
            server_crashes=finding.server_crashes,
            scenario=finding.scenario,
            shrunk_from=finding.shrunk_from if finding.shrunk_from != finding.scenario else None,
        )
        # So that checking another target does not overwrite a file that is yet to be committed.
        mark = hashlib.sha256(os.fsencode(name)).hexdigest()[:6]
        parts = (finding.contract, finding.invariant, finding.engine, finding.database, mark)
        path = out / ("-".join(parts) + SUFFIX)
        try:
            write_file(path, _laid_out(msgspec.to_builtins(replay)) + "\n")
        except UsageError as error:
            failures.append(str(error))
        else:
            finding.replay, finding.command = str(path), command_for(path, name)
    return failures


def command_for(path: Path, target: str) -> str:
    return shlex.join(["deadheat", "replay", str(path), target])


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with a request to a line."""
    flat = json.dumps(value)
    nested = isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
    inner = indent + "  "
    if isinstance(value, dict) and "op" not in value and (len(flat) > _WIDTH or not indent):
        lines = [f"{inner}{json.dumps(k)}: {_laid_out(v, inner)}" for k, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if nested:
        return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in value) + f"\n{indent}]"
    return flat


def read_replay(path: Path) -> Replay:
    document = read_document(path, "replay file", FORMAT)
    try:
        replay = msgspec.convert(document, Replay)
        if replay.database not in ("sqlite", "postgres"):
            raise ValueError("its database is neither sqlite nor postgres")
        if replay.preemptions < 0 or not 0 < (replay.ttl or 1) < 1e12:
            raise ValueError("its preemptions or ttl is out of range")
        for scenario in filter(None, (replay.scenario, replay.shrunk_from)):
            _validate(scenario, replay)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path} is not a valid replay file: {error!s:.200}. Use one that deadheat wrote."
        ) from None
    known_invariants([replay.invariant, *replay.waive], str(path))
    return replay


def _validate(scenario: Scenario, replay: Replay) -> None:
    contract = CONTRACTS.get(scenario.contract)
    requests = list(scenario.requests())
    if contract is None or contract.name != replay.scenario.contract:
        raise ValueError(f"it has an unknown contract, {scenario.contract!r:.40}")
    if not 0 < len(requests) <= _MOST_REQUESTS or len(scenario.actors) > _MOST_ACTORS:
        raise ValueError(f"it needs 1 to {_MOST_REQUESTS} requests, of up to {_MOST_ACTORS} actors")
    if not all(scenario.actors) or (replay.fault and len(scenario.actors) != 1):
        raise ValueError("an actor has no requests, or a fault has not exactly one actor")
    if len({request.by for request in requests}) > _MOST_ACTORS:
        raise ValueError(f"its requests are by more than {_MOST_ACTORS} processes")
    for request in requests:
        # Only the contract's operations: the file must not choose which method of a store is run.
        if set(request.args) != set(contract.operations.get(request.op, [None])):
            raise ValueError(f"{request.op!r:.40} with those arguments is not in the contract")
        shapes.check_arguments(request.op, request.args)
        names = [request.args.get(key, "") for key in ("room", "chat")]
        names += [request.args["message"]] if request.op in ("claim", "release") else []
        if not all(isinstance(name, str) for name in names):
            raise ValueError("its rooms, chats and messages must be named by strings")
