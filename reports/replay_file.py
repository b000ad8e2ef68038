"""Replay files: a finding as data, small enough to commit.

A store's file holds its scenario. A race's file names its calls, or holds the requests that tests
made. None names code to load.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec

from ..models.contract import Contract
from ..models.contracts import known_invariants, recorded_contract
from ..models.errors import UsageError
from ..models.files import read_document, versioned
from ..models.profile import DATABASES
from ..models.result import RACE, Fault, Finding
from ..models.scenario import Scenario
from ..models.setup import is_setup_scenario
from ..models.signature import ID
from ..targets.rows import Value
from .files import write_file

if TYPE_CHECKING:
    from ..targets.environment import InspectedTarget

#: A race's file has the lowest format that can hold it. The second added `apart` and `repeats`, and
#: the third `recording`.
FORMAT, _APART_FORMAT, RACE_FORMAT = 1, 2, 3
_MOST_ACTORS = 65
_MOST_REQUESTS = 5000
_WIDTH = 100


_Text = Annotated[str, msgspec.Meta(max_length=1000)]


class _Replay(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: int
    #: Shown, and never run unless it is the reference or a regression.
    target: str
    invariant: str
    summary: str = ""


class StoredRequest(msgspec.Struct, omit_defaults=True):
    method: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z-]+\Z")]
    path: Annotated[str, msgspec.Meta(pattern=r"^/[!-~]*\Z")]
    #: What the test got.
    status: Annotated[int, msgspec.Meta(ge=100, lt=600)]
    headers: dict[
        Annotated[str, msgspec.Meta(pattern=r"^[!-9;-~]+\Z")],
        Annotated[str, msgspec.Meta(pattern=r"^[\t -\xff]*\Z")],
    ] = {}
    #: A body that is not UTF-8 is in `hex` instead.
    body: str = ""
    hex: str = ""
    origin: str = ""


class StoredTable(msgspec.Struct):
    columns: list[str]
    rows: list[list[Value]]

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("a row has not one value for each column")


class Recording(msgspec.Struct):
    """The requests that tests made, by their names, and the rows that they start on."""

    requests: dict[str, StoredRequest]
    #: None if they were too many to keep.
    tables: dict[str, StoredTable] | None = None
    counters: dict[str, int] = {}


class RaceReplay(_Replay, kw_only=True):
    invariant: Literal["race"]
    database: _Text
    #: Each actor's call, as reports name it.
    calls: dict[str, _Text]
    #: The actor that took each step, as letters.
    schedule: Annotated[str, msgspec.Meta(max_length=100_000)]
    #: Its step is a position in `schedule`, from 1.
    fault: Fault | None = None
    #: Whether each call went to an instance of the service of its own.
    apart: bool = False
    #: How often the first call was made beforehand.
    repeats: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0
    recording: Recording | None = None

    def __post_init__(self) -> None:
        self.calls = dict(sorted(self.calls.items()))
        if not self.calls.keys() >= set(self.schedule):
            raise ValueError("its schedule names an actor that has no call")
        if self.recording and not self.recording.requests.keys() >= {*self.calls.values()}:
            raise ValueError("it lacks the request of one of its calls")
        if self.fault is not None and not 0 < self.fault.step <= len(self.schedule):
            raise ValueError("its fault is at no step of its schedule")

    @property
    def order(self) -> list[int]:
        return [list(self.calls).index(actor) for actor in self.schedule]


class StoreReplay(_Replay, kw_only=True):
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


_Kind = TypeVar("_Kind", RaceReplay, StoreReplay)


def file_mark(target: str | Path) -> str:
    """For a file's name, so that another target's finding does not overwrite one that is yet to be
    committed."""
    return hashlib.sha256(os.fsencode(target)).hexdigest()[:6]


def race_replay_path(folder: Path, name: str, number: int) -> Path:
    """That of a race's worst finding has no number."""
    return folder / f"{name}{f'-{number}' * (number > 1)}.replay.json"


