"""The targets that ship with deadheat. The engines treat them as any other target."""

from __future__ import annotations

from collections.abc import Sequence

from ..models.errors import UsageError
from ..models.spelling import nearest
from ..reference.regressions import CATALOGUE, Regression
from ..targets.target import Target, parse_target

REFERENCE = "reference"
_REGRESSION = "regression:"


def resolve_target(text: str, headers: Sequence[str] = ()) -> Target:
    if not is_built_in(text):
        return parse_target(text, headers)
    location = "deadheat.reference.target:Reference"
    if text != REFERENCE:
        location = regression(text.removeprefix(_REGRESSION)).location
    return Target("python", parse_target(location, headers).location, text)


def is_built_in(text: str) -> bool:
    return text == REFERENCE or text.startswith(_REGRESSION)


def regression(name: str) -> Regression:
    if name not in CATALOGUE:
        raise UsageError(f"There is no regression {name!r}. {nearest(name, CATALOGUE)}")
    return CATALOGUE[name]
