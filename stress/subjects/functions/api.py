"""`race()` as it is called: its arguments, and its errors."""

from __future__ import annotations

import inspect
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec

from ....models.errors import UsageError
from ....models.result import Fault, Finding
from ....models.scenario import actor_name
from ....reports.replay_file import RaceReplay, read_race_replay
from ....reports.terminal import finding_lines
from ....reports.text import printable
from ....targets.database_kinds import kind_of
from ....targets.secrets import hide, remember_credentials
from ..calls.race import Failed, Race
from ..calls.settings import RaceSettings
from ..calls.trial import name_of
from ..calls.verdicts import Coverage, Inconclusive, RaceFound
from .files import RaceFiles
from .servers import databases, forget
from .subject import TERMS, Code, Framework, FunctionsSubject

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
    faults: bool = False,
    seed: int = 0,
    replay: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Coverage:
    """Run the functions against each other through the interleavings of their SQL statements.

    `setup` and each function take a database URL, and may be async. `check(url)` or
    `check(url, results)` judges each schedule; without one, the results and the tables must be
    those of some serial order. `db` is `postgres` or `mysql` (a private server), `sqlite`, or the
    URL of a server. `schedule` is played first, and `reset` is called before every schedule.

    With `faults`, connections are also cut and replies to commits lost, and one function is enough.
    A finding is written to `out` or under `.deadheat`, with a file that `replay` plays first.
    `seed` is for code that does not repeat itself, whose schedules are sampled.

    Raises RaceFound for a schedule that goes wrong, and Inconclusive if the search proves nothing.
    """
    # pytest would print the arguments of each frame, and a URL holds a password.
    __tracebackhide__ = True
    try:
        played, folder = _path(replay, "replay"), _path(out, "out")
        saved = read_race_replay(played) if played else None
        if not isinstance(faults, bool):
            raise UsageError(f"faults must be True or False, not {faults!r:.60}.")
        faults = faults or bool(saved and saved.fault)
        # The pytest plugin passes a framework as `db`.
        chosen: object = db
        framework = chosen if isinstance(chosen, Framework) else None
        listed = _listed(functions)
        labels = {actor_name(index): name_of(each) for index, each in enumerate(listed)}
        if framework is not None:
            db, setup = framework.server, _with_a_url(setup)
            listed = list(map(_with_a_url, listed))
        _must_be_functions(listed, least=1 if faults else 2)
        code = Code(setup, dict(zip(labels, listed, strict=True)), reset, framework=framework)
        given = RaceSettings(
            labels=labels,
            terms=TERMS,
            timeout=timeout,
            preemptions=preemptions,
            budget=budget,
            faults=faults,
            seed=seed,
            has_check=check is not None,
            has_reset=reset is not None,
        )
        if check is not None:
            code.check, given.check_takes_results = _with_two_arguments(check)
        if setup is not None:
            _must_take(setup, "setup", "url")
        if reset is not None:
            _must_take(reset, "reset")
        if not isinstance(db, str):
            raise UsageError(
                "db must be 'postgres', 'mysql', 'sqlite' or a server's URL, as a str."
            )
        for name, number in (("preemptions", preemptions), ("seed", seed)):
            if type(number) is not int or number < 0:
                raise UsageError(f"{name} must be a whole number, not {number!r}.")
        for name, value in (("timeout", timeout), ("budget", 1 if budget is None else budget)):
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise UsageError(f"{name} must be a positive number of seconds, not {value!r}.")
        pinned = _steps(schedule, list(given.labels))
        if saved is not None:
            _must_fit(saved, given, kind_of(db), has_schedule=pinned is not None)
            pinned = saved.order
        remember_credentials(os.environ)
        files = RaceFiles(given.labels, kind_of(db), folder)
        try:
            covered = _search(given, code, db, pinned, saved.fault if saved else None)
        except Inconclusive as error:
            files.write_ending(hide(str(error)))
            raise
        if isinstance(covered, Failed):
            findings = [each.finding(kind_of(db)) for each in covered.found]
            text, worst = _failure_message(findings, covered.notes), findings[0]
            same = saved and (saved.schedule, saved.fault) == ("".join(worst.schedule), worst.fault)
            where = printable(files.write_findings(findings, played if same else None), lines=True)
            results = [*covered.found[0].trial.results.values()]
            raise RaceFound(f"{text}\n{where}", findings, results)
        files.write_ending(covered)
    except (RaceFound, Inconclusive, UsageError) as error:
        error.args = (hide(str(error)),)
        raise error.with_traceback(None) from None
    if covered.generated or covered.notes:
        print(f"deadheat: race() passed, {printable(hide(str(covered)))}", file=sys.stderr)
    return covered


