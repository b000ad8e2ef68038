"""`race()` as it is called: its arguments, and its errors."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...models.errors import UsageError
from ...reports.text import printable
from ...targets.secrets import hide
from .judge import Limits, judge
from .runner import Race
from .verdicts import Coverage, Inconclusive, RaceFound

Function = Callable[[str], Any]

#: Every order of the functions is run, and there are 720 of six.
_MOST_FUNCTIONS = 6


def race(
    setup: Function | None,
    *functions: Function | Iterable[Function],
    check: Callable[..., Any] | None = None,
    db: str = "postgres",
    preemptions: int = 2,
    schedule: str | None = None,
    reset: Callable[[], Any] | None = None,
    timeout: float = 10.0,
    budget: float | None = None,
) -> Coverage:
    """Run the functions against each other through the interleavings of their SQL statements.

    `setup` and each function take a database URL, and may be async. `check(url)` or
    `check(url, results)` judges each schedule; without one, the results and the tables must be
    those of some serial order. `db` is `postgres` (a private server), `sqlite`, or the URL of a
    server. `schedule` is played first, and `reset` is called before every schedule.

    Raises RaceFound for a schedule that goes wrong, and Inconclusive if the search proves nothing.
    """
    # pytest would print the arguments of each frame, and a URL holds a password.
    __tracebackhide__ = True
    try:
        given = Race(setup, _listed(functions), _with_two_arguments(check), reset)
        if setup is not None:
            _must_take(setup, "setup", "url")
        if reset is not None:
            _must_take(reset, "reset")
        if not isinstance(db, str):
            raise UsageError("db must be 'postgres', 'sqlite' or a postgresql://… URL, as a str.")
        if type(preemptions) is not int or preemptions < 0:
            raise UsageError(f"preemptions must be a whole number, not {preemptions!r}.")
        for name, value in (("timeout", timeout), ("budget", 1 if budget is None else budget)):
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise UsageError(f"{name} must be a positive number of seconds, not {value!r}.")
        pinned = _steps(schedule, len(given.functions))
        covered = judge(given, db, Limits(preemptions, timeout, budget), pinned)
    except (RaceFound, Inconclusive, UsageError) as error:
        error.args = (hide(str(error)),)
        raise error.with_traceback(None) from None
    if covered.generated or covered.notes:
        print(f"deadheat: race() passed, {printable(hide(str(covered)))}", file=sys.stderr)
    return covered


def _listed(given: Iterable[Any]) -> list[Function]:
    functions = [
        function
        for each in given
        for function in (each if isinstance(each, Iterable) and not callable(each) else [each])
    ]
    for number, function in enumerate(functions, 1):
        _must_take(function, f"Function {number}", "url")
    if not 2 <= len(functions) <= _MOST_FUNCTIONS:
        raise UsageError(
            f"race() takes a set-up and then 2 to {_MOST_FUNCTIONS} functions, and was given "
            f"{len(functions)}. To race a function against itself, pass it twice."
        )
    return functions


def _must_take(function: Any, what: str, *arguments: str) -> None:
    call = f"f({', '.join(arguments)})"
    if not callable(function):
        raise UsageError(
            f"{what} is a {type(function).__name__}. Pass the function itself, uncalled: race() "
            f"calls it as {call}."
        )
    try:
        # Some built-in functions have no signature.
        with suppress(ValueError):
            inspect.signature(function).bind(*arguments)
    except TypeError:
        raise UsageError(
            f"{what} takes {inspect.signature(function)}, but race() calls it as {call}. Bind any "
            "other arguments with functools.partial."
        ) from None
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{what} is a generator, so calling it runs nothing. Return, not yield.")


def _with_two_arguments(check: Any) -> tuple[Callable[[str, list[Any]], Any], bool] | None:
    """The check as a function of the URL and the results, and whether it looks at the results."""
    if check is None:
        return None
    parameters = inspect.signature(check).parameters if callable(check) else {}
    # A parameter with a default only binds a value, unless it is named `url` or `results`.
    names = [
        name
        for name, each in parameters.items()
        if (each.default is each.empty and each.kind != each.VAR_KEYWORD)
        or name in ("url", "results")
    ]
    if "results" in names and parameters["results"].kind == inspect.Parameter.KEYWORD_ONLY:
        return lambda url, results: check(*[url][: len(names) - 1], results=results), True
    order = ["results", "url"] if names[:1] == ["results"] else ["url", "results"]
    order = order[: len(names)]
    _must_take(check, "check", *order)

    def call(url: str, results: list[Any]) -> Any:
        return check(*(url if name == "url" else results for name in order))

    return call, "results" in order


def _steps(schedule: Any, count: int) -> list[int] | None:
    if schedule is None:
        return None
    letters = list("abcdef"[:count])
    if not isinstance(schedule, Iterable) or any(step not in letters for step in schedule):
        raise UsageError(
            f"schedule must be made of the letters {', '.join(letters)}, one for each step, as a "
            f"failure prints it; not {schedule!r:.60}."
        )
    return [letters.index(step) for step in schedule]
