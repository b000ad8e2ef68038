"""The plugin runs `deadheat` as a process of its own, and turns the result into test outcomes.

The gate forks, handles signals and imports the user's store, none of which belongs in pytest.
"""

from __future__ import annotations

import fcntl
import hashlib
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import pytest

from ..models.result import EXIT_CODES, Result
from ..reports.findings import clearest
from ..reports.terminal import finding_lines, render

#: A result, or why there is none.
Answer = Result | str
Flags = Mapping[str, Any]

_ANSWERS = pytest.StashKey[dict[str, Answer]]()
_SECONDS_TO_CLEAN_UP = 30


def setting(config: pytest.Config, key: str) -> Any:
    """From pytest's command line, or else from its configuration."""
    return config.getoption(f"deadheat_{key}") or config.getini(f"deadheat_{key}")


def chosen_database(config: pytest.Config, asked: str | None = None) -> str | None:
    """A configured URL stands in for the private server of its kind."""
    from ..targets.database_kinds import kind_of, names_a_server

    configured: str = setting(config, "db")
    is_private = isinstance(asked, str) and names_a_server(asked)
    if asked is None or (
        is_private and "://" in configured and kind_of(configured) == kind_of(asked)
    ):
        return configured or None
    return asked


def run_gate(request: pytest.FixtureRequest, target: str | type, flags: Flags) -> Answer:
    return _parsed(_run_deadheat(request.config, _check_arguments(request, target, flags)))


def run_gate_once(request: pytest.FixtureRequest, target: str | type, flags: Flags) -> Answer:
    """The first xdist worker to get here runs it, and the others wait and read its answer."""
    config, arguments = request.config, _check_arguments(request, target, flags)
    answers, key = config.stash.setdefault(_ANSWERS, {}), _digest(arguments)
    if key in answers:
        return answers[key]
    if not hasattr(config, "workerinput"):
        text = _run_deadheat(config, arguments)
    else:
        shared = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
        path = shared / f"deadheat-{config.workerinput['testrunuid']}-{key}"
        with path.open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (text := file.read()):
                file.write(text := _run_deadheat(config, arguments))
    answers[key] = _parsed(text)
    return answers[key]


def run_replay(config: pytest.Config, arguments: Sequence[str]) -> Answer:
    out = f"--out=.deadheat/replay-{_digest(arguments)}"
    return _parsed(_run_deadheat(config, ["replay", out, *arguments]))


def _run_deadheat(config: pytest.Config, arguments: Sequence[str]) -> str:
    """The result as JSON, or else the command's error."""
    # What pytest has put on the path, so that a store can import whatever the tests can.
    paths = [each for each in sys.path if each and not _comes_with_python(each)]
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "deadheat.harness", arguments[0], "--json", *arguments[1:]],
        cwd=config.rootpath,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    try:
        out, err = process.communicate()
    except BaseException:
        # SIGTERM first, so that it drops its databases and stops its server.
        process.terminate()
        try:
            process.communicate(timeout=_SECONDS_TO_CLEAN_UP)
        finally:
            process.kill()
        raise
    if (status := process.returncode) in EXIT_CODES.values() and out.startswith("{"):
        return out
    return f"deadheat {arguments[0]} exited with status {status}:\n{err[-4000:].strip()}"


def judge_invariant(answer: Answer, invariant: str) -> None:
    __tracebackhide__ = True
    if isinstance(answer, str):
        fail(answer)
    status = answer.invariants.get(invariant)
    if status == "violated":
        findings = [finding for finding in answer.findings if finding.invariant == invariant]
        fail("\n\n".join("\n".join(finding_lines(best)) for best, _ in clearest(findings)))
    if status != "waived" and (answer.reasons or answer.verdict == "inconclusive"):
        fail("\n".join(["INCONCLUSIVE, so it cannot be said to hold:", *answer.reasons]))
    if status is None:
        pytest.skip("not checked: the target does not offer its contract")
    if status != "held":
        pytest.skip(f"{status.replace('-', ' ')}: {answer.evidence.get(invariant, '')}")


def judge_contract(answer: Answer, invariants: Collection[str]) -> None:
    """As the worst of these invariants: one that is violated, or else one that held."""
    __tracebackhide__ = True
    statuses = {} if isinstance(answer, str) else answer.invariants
    order = {"violated": 0, "held": 1, "not-checked": 2}
    judge_invariant(
        answer, min(sorted(invariants), key=lambda n: order.get(statuses.get(n, ""), 3))
    )


def judge_verdict(answer: Answer, expected: str) -> Result:
    __tracebackhide__ = True
    if isinstance(answer, str):
        fail(answer)
    if answer.verdict != expected:
        fail(f"The verdict is {answer.verdict}, not {expected}.\n{render(answer, io.StringIO())}")
    return answer


def fail(text: str) -> NoReturn:
    __tracebackhide__ = True
    pytest.fail(text, pytrace=False)


def located(code: str | type, config: pytest.Config, *folders: Path) -> str:
    """A target or a contract as the command needs it, since that runs in pytest's root folder.

    A file is looked for there, then in the `folders`, and then where pytest was started.
    """
    if not isinstance(code, str):
        module = getattr(sys.modules.get(getattr(code, "__module__", "")), "__file__", None)
        if module is None or "<" in getattr(code, "__qualname__", "<"):
            fail(
                f"{code!r} cannot be loaded by another process. Pass a class that is defined at "
                "the top of a file, or a string such as 'file.py:Class'."
            )
        code = f"{module}:{code.__qualname__}"
    file, _, name = code.rpartition(":")
    if not file.endswith(".py") or code.startswith(("exec:", "http://", "https://")):
        return code
    root = config.rootpath
    for path in (folder / file for folder in (root, *folders, config.invocation_params.dir)):
        if path.is_file():
            return f"{path.relative_to(root) if path.is_relative_to(root) else path}:{name}"
    return code


def _check_arguments(request: pytest.FixtureRequest, target: str | type, flags: Flags) -> list[str]:
    config = request.config
    target = located(target, config, request.path.parent)
    if flags.get("contract") is not None:
        flags = {**flags, "contract": located(flags["contract"], config, request.path.parent)}
    arguments = []
    for key, given in sorted({"db": None, **flags}.items()):
        for value in given if isinstance(given, list | tuple) else [given]:
            if (value := chosen_database(config, value) if key == "db" else value) is not None:
                arguments.append(f"--{key.replace('_', '-')}={value}")
    if "out" not in flags:
        name = "http" if "://" in target else re.sub(r"\W+", "-", target.rpartition(":")[2])[:30]
        arguments.append(f"--out=.deadheat/{name}-{_digest([target, *arguments])}")
    return ["check", target, *arguments]


def _digest(arguments: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(arguments)).encode()).hexdigest()[:8]


def _comes_with_python(path: str) -> bool:
    """Naming these again would put installed packages ahead of the standard library."""
    place = Path(path)
    libraries = (Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    return place.name.endswith("-packages") or any(map(place.is_relative_to, libraries))


def _parsed(text: str) -> Answer:
    return msgspec.convert(json.loads(text), Result) if text.startswith("{") else text
