"""The contracts that there are: the built-in ones, and whichever the user names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .claims.contract import CLAIMS
from .claims.workloads import Churn, Herd, Spread
from .contract import MATCHES_MODEL, Contract
from .errors import UsageError
from .mix import Mix
from .profile import DATABASES, OTHER_NAMES, Profile
from .queue.contract import QUEUE
from .queue.workloads import ProducersAndWorkers
from .spelling import nearest
from .transcript.contract import TRANSCRIPT
from .transcript.workloads import HotChat, ManyChats
from .wording import Wording
from .workload import Workload

CONTRACTS: dict[str, Contract] = {each.name: each for each in (CLAIMS, TRANSCRIPT, QUEUE)}
#: The operations of the built-in contracts, and the same with only their arguments' names.
SIGNATURES = {op: each for c in CONTRACTS.values() for op, each in c.operations.items()}
OPERATIONS = {op: tuple(each.arguments) for op, each in SIGNATURES.items()}
_MIX: dict[str, type[Workload]] = {"mix": Mix}
_WORKLOADS: dict[Contract, dict[str, type[Workload]]] = {
    CLAIMS: {"herd": Herd, "spread": Spread, "churn": Churn, **_MIX},
    TRANSCRIPT: {"hot-chat": HotChat, "many-chats": ManyChats, **_MIX},
    # A queue has no `mix`: that draws calls at random, and an ack needs the receipt of a take.
    QUEUE: {"queue": ProducersAndWorkers},
}
#: For each workload, its contract; None for one that is derived from any contract.
WORKLOADS = {name: c for c, own in _WORKLOADS.items() for name in own} | dict.fromkeys(_MIX)
INVARIANTS = {
    **{name: each for c in CONTRACTS.values() for name, each in c.invariants.items()},
    **MATCHES_MODEL,
}


def find_contract(text: str) -> Contract:
    """From a value of `--contract`: a built-in name, or a class as `file.py:Class`."""
    if text in CONTRACTS:
        return CONTRACTS[text]
    if ":" not in text:
        raise UsageError(
            f"There is no contract {text!r}. {nearest(text, CONTRACTS)} Name a class of your own "
            "as file.py:Class."
        )
    from .custom.contract import load_contract

    if (own := load_contract(text)).name in CONTRACTS:
        raise UsageError(f"{text} has the name of a built-in contract. Rename the class.")
    return own


def recorded_contract(name: Any, given: Contract | None, file: str) -> Contract:
    """The contract that a file names. A file never loads code, so a class must be `given`."""
    if given is not None and name != given.name:
        raise UsageError(
            f"{file} is of the contract {name!r:.40}, not {given.name}. Name that one."
        )
    if given is None and not (isinstance(name, str) and name in CONTRACTS):
        raise UsageError(
            f"{file} names an unknown contract, {name!r:.40}. {nearest(str(name), CONTRACTS)} If "
            f"it is a class of your own, add --contract FILE.py:{name!s:.40}."
        )
    return given or CONTRACTS[name]


def workloads_of(contract: Contract) -> dict[str, type[Workload]]:
    """For `deadheat load`, by name, with the default first."""
    return _WORKLOADS.get(contract, _MIX)


def wording_of(contract: str) -> Wording:
    """A report has only a contract's name, and is drawn without loading the user's class."""
    return CONTRACTS[contract].wording if contract in CONTRACTS else Wording()


def known_invariants(names: Iterable[str], where: str) -> frozenset[str]:
    found = frozenset(names)
    for name in sorted(found - INVARIANTS.keys()):
        raise UsageError(
            f"{where} names an unknown invariant, {name!r}. {nearest(name, INVARIANTS)}"
        )
    return found


def parse_profile(declared: Mapping[str, Any], owner: str) -> Profile:
    """Validate what a target or a history's header declares about itself."""

    def names(key: str) -> list[str]:
        value = declared.get(key)
        if value is None:
            return []
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise UsageError(f"{owner}: {key} must be a list of names, not {value!r:.60}.")
        return list(value)

    def databases(key: str) -> tuple[str, ...]:
        found = [OTHER_NAMES.get(name, name) for name in names(key)]
        for name in (each for each in found if each not in DATABASES):
            raise UsageError(
                f"{owner} names an unknown database, {name!r}. {nearest(name, DATABASES)}"
            )
        return tuple(dict.fromkeys(found))

    usual, optional = databases("databases"), databases("optional_databases")
    if not usual:
        usual, optional = Profile().databases, optional or Profile().optional_databases
    ttl = declared.get("ttl")
    if ttl is not None and (type(ttl) not in (int, float) or not 0 < ttl < math.inf):
        raise UsageError(f"{owner}: ttl must be a positive number of seconds, not {ttl!r:.60}.")
    for key in ("sticky", "concurrent", "partial"):
        if type(declared.get(key)) not in (bool, type(None)):
            raise UsageError(f"{owner}: {key} must be true or false, not {declared[key]!r:.60}.")
    if (ids := declared.get("ids")) is not None:
        try:
            re.compile(ids)
        except (re.error, TypeError) as error:
            raise UsageError(
                f"{owner}: ids must be a regular expression, and {ids!r:.60} is none: {error}."
            ) from None
    return Profile(
        ops=frozenset(names("ops")),
        databases=usual,
        optional_databases=optional,
        ttl=ttl,
        waive=known_invariants(names("waive"), f"{owner}: waive"),
        promises=known_invariants(names("promises"), f"{owner}: promises"),
        sticky=bool(declared.get("sticky")),
        concurrent=bool(declared.get("concurrent")),
        ids=ids,
        partial=bool(declared.get("partial")),
        opt_in=frozenset(name for name, each in INVARIANTS.items() if each.opt_in),
    )
