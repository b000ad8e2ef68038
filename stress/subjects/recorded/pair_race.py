"""Racing one pair of recorded requests, from rows on which both go as they did in the test."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

from ....models.errors import UsageError
from ....models.result import Run
from ....reports.replay_file import RaceReplay
from ....reports.text import clipped
from ....reports.tracebacks import traceback_in
from ....targets.database_source import SqlError
from ....targets.rows import Rows
from ...oracles.serial.answers import Answer
from ..calls.trial import CallsTrial
from ..calls.verdicts import Inconclusive
from ..service.baseline import Baseline
from ..service.call_group import CallGroup
from ..service.group_subject import GroupSubject
from ..service.observations import AnswersSeen
from ..service.pair_search import PairResult, PairSearch
from ..service.refused import NeedsOutside
from .credentials import remember_those_of
from .request import RecordedPair, RecordedRequest, TablesTouched, starting_from

#: Gives the application, on a database that has these rows.
Start = Callable[[Rows], AbstractContextManager[GroupSubject]]

#: A suite has hundreds of pairs, so unless the user names a bound, each search has this one too.
MOST_SCHEDULES = 100
#: The later request names something that does not exist yet, so no client could send it so early.
_NOT_THERE_YET = ("401", "403", "404")
_NO_COMMON_ROWS = (
    "A request was not raced with a later one that fails without it, as when it needs its login or "
    "its new id."
)


def race_pair(
    pair: RecordedPair,
    start: Start,
    database: str,
    deadline: float,
    replay: tuple[RaceReplay, CallGroup] | None = None,
) -> PairResult:
    """Whatever keeps this pair from being raced is the result's `reason`, and is not raised."""
    result = PairResult(CallGroup(pair).names, Run("contend", "", database), is_done=True)
    began = time.monotonic()
    try:
        if began >= deadline:
            result.is_out_of_budget = True
            raise Inconclusive("The budget ran out first.")
        for request in pair:
            remember_those_of(request)
        with ExitStack() as stack:
            if (started := _start(pair, start, stack)) is None:
                result.is_needless = True
                result.notes += [_NO_COMMON_ROWS] * (pair[1].wrote and not _was_refused(pair[1]))
            elif _is_worth_racing(*started) or replay:
                search = PairSearch(*started, deadline, replay)
                result = search.result
                _search(search, *started)
            else:
                result.is_needless = True
    except NeedsOutside as why:
        # The requests did not run as they would in production, so nothing that was seen counts.
        result.found, result.reason = [], str(why)
    except SqlError as error:
        result.reason = f"Its rows could not be put into the scratch database: {error}."
    except (Inconclusive, UsageError) as why:
        result.reason = str(why)
    result.is_done, result.seconds = True, result.seconds or [time.monotonic() - began]
    result.run.covered = result.run.covered or result.names
    if result.reason:
        result.reason = result.reason.removeprefix(f"{result.names}: ").partition("\n")[0]
        result.run.inconclusive = result.reason
    return result


def _start(
    pair: RecordedPair, start: Start, stack: ExitStack
) -> tuple[GroupSubject, Baseline, RecordedPair] | None:
    """Put the application on the rows to race from, for as long as `stack` lasts.

    Those that the earlier request met come first. But a withdrawal may succeed only on those that
    it met itself, after a deposit; and an order can be shipped only once it has been paid.
    """
    earlier, later = pair
    assert earlier.rows is not None
    attempts = [(earlier.rows, False)]
    if later.rows is not None and later.rows != earlier.rows:
        attempts.append((later.rows, False))
    while attempts:
        stack.close()
        rows, in_turn = attempts.pop(0)
        calls, subject = starting_from(pair, rows), stack.enter_context(start(rows))
        baseline = Baseline(subject)
        owner, other = calls if rows is earlier.rows else calls[::-1]
        _refuse_another_answer(owner, baseline.alone(owner))
        if other is owner:
            return subject, baseline, calls
        status = _status(baseline.alone(other), "a")
        # In the test it may have been refused, as the earlier one had taken the last seat.
        is_ready = status < "400" or (status == str(other.expect) and other.wrote)
        if is_ready or (in_turn and _status(_in_turn(subject, calls), "b") < "400"):
            # A replay goes by the status that it has on these rows.
            other.expect = int(status)
            return subject, baseline, calls
        is_early = status[0] == "4" and status not in _NOT_THERE_YET and not _was_refused(later)
        attempts += [(rows, True)] * (is_early and rows is earlier.rows and not in_turn)
    return None


def _was_refused(request: RecordedRequest) -> bool:
    return (request.expect or 0) >= 400


def _in_turn(subject: GroupSubject, calls: RecordedPair) -> CallsTrial:
    while True:
        with subject.may_start_again():
            subject.choose(CallGroup(calls), AnswersSeen())
            return subject.run_serially([0, 1])


def _status(trial: CallsTrial, actor: str) -> str:
    answer = trial.results[actor]
    return answer.status if isinstance(answer, Answer) else "none"


def _refuse_another_answer(request: RecordedRequest, trial: CallsTrial) -> None:
    if trial.stuck:
        raise Inconclusive(f"Sent again, {request.label} never ended. {trial.hangs['a']}")
    if _status(trial, "a") != str(request.expect):
        log = trial.service_log() if trial.errors and trial.service_log else ""
        error = "".join(f" ({clipped(it, 200)})" for it in traceback_in(log).splitlines()[-1:])
        raise Inconclusive(
            f"Sent again from the same rows, it got {clipped(trial.result_text('a'), 100)}{error}, "
            f"where the test got {request.expect}. It may depend on the time, or on state outside "
            "the database."
        )


def _is_worth_racing(subject: GroupSubject, baseline: Baseline, calls: RecordedPair) -> bool:
    first, second = calls
    baseline.try_out([first] if first is second else calls)
    if first is second:
        writes = baseline.writes(first) or not baseline.sees_writes
        if first.wrote and not (writes or _was_refused(first)):
            raise Inconclusive(
                "Sent again from the same rows, it committed nothing, though it wrote in the test. "
                "It may leave the commit to the test, or depend on state outside the database."
            )
        return writes
    one, other = (
        TablesTouched.of(
            trial.statements(),
            None if subject.settings.has_check else trial.changes,
            subject.snapshot,
        )
        for trial in (baseline.first[call.name] for call in calls)
    )
    return one.conflicts_with(other)


def _search(
    search: PairSearch, subject: GroupSubject, baseline: Baseline, calls: RecordedPair
) -> None:
    result = search.result
    while not result.is_done:
        search.advance()
    result.notes += filter(None, [baseline.why_not_apart.partition("\n")[0]])
    if not (result.reason or subject.stuck_trial):
        # A finding has been compared with serial orders that were run after it, so it stands.
        with suppress(*[Inconclusive] * bool(result.found)):
            for call in {call.name: call for call in calls}.values():
                baseline.refuse_memory(call)
