"""Replay files: a finding as data, small enough to commit."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from ..models.contract import Contract
from ..models.contracts import known_invariants, recorded_contract
from ..models.errors import UsageError
from ..models.files import read_document
from ..models.profile import DATABASES
from ..models.result import Fault, Finding
from ..models.scenario import Scenario
from ..models.setup import is_setup_scenario
from ..models.signature import ID
from ..reports.files import write_file
from ..stress.findings.replay_file import is_race_replay

if TYPE_CHECKING:
    from ..stress.subjects.store.context import Settings
    from ..targets.environment import InspectedTarget

FORMAT = 1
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
    #: The ttl that the scenario's moves of the clock were measured against.
    ttl: Annotated[float, msgspec.Meta(ge=0, lt=1e12)] | None = None
    waive: list[str] = []
    preemptions: Annotated[int, msgspec.Meta(ge=0)] = 2
    schedule: list[str] = []
    fault: Fault | None = None
    beyond_explorer: bool = False
    one_process: bool = False
    server_crashes: int = 0
    scenario: Scenario
    shrunk_from: Scenario | None = None


def write_replays(
    findings: Iterable[Finding], inspected: InspectedTarget, settings: Settings, out: Path
) -> list[str]:
    """Give each finding its file, and the command that plays it. Returns why any has none."""
    name, failures = inspected.target.name, []
    contracts = {contract.name: contract for contract in inspected.contracts}
    for finding in findings:
        if finding.scenario is None:
            continue
        contract = contracts[finding.contract]
        has_clock = any(each.moves_clock for each in contract.operations.values())
        replay = Replay(
            format=FORMAT,
            target=name,
            invariant=finding.invariant,
            summary=finding.summary.partition("\n")[0],
            engine=finding.engine,
            database=finding.database,
            seed=settings.seed,
            ttl=inspected.profile.lifetime if has_clock else None,
            waive=sorted(inspected.profile.waive),
            preemptions=settings.preemptions,
            schedule=finding.schedule,
            fault=finding.fault,
            beyond_explorer=finding.beyond_explorer,
            one_process=finding.one_process,
            server_crashes=finding.server_crashes,
            scenario=finding.scenario,
            shrunk_from=finding.shrunk_from if finding.shrunk_from != finding.scenario else None,
        )
        # So that checking another target does not overwrite a file that is yet to be committed.
        mark = hashlib.sha256(os.fsencode(name)).hexdigest()[:6]
        parts = (finding.contract, finding.invariant, finding.engine, finding.database, mark)
        path = out / f"{'-'.join(parts)}{'-shared' * finding.one_process}.replay.json"
        try:
            write_file(path, _laid_out(msgspec.to_builtins(replay)) + "\n")
        except UsageError as error:
            failures.append(str(error))
        else:
            finding.replay, finding.command = str(path), command_for(path, name, contract)
    return failures


def command_for(path: Path, target: str, contract: Contract) -> str:
    named = ["--contract", contract.location] if contract.location else []
    return shlex.join(["deadheat", "replay", str(path), target, *named])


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


def parse_replay(path: Path) -> Replay:
    """Its fields, for choosing a target and a contract. Only `read_replay` makes it safe to run."""
    document = read_document(path, "replay file", FORMAT)
    if is_race_replay(document):
        raise UsageError(
            f"{path} is a race's finding, and names no code. Name its race file, as in "
            f"`deadheat replay {path} race.toml`, or pass it with the same functions: "
            f"race(…, replay={str(path)!r})"
        )
    try:
        return msgspec.convert(document, Replay)
    except msgspec.ValidationError as error:
        raise _invalid(path, error) from None


def read_replay(path: Path, given: Contract | None = None) -> Replay:
    """A file of the user's own contract opens only if that contract is `given`."""
    replay = parse_replay(path)
    try:
        if replay.database not in DATABASES:
            raise ValueError(f"its database is neither {' nor '.join(DATABASES)}")
        contract = recorded_contract(replay.scenario.contract, given, str(path))
        for scenario in filter(None, (replay.scenario, replay.shrunk_from)):
            _validate(scenario, replay, contract)
    except ValueError as error:
        raise _invalid(path, error) from None
    known_invariants([replay.invariant, *replay.waive], str(path))
    return replay


def _invalid(path: Path, error: Exception) -> UsageError:
    return UsageError(
        f"{path} is not a valid replay file: {error!s:.200}. Use one that deadheat wrote."
    )


def _validate(scenario: Scenario, replay: Replay, contract: Contract) -> None:
    requests = list(scenario.requests())
    if scenario.contract != contract.name:
        raise ValueError("its scenarios are of different contracts")
    if not 0 < len(requests) <= _MOST_REQUESTS or len(scenario.actors) > _MOST_ACTORS:
        raise ValueError(f"it needs 1 to {_MOST_REQUESTS} requests, of up to {_MOST_ACTORS} actors")
    if not all(scenario.actors) or (replay.fault and len(scenario.actors) != 1):
        raise ValueError("an actor has no requests, or a fault has not exactly one actor")
    if len({request.by for request in requests}) > _MOST_ACTORS:
        raise ValueError(f"its requests are by more than {_MOST_ACTORS} processes")
    if scenario is replay.scenario and is_setup_scenario(scenario) and not replay.server_crashes:
        return
    for request in requests:
        # Only the contract's operations: the file must not choose which method of a store is run.
        signature = contract.operations.get(request.op)
        if signature is None or not request.args.keys() <= signature.arguments.keys():
            raise ValueError(f"{request.op!r:.40} with those arguments is not in the contract")
        signature.check_arguments(request.args)
        if any(
            type(request.args[name]) is int
            for name, shape in signature.arguments.items()
            if shape is ID
        ):
            raise ValueError("it must name ids by strings")