def write_race_replay(
    finding: Finding,
    target: str,
    labels: dict[str, str],
    path: Path,
    apart: bool = False,
    repeats: int = 0,
    recording: Recording | None = None,
) -> None:
    calls = {actor: label[:200] for actor, label in labels.items()}
    more = {
        "apart": apart,
        "repeats": repeats,
        "recording": recording,
        "format": RACE_FORMAT if recording else _APART_FORMAT if apart or repeats else FORMAT,
    }
    _write(
        RaceReplay, finding, target, path, calls=calls, schedule="".join(finding.schedule), **more
    )


def write_store_replays(
    findings: Iterable[Finding],
    inspected: InspectedTarget,
    out: Path,
    seed: int = 0,
    preemptions: int = 2,
) -> list[str]:
    """Give each finding its file, and the command that plays it. Returns why any has none."""
    name, failures = inspected.target.name, []
    contracts = {contract.name: contract for contract in inspected.contracts}
    for finding in findings:
        if finding.scenario is None:
            continue
        contract = contracts[finding.contract]
        has_clock = any(each.moves_clock for each in contract.operations.values())
        parts = (finding.contract, finding.invariant, finding.engine, finding.database)
        shared = "-shared" * finding.one_process
        path = out / f"{'-'.join(parts)}-{file_mark(name)}{shared}.replay.json"
        try:
            _write(
                StoreReplay,
                finding,
                name,
                path,
                seed=seed,
                ttl=inspected.profile.lifetime if has_clock else None,
                waive=sorted(inspected.profile.waive),
                preemptions=preemptions,
                shrunk_from=finding.shrunk_from
                if finding.shrunk_from != finding.scenario
                else None,
            )
        except UsageError as error:
            failures.append(str(error))
        else:
            finding.command = command_for(path, name, contract)
    return failures


def _write(kind: type[_Kind], finding: Finding, target: str, path: Path, **given: Any) -> None:
    """A field that is not `given` is the finding's field of the same name."""
    fields: dict[str, Any] = {name: getattr(finding, name, None) for name in kind.__struct_fields__}
    fields |= {"format": FORMAT, "target": target, "summary": finding.summary.partition("\n")[0]}
    write_file(path, _laid_out(msgspec.to_builtins(kind(**fields | given))) + "\n")
    finding.replay = str(path)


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


def is_of_a_race(path: Path) -> bool:
    return _is_of_a_race(_read(path))


def _read(path: Path) -> dict[str, Any]:
    document = read_document(path, "replay file", RACE_FORMAT)
    return document if _is_of_a_race(document) else versioned(document, path, "replay file", FORMAT)


def _is_of_a_race(document: dict[str, Any]) -> bool:
    return document.get("invariant") == RACE and "scenario" not in document


def read_race_replay(path: Path) -> RaceReplay:
    document = _read(path)
    if "scenario" in document:
        raise UsageError(
            f"{path} is a finding of `deadheat check`. Play it with `deadheat replay`."
        )
    return _converted(document, RaceReplay, path)


def parse_store_replay(path: Path) -> StoreReplay:
    """Enough to choose a target and a contract. Only `read_store_replay` makes it safe to run."""
    document = _read(path)
    if _is_of_a_race(document) and "recording" in document:
        raise UsageError(
            f"{path} holds requests and rows, and names no code. Name a race file that starts the "
            f"service, as in `deadheat replay {path} race.toml`. Or run its test again, with "
            "`pytest --deadheat-race`."
        )
    if _is_of_a_race(document):
        raise UsageError(
            f"{path} is a race's finding, and names no code. Name its race file, as in "
            f"`deadheat replay {path} race.toml`, or pass it with the same functions: "
            f"race(…, replay={str(path)!r})"
        )
    return _converted(document, StoreReplay, path)


def _converted(document: dict[str, Any], kind: type[_Kind], path: Path) -> _Kind:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise _invalid(path, error) from None


def read_store_replay(path: Path, given: Contract | None = None) -> StoreReplay:
    """A file of the user's own contract opens only if that contract is `given`."""
    replay = parse_store_replay(path)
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


def _validate(scenario: Scenario, replay: StoreReplay, contract: Contract) -> None:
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
