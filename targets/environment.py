"""Everything that one command starts: the actors' launcher and the databases. It also finds
out what a target offers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from ..models.contract import Contract
from ..models.contracts import CONTRACTS, known_invariants, parse_profile
from ..models.errors import NotInstalled, UsageError
from ..models.profile import DECLARATIONS, Profile
from ..models.signature import Signature
from ..models.spelling import misspellings
from .actor import START_TIMEOUTS, Actor, dismiss
from .database_kinds import kind_of, open_databases
from .database_source import DatabaseSource, ServiceSource
from .ids import alphabets_for
from .launcher import Launcher
from .scratch_database import Database
from .shared_import import is_slow_to_import, shareable
from .stores.store import TargetDied
from .target import Target
from .workspace import workspace

DEFAULT_TIMEOUT = 10.0


@dataclass(frozen=True)
class InspectedTarget:
    """A target that has said what it offers, and is ready to be run."""

    target: Target
    profile: Profile
    contracts: list[Contract]
    sources: list[DatabaseSource]
    #: Why a database that the target names is not among the sources.
    skipped: str | None = None
    #: About names in the target that are nearly those of operations or declarations.
    hints: Sequence[str] = ()


class Environment(ExitStack):
    def __init__(
        self,
        timeout: float = DEFAULT_TIMEOUT,
        durable: bool = False,
        connections: int | None = None,
    ) -> None:
        """`durable` and `connections` are for the databases, as in `open_databases`."""
        super().__init__()
        self.timeout = timeout
        self._open = partial(open_databases, durable=durable, connections=connections)
        self._sources: dict[str, DatabaseSource] = {}
        #: For each Python target that is slow to import: a launcher that is to import it once.
        self._candidates: dict[str, Launcher] = {}
        self._launchers: dict[str, Launcher] = {}

    def __enter__(self) -> Self:
        self.folder = self.enter_context(workspace())
        self.launcher = self.enter_context(Launcher())
        return self

    def launcher_for(self, target: Target) -> Launcher:
        return self._launchers.get(target.location, self.launcher)

    def source(self, choice: str) -> DatabaseSource:
        choice = choice if "://" in choice else kind_of(choice)
        if choice not in self._sources:
            self._sources[choice] = self.enter_context(self._open(choice))
        return self._sources[choice]

    def examine(
        self,
        target: Target,
        choices: Sequence[str] = (),
        waive: Iterable[str] = (),
        contract: Contract | None = None,
        preferred: str | None = None,
    ) -> InspectedTarget:
        """`choices` are values of `--db`. With none, it runs on the `preferred` database if the
        target names that one, and otherwise on all that it names."""
        waive, target = known_invariants(waive, "--waive"), target.held_to(contract)
        kinds = [kind_of(choice) for choice in choices]
        if target.kind == "http":
            return self._examine_service(target, choices, waive, contract)
        profile = self._first_profile(target, choices)
        named, possible = profile.databases, (*profile.databases, *profile.optional_databases)
        if not choices and preferred in possible:
            choices = [preferred]
        for kind in kinds:
            if kind not in possible:
                raise UsageError(
                    f"{target.name} runs on {' and '.join(named)}, not on {kind}. Drop that --db, "
                    f'or add "{kind}" to its databases.'
                )
        sources, skipped = [], None
        for choice in dict.fromkeys(choices or named):
            try:
                sources.append(self.source(choice))
            except NotInstalled as error:
                if choices or len(named) == 1:
                    raise
                skipped = f"It was not checked on {choice}: {error}"
        self._share_import(target, sources)
        with sources[0].scratch() as database:
            declared = self._describe(target, database)
        return _inspected(target, declared, waive, contract, sources, skipped)

    def _share_import(self, target: Target, sources: Sequence[DatabaseSource]) -> None:
        if launcher := self._candidates.pop(target.location, None):
            holders = [source.holder for source in sources]
            if launcher.preload_target(target.location, holders, self.timeout * START_TIMEOUTS):
                self._launchers[target.location] = launcher

    def _examine_service(
        self,
        target: Target,
        choices: Sequence[str],
        waive: Iterable[str],
        contract: Contract | None,
    ) -> InspectedTarget:
        declared = self._describe(target, Database("postgres", ""))
        profile = parse_profile(declared, target.name)
        if any("://" in choice for choice in choices):
            raise UsageError(
                "A service has its own database. Leave out --db with an http:// target."
            )
        kind = kind_of(choices[0]) if choices else profile.databases[0]
        if declared.get("databases") and not {*map(kind_of, choices)} <= {*profile.databases}:
            raise UsageError(f"{target.name} runs on {profile.databases[0]}. Leave out --db.")
        return _inspected(target, declared, waive, contract, [ServiceSource(kind)])

    def _first_profile(self, target: Target, choices: Sequence[str]) -> Profile:
        """Enough of it to tell which databases the target names."""
        if target.kind == "python":
            actor = Actor.launch(self.launcher, "setup")
            try:
                actor.what, actor.doing = target.name, "being imported"
                actor.tell("inspect", target)
                declared, modules = actor.expect(self.timeout)
            finally:
                actor.end()
            launcher = self.launcher
            if is_slow_to_import(modules):
                launcher = self._candidates[target.location] = self.enter_context(Launcher())
            # It imports these while the databases start.
            launcher.preload(shareable(modules))
            return parse_profile(declared, target.name)
        # A program says which databases it wants only once it runs, and may connect before that.
        failures: list[UsageError] = []
        for choice in [*choices[:1], "postgres", "sqlite"][: 1 if choices else 2]:
            try:
                with self.source(choice).scratch() as database:
                    return parse_profile(self._describe(target, database), target.name)
            except (NotInstalled, TargetDied) as error:
                failures.append(error)
        raise failures[0]

    def _describe(self, target: Target, database: Database) -> dict[str, Any]:
        actor = Actor.launch(launcher := self.launcher_for(target), "setup")
        try:
            actor.open(target, database)
            actor.expect(self.timeout)
            actor.tell("describe")
            declared, modules = actor.expect(self.timeout)
            launcher.preload(shareable(modules))
            return dict(declared)
        finally:
            dismiss([actor])


def set_up(actor: Actor, target: Target, profile: Profile, timeout: float) -> None:
    """Call the store's `setup`, which must come first on each database."""
    if "setup" not in profile.ops:
        return
    actor.begin("setup", {})
    reply = actor.reply(actor.await_start(timeout))
    if reply.error is not None:
        raise UsageError(
            f"{target.name}: setup failed: {' '.join(reply.error.message.split())[:500]}. "
            "Fix it so that it works on an empty database."
        )


