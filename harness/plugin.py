"""The pytest plugin. Every pytest run loads it, so it imports the rest only when a test asks."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..models.result import Result
    from ..stress.subjects.recorded.recorder import Recorder

__all__ = ["invariant_tests"]

#: The settings that may be repeated.
_LISTS = {
    "target": "the target that replay files are played against",
    "contract": "a contract of your own, as file.py:Class, for the replay files that name it",
    "allow": "a HOST:PORT, a socket or a folder that raced requests may reach, or * for anything",
}
_DB = "sqlite, postgres or mysql (a private server), or the URL of a server"
_SHORT_SUMMARY = "without -v, only count the passes of race() that left something out"
#: A replay file names its invariant within this many bytes, even if an editor has sorted its keys.
_HEAD = 4096


def _at_least(least: float, kind: type[float]) -> dict[str, Any]:
    def number(text: str) -> float:
        if not least <= kind(text) < 1e6:
            raise ValueError(text)
        return kind(text)

    return {"type": number, "metavar": "N" if kind is int else "SECONDS"}


_ON: dict[str, Any] = {"action": "store_true"}
_RACE_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "race": ("race the requests that the tests make", _ON),
    "accept": ("the same, and accept the findings, so that only a new one fails from now on", _ON),
    "budget": ("stop racing after this long, as inconclusive", _at_least(0.001, float)),
    "timeout": ("until a raced request counts as stuck", _at_least(0.001, float) | {"default": 10}),
    "preemptions": ("try every schedule with up to this many", _at_least(1, int)),
    "workers": ("race this many pairs at once; by default one for each core", _at_least(1, int)),
}
_RECORDER = pytest.StashKey["Recorder"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("deadheat")
    for key, meaning in _LISTS.items():
        group.addoption(f"--deadheat-{key}", action="append", metavar=key.upper(), help=meaning)
        parser.addini(f"deadheat_{key}", meaning, type="linelist")
    group.addoption("--deadheat-db", metavar="DB", help=_DB)
    parser.addini("deadheat_db", _DB)
    for flag, (meaning, more) in _RACE_FLAGS.items():
        group.addoption(f"--deadheat-{flag}", help=meaning, **more)
    parser.addini("deadheat_short_summary", _SHORT_SUMMARY, type="bool")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _recorder_for(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    runs_tests = not (config.option.collectonly or config.option.help)
    if runs_tests and (recorder := _recorder_for(config, config.option)):
        from .plugin_race import configure

        configure(config, recorder)


def _recorder_for(config: pytest.Config, flags: Any) -> Recorder | None:
    if (flags.deadheat_race or flags.deadheat_accept) and _RECORDER not in config.stash:
        from ..stress.subjects.recorded.recorder import Recorder

        config.stash[_RECORDER] = Recorder()
    return config.stash.get(_RECORDER, None)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    name = file_path.name
    if not (name.endswith(".replay.json") or (name.endswith(".json") and _is_replay(file_path))):
        return None
    from .plugin_replay import ReplayFile

    return ReplayFile.from_parent(parent, path=file_path)


def pytest_itemcollected(item: pytest.Item) -> None:
    """pytest-django would keep the test's rows in a transaction, where no function can see them."""
    if isinstance(item, pytest.Function) and "race" in item.fixturenames and _uses_django(item):
        ours = item._fixtureinfo.name2fixturedefs["race"][-1].func.__module__ == __name__
        if ours and "transactional_db" not in item.fixturenames:
            item.fixturenames.append("transactional_db")


def _uses_django(item: pytest.Function) -> bool:
    marked = item.get_closest_marker("django_db") is not None
    return item.config.pluginmanager.hasplugin("django") and (
        marked or "_django_db_helper" in item.fixturenames
    )


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """pytest hides what a passing test prints, and with it what a pass of `race()` left out."""
    lines = dict.fromkeys(
        f"{report.nodeid}: {line.removeprefix('deadheat: ')}"
        for report in terminalreporter.stats.get("passed", ())
        for line in getattr(report, "capstderr", "").splitlines()
        if line.startswith("deadheat: race() passed")
    )
    if not lines:
        return
    terminalreporter.section("what race() did not compare or play")
    if terminalreporter.config.getini("deadheat_short_summary") and terminalreporter.verbosity < 1:
        passes = f"{len(lines)} pass{'es' * (len(lines) != 1)}"
        terminalreporter.line(f"{passes} masked values or left something out; -v says what.")
    else:
        terminalreporter.line("\n".join(lines))


