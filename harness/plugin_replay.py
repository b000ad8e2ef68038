"""A committed replay file, as a test."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from ..models.contracts import CONTRACTS
from ..models.errors import UsageError
from ..models.files import read_document
from ..reports.text import printable
from ..stress.findings.replay_file import is_race_replay
from .plugin_gate import chosen_database, fail, judge_verdict, located, run_replay, setting
from .replay_file import FORMAT, parse_replay

_REMEDY = (
    "Name it as deadheat_{0} in pytest's configuration, as {0} in [tool.deadheat], or with "
    "--deadheat-{0}."
)


class ReplayFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        # A broken file fails as a test, so that it does not stop the other tests.
        with suppress(UsageError):
            # A race's file is played by the test that passes it to `race()`.
            if is_race_replay(read_document(self.path, "replay file", FORMAT)):
                return
        yield ReplayTest.from_parent(self, name="replay")


class ReplayTest(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name

    def runtest(self) -> None:
        """The file only picks among the targets and contracts that the user has configured."""
        config = self.config
        try:
            replay = parse_replay(self.path)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        targets = [located(each, config) for each in setting(config, "target")]
        if len(targets) > 1:
            if (found_on := located(replay.target, config)) not in targets:
                problem = f"It was found on {printable(replay.target)}, which is not configured."
                fail(f"{problem} {_REMEDY.format('target')}")
            targets = [found_on]
        arguments = [os.path.relpath(self.path, config.rootpath), *targets]
        name = replay.scenario.contract
        classes = [c for c in setting(config, "contract") if c.endswith((f":{name}", f".{name}"))]
        if contract := name if name in CONTRACTS else next(iter(classes), None):
            arguments.append(f"--contract={located(contract, config)}")
        # On any other kind of database than its own, a finding might pass unfixed.
        if "://" in (database := chosen_database(config, replay.database) or ""):
            arguments.append(f"--db={database}")
        answer = run_replay(config, arguments)
        for key, given in (("target", targets), ("contract", contract)):
            if isinstance(answer, str) and not given:
                answer += f"\nUnder pytest, a replay needs its {key}. {_REMEDY.format(key)}"
        judge_verdict(answer, "pass")
