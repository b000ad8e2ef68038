"""`race()` as it is called: its arguments, and its errors."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from ...models.errors import UsageError
from ...models.scenario import actor_name
from ...reports.text import printable
from ...targets.secrets import hide
from .judge import Judge
from .runner import Race, RaceRunner
from .servers import databases, forget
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
        given = Race(setup, _named(functions), timeout, reset, preemptions, budget)
        if check is not None:
            given.check, given.check_takes_results = _with_two_arguments(check)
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
        covered = _search(given, db, _steps(schedule, list(given.functions)))
    except (RaceFound, Inconclusive, UsageError) as error:
        error.args = (hide(str(error)),)
        raise error.with_traceback(None) from None
    if covered.generated or covered.notes:
        print(f"deadheat: race() passed, {printable(hide(str(covered)))}", file=sys.stderr)
    return covered


def _search(race: Race, db: str, pinned: list[int] | None) -> Coverage:
    with databases(db) as source, ExitStack() as stack:
        try:
            return Judge(race, source, RaceRunner(race, source, stack)).search(pinned)
        except Exception as error:
            # Whatever came of a server's death or a full disk says nothing of the functions.
            if outage := source.outage(str(error)):
                forget(source)
                raise Inconclusive(outage) from None
            raise


def _named(given: Iterable[Any]) -> dict[str, Function]:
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
    return {actor_name(index): function for index, function in enumerate(functions)}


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


def _with_two_arguments(check: Any) -> tuple[Callable[[str, list[Any]], Any], bool]:
    """The check as a function of the URL and the results, and whether it looks at the results."""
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


def _steps(schedule: Any, letters: list[str]) -> list[int] | None:
    if schedule is None:
        return None
    if not isinstance(schedule, Iterable) or any(step not in letters for step in schedule):
        raise UsageError(
            f"schedule must be made of the letters {', '.join(letters)}, one for each step, as a "
            f"failure prints it; not {schedule!r:.60}."
        )
    return [letters.index(step) for step in schedule]
