"""A race's replay file: who took each step, and the fault. It names no code to load."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ...models.errors import UsageError
from ...models.files import read_document
from ...models.result import Fault
from ..subjects.calls.verdicts import INVARIANT

FORMAT = 1
_Text = Annotated[str, msgspec.Meta(max_length=1000)]


class RaceReplay(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: int
    #: Shown, and never run.
    target: str
    invariant: Literal["race"]
    summary: str = ""
    database: _Text
    #: Each actor's call, as reports name it.
    calls: dict[str, _Text]
    #: The actor that took each step, as letters.
    schedule: Annotated[str, msgspec.Meta(max_length=100_000)]
    #: Its step is a position in `schedule`, from 1.
    fault: Fault | None = None

    @property
    def order(self) -> list[int]:
        return [list(self.calls).index(actor) for actor in self.schedule]


def is_race_replay(document: dict[str, Any]) -> bool:
    """A contract's replay file has a scenario in place of calls."""
    return document.get("invariant") == INVARIANT and "scenario" not in document


def read_race_replay(path: Path) -> RaceReplay:
    document = read_document(path, "replay file", FORMAT)
    if "scenario" in document:
        raise UsageError(
            f"{path} is a finding of `deadheat check`. Play it with `deadheat replay`."
        )
    try:
        replay = msgspec.convert(document, RaceReplay)
        replay.calls = dict(sorted(replay.calls.items()))
        if not replay.calls.keys() >= set(replay.schedule):
            raise ValueError("its schedule names an actor that has no call")
        if replay.fault is not None and not 0 < replay.fault.step <= len(replay.schedule):
            raise ValueError("its fault is at no step of its schedule")
    except (msgspec.ValidationError, ValueError) as error:
        raise UsageError(
            f"{path} is not a valid replay file: {error!s:.200}. Use one that deadheat wrote."
        ) from None
    return replay
