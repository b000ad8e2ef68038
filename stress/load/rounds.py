"""The master's script for the workloads in which everybody goes for the same thing."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ...models.claims.requests import Claims
from .protocol import Plan, Round

#: All workers meet between rounds. Rounds of this length make that cheap, and yet frequent enough
#: to keep the workers on the same questions.
_SECONDS = 0.1
_MOST_QUESTIONS = 64

#: Has all workers play a round, and returns the subjects that they made.
Play = Callable[[Round], list[Any]]


def conduct(plan: Plan, play: Play, going: Callable[[], bool]) -> None:
    if plan.workload == "hot-chat":
        _hot_chats(play, going)
    else:
        _questions(plan, play, going)


def _questions(plan: Plan, play: Play, going: Callable[[], bool]) -> None:
    can = Claims(plan.profile)
    # The first move leaves a claim live, and the second expires it.
    moves = (can.live_ticks, 1) if plan.workload == "churn" and can.expires else ()
    size = 1 if plan.rate is None else _within_bounds(_SECONDS * plan.rate / plan.claimers)
    questions = play(Round(make=size))
    while going():
        for ticks in moves if questions else ():
            play(Round(subjects=questions))
            if going():
                play(Round(advance=can.ticks(ticks).args["seconds"]))
        asked, start = len(questions), time.monotonic()
        questions = play(Round(subjects=questions, make=size))
        if plan.rate is None:
            size = _within_bounds(min(asked * _SECONDS / (time.monotonic() - start), 4 * size))


def _within_bounds(size: float) -> int:
    return min(max(round(size), 1), _MOST_QUESTIONS)


def _hot_chats(play: Play, going: Callable[[], bool]) -> None:
    written: list[str] = []
    chats = play(Round(make=1))
    while going():
        written, chats = chats, play(Round(subjects=chats, make=1, look=written))
    play(Round(look=written))
