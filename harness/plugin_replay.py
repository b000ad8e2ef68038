"""A committed replay file, as a test."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from ..models.errors import UsageError
from ..reports.text import printable
from .plugin import chosen_database
from .plugin_gate import fail, judge_verdict, located, run_replay
from .replay_file import read_replay

_REMEDY = (
    "Name it as deadheat_target in pytest's configuration, as target in [tool.deadheat], or with "
    "--deadheat-target."
)


class ReplayFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        # It is read only when it runs, so that a broken file does not stop the other tests.
        yield ReplayTest.from_parent(self, name="replay")


class ReplayTest(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name

    def runtest(self) -> None:
        try:
            replay = read_replay(self.path)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        config, root = self.config, self.config.rootpath
        named = config.getoption("deadheat_target") or config.getini("deadheat_target")
        targets = [located(each, root, config.invocation_params.dir) for each in named]
        if len(targets) > 1:
            # The file only picks among the user's own.
            found_on = located(replay.target, root)
            targets = [each for each in targets if each == found_on][:1]
            if not targets:
                fail(
                    printable(
                        f"It was found on {replay.target}, which is not configured. {_REMEDY}"
                    )
                )
        arguments = [os.path.relpath(self.path, root), *targets]
        # On any other kind of database than its own, a finding might pass unfixed.
        if "://" in (database := chosen_database(config, replay.database) or ""):
            arguments.append(f"--db={database}")
        answer = run_replay(config, arguments)
        if isinstance(answer, str) and not targets:
            answer += f"\nUnder pytest, a replay needs its target. {_REMEDY}"
        judge_verdict(answer, "pass")
