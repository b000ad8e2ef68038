"""Judging a history by a contract's name."""

from __future__ import annotations

from collections.abc import Iterable

from .contracts import CONTRACTS
from .history import Operation
from .judgement import Judgement
from .profile import Profile


def judge(contract: str, profile: Profile, operations: Iterable[Operation]) -> Judgement:
    return CONTRACTS[contract].judge(profile, operations)