def _inspected(
    target: Target,
    declared: Mapping[str, Any],
    waive: Iterable[str],
    contract: Contract | None,
    sources: list[DatabaseSource],
    skipped: str | None = None,
) -> InspectedTarget:
    profile = parse_profile({**declared, "partial": None}, target.name)
    unrelated = [op for op in declared.get("unfit", ()) if target.operations[op].has_common_name]
    profile = replace(
        profile, ops=profile.ops.difference(unrelated), waive=profile.waive.union(waive)
    )
    operations = misspellings([*profile.ops, *declared.get("methods", ())], target.operations)
    keys = misspellings([*declared, *declared.get("attributes", ())], DECLARATIONS)
    hints = [
        f"{target.name} has {given}, which is no {kind} and was ignored. Did you mean {meant}?"
        for kind, slips in (("operation", operations), ("declaration", keys))
        for given, meant in slips.items()
    ]
    try:
        contracts = _contracts(target, declared, contract, hints)
    except UsageError as error:
        raise UsageError("\n".join([str(error), *hints])) from None
    hints += [
        f"{target.name} has {op}{declared['unfit'][op]}, which was ignored. The operation of that "
        f"name is {target.operations[op]}."
        for op in unrelated
        if any(op in each.operations for each in contracts)
    ]
    if profile.ids is not None:
        profile = replace(profile, id_alphabets=alphabets_for(profile.ids, target.name))
    return InspectedTarget(target, profile, contracts, sources, skipped, hints)


def _contracts(
    target: Target, declared: Mapping[str, Any], only: Contract | None, hints: list[str]
) -> list[Contract]:
    """Those that it offers. Adds to `hints` what it has of a contract that it is not held to."""
    # An operation with a common name says nothing about which contract is meant.
    common = {op for op, each in target.operations.items() if each.has_common_name}
    ops = set(declared["ops"] or ()) - common
    candidates = [only] if only else list(CONTRACTS.values())
    offered = [each for each in candidates if ops.issuperset(_required(each))]
    if any(not each.has_common_names for each in offered):
        fitting = ops.difference(declared.get("unfit", ()))
        for contract in [each for each in candidates if each.has_common_names]:
            if lacks := [each for op, each in _required(contract).items() if op not in fitting]:
                if alike := [op for op in _required(contract) if op in ops]:
                    hints.append(
                        f"{target.name} has {' and '.join(alike)}, but was not held to the "
                        f"{contract.name} contract. That takes {', '.join(map(str, lacks))}."
                    )
                candidates.remove(contract)
        offered = [each for each in offered if each in candidates]
    # Contracts may share an operation, so the one that the target comes closest to is meant.
    spare = ops.difference(*(each.operations for each in offered))
    others = [each for each in candidates if each not in offered]
    for contract in sorted(others, key=lambda each: -len(spare.intersection(each.operations))):
        has = [signature for op, signature in contract.operations.items() if op in spare]
        # Beside a whole other contract, one method such as `read` is just a method of its own.
        begun = any(each.required and each.writes and not each.prepares for each in has)
        if only or len(has) > 1 or begun or (has and not offered):
            lacks = [each for op, each in _required(contract).items() if op not in ops]
            raise UsageError(
                f"{target.name} lacks {', '.join(map(_defined, lacks))}, which the {contract.name} "
                f"contract requires. Add {'it' if len(lacks) == 1 else 'them'}."
            )
    if not offered:
        ways = (" and ".join(map(str, _required(each).values())) for each in candidates)
        raise UsageError(
            f"{target.name} offers no built-in contract. Give it {', or '.join(ways)}. Or name a "
            "contract of your own, with --contract file.py:Class."
        )
    for op, parameters in declared.get("unfit", {}).items():
        if op == "setup" or (op in ops and any(op in each.operations for each in offered)):
            raise UsageError(
                f"{target.name}: {op}{parameters} is called with keywords, as "
                f"{_defined(target.operations[op])}. Give its parameters those names."
            )
    return offered


def _required(contract: Contract) -> dict[str, Signature]:
    return {op: each for op, each in contract.operations.items() if each.required}


def _defined(signature: Signature) -> str:
    return f"{signature} (see {signature.source})" if signature.source else str(signature)
