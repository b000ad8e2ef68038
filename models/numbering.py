"""Naming a scenario's callers apart from its actors.

A contract names a caller after the actor that it is for. In a finding, "b: claim(m2, a)" would then
read as if actor a had a part in that call. So handles become h1, h2 and so on, and workers w1, w2.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from .contract import Contract
from .scenario import Request, Scenario

_ACTOR = r"\b[a-p]\b"
_ACTORS_IN_A_NAME = re.compile(rf"by {_ACTOR}(, {_ACTOR})*")


def with_numbered_callers(contract: Contract, scenario: Scenario) -> Scenario:
    return replace(
        scenario,
        name=_ACTORS_IN_A_NAME.sub(lambda found: _numbered(contract, found[0]), scenario.name),
        before=numbering_callers(contract, scenario.before),
        actors=[numbering_callers(contract, script) for script in scenario.actors],
        after=numbering_callers(contract, scenario.after),
    )


def numbering_callers(contract: Contract, requests: Iterable[Request]) -> list[Request]:
    return [
        replace(each, args=each.args | {str(contract.caller_argument): _numbered(contract, caller)})
        if len(caller := contract.caller(each) or "") == 1
        else each
        for each in requests
    ]


def _numbered(contract: Contract, text: str) -> str:
    if not (argument := contract.caller_argument):
        return text
    return re.sub(_ACTOR, lambda actor: f"{argument[0]}{ord(actor[0]) - ord('a') + 1}", text)