def _search(
    settings: RaceSettings, code: Code, db: str, pinned: list[int] | None, fault: Fault | None
) -> Coverage | Failed:
    with databases(db) as source, ExitStack() as stack:
        try:
            return Race(FunctionsSubject(settings, code, source, stack)).run(pinned, fault)
        except Exception as error:
            # Whatever came of a server's death or a full disk says nothing of the functions.
            if outage := source.outage(str(error)):
                forget(source)
                raise Inconclusive(f"{outage}\nRun it again once that is put right.") from None
            raise


def _path(given: Any, name: str) -> Path | None:
    if given is not None and (not isinstance(given, str | os.PathLike) or "\0" in str(given)):
        raise UsageError(f"{name} must be a path, not {given!r:.60}.")
    return None if given is None else Path(given)


def _must_fit(saved: RaceReplay, settings: RaceSettings, kind: str, has_schedule: bool) -> None:
    if has_schedule:
        raise UsageError("A replay file has a schedule of its own. Pass replay or schedule.")
    if saved.apart or saved.repeats or saved.recording:
        raise UsageError(
            "The replay file is a finding of `deadheat race`, which takes several instances of a "
            "service, the edge of a limit or recorded requests. Play it with `deadheat replay` "
            "and its race file."
        )
    if saved.calls.keys() != settings.labels.keys():
        raise UsageError(
            f"The replay file is of {len(saved.calls)} functions "
            f"({printable(', '.join(saved.calls.values())):.200}), and race() was given "
            f"{len(settings.labels)}. Pass the same ones, in the same order."
        )
    # On another kind of database, a finding might pass unfixed.
    if saved.database != kind:
        raise UsageError(
            f"The replay file was found on another database. Pass db={saved.database!r}."
        )
    if saved.fault is not None and saved.fault.kind == "kill":
        raise UsageError("The replay file kills a service. Play it with `deadheat replay`.")


def _listed(given: Iterable[Any]) -> list[Any]:
    return [
        function
        for each in given
        for function in (each if isinstance(each, Iterable) and not callable(each) else [each])
    ]


def _with_a_url(function: Any) -> Any:
    """A framework's code has no use for the URL, so it need not take one."""
    try:
        _must_take(function, "")
    except UsageError:
        return function
    return lambda url: function()


def _must_be_functions(functions: list[Any], least: int) -> None:
    for number, function in enumerate(functions, 1):
        _must_take(function, f"Function {number}", "url")
    if not least <= len(functions) <= _MOST_FUNCTIONS:
        raise UsageError(
            f"race() takes a set-up and then {least} to {_MOST_FUNCTIONS} functions, and was "
            f"given {len(functions)}. To race a function against itself, pass it twice."
        )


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


def _failure_message(findings: Sequence[Finding], notes: Sequence[str]) -> str:
    return "\n\n".join([*map(_text_of, findings), *(printable(it, lines=True) for it in notes)])


def _text_of(finding: Finding) -> str:
    command = f'To play it first: race(…, schedule="{"".join(finding.schedule)}")'
    command = "" if finding.fault or not finding.schedule else command
    bare = msgspec.structs.replace(finding, summary="", engine="", command=command)
    # pytest puts a margin before each line.
    width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
    heading, _, *rest = finding_lines(bare, width)
    # The reason is kept from being wrapped, which would break a `pytest.raises(match=…)`.
    return "\n".join([heading, printable(finding.summary, lines=True), *rest])