def _is_replay(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            if b'"invariant"' not in (head := file.read(_HEAD)):
                return False
            document = json.loads(head + file.read(2**22))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(document, dict) and {"format", "invariant", "scenario"} <= document.keys()


def invariant_tests(target: str | type, **flags: Any) -> Callable[..., None]:
    """One test for each invariant, all from one run of `deadheat check TARGET` with these flags.

    Assign it to a name that starts with `test_`.
    """
    from ..models.contract import MATCHES_MODEL, SHARED
    from ..models.contracts import CONTRACTS, INVARIANTS
    from .plugin_gate import judge_contract, judge_invariant, run_gate_once

    if (contract := flags.get("contract")) is None:
        # Also those of a user's own contract, since [tool.deadheat] may name one.
        whole = [each for each in CONTRACTS.values() if each.is_one_test_unless_named]
        within = {name for each in whole for name in each.invariants}.difference(SHARED)
        names = [name for name in INVARIANTS if name not in within]
        names += [each.name for each in whole]
    elif isinstance(contract, str) and contract in CONTRACTS:
        names = list(CONTRACTS[contract].invariants)
    else:
        names = [*MATCHES_MODEL, *SHARED]

    @pytest.mark.parametrize("invariant", names)
    def test(invariant: str, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        answer = run_gate_once(request, target, flags)
        if invariant in CONTRACTS:
            judge_contract(answer, CONTRACTS[invariant].invariants.keys() - SHARED)
        else:
            judge_invariant(answer, invariant)

    # So that reports point at the user's line and not at this one.
    caller = sys._getframe(1)
    test.__module__ = caller.f_globals.get("__name__", __name__)
    test.__code__ = test.__code__.replace(
        co_filename=caller.f_code.co_filename, co_firstlineno=caller.f_lineno
    )
    return test


@pytest.fixture
def scratch_db(request: pytest.FixtureRequest) -> Iterator[str]:
    """The URL of an empty database, which is dropped after the test."""
    from ..models.errors import UsageError
    from ..stress.subjects.functions.servers import databases
    from ..targets.variables import hidden
    from .plugin_gate import chosen_database

    choice = chosen_database(request.config, getattr(request, "param", None)) or "postgres"
    with ExitStack() as stack:
        try:
            database = stack.enter_context(stack.enter_context(databases(choice)).scratch())
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        # The environment may say that servers need TLS, which the private one has not.
        stack.enter_context(hidden(database.environment))
        yield database.url


@pytest.fixture
def race(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`deadheat.stress.race`, on the configured database, or else on Django's test database."""
    from ..stress import race
    from .plugin_gate import chosen_database

    django = None
    if _uses_django(request.node):
        from .plugin_django import django_for_this_thread

        django = django_for_this_thread()

    def configured(*functions: Any, db: Any = None, **options: Any) -> Any:
        __tracebackhide__ = True
        with ExitStack() as stack:
            if django is not None and db is None:
                db = stack.enter_context(django())
            else:
                db = chosen_database(request.config, db) or "postgres"
            return race(*functions, db=db, **options)

    return configured


@pytest.fixture
def gate(request: pytest.FixtureRequest) -> Callable[..., Result]:
    """`gate(target, expect="pass", **flags)` runs `deadheat check`, and returns its result."""
    from .plugin_gate import judge_verdict, run_gate

    def run(target: str | type = "reference", *, expect: str = "pass", **flags: Any) -> Result:
        __tracebackhide__ = True
        with pytest.MonkeyPatch.context() as patch:
            if expect != "pass":  # In GitHub's step summary, an expected FAIL would look real.
                patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
            return judge_verdict(run_gate(request, target, flags), expect)

    return run
