"""The one checker. Every engine, and `deadheat verify`, has its histories judged here."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter, countOf

from .claims.check import check_claims
from .contracts import Profile
from .history import Operation
from .judgement import Judgement
from .transcript.check import check_transcripts

_CHECKS = {"claims": check_claims, "transcript": check_transcripts}


def judge(contract: str, profile: Profile, operations: Iterable[Operation]) -> Judgement:
    history = list(operations)
    judgement = Judgement(profile, len(history))
    _CHECKS[contract](history, judgement)
    answered = countOf(map(attrgetter("error"), history), None)
    judgement.exercised.update({"no-leaked-error": answered, "progress": answered})
    judgement.exercised = +judgement.exercised
    return judgement
