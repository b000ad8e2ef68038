"""A missing program skips its tests and says so, except in CI."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("ci", "code", "words"),
    [("", 0, "Left out for want of Chromium"), ("true", 1, "CI may leave out no test")],
)
def test_without_a_browser(ci, code, words):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "-p",
        "no:cacheprovider",
        "tests/reports/test_browser.py",
    ]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    done = subprocess.run(
        command, cwd=ROOT, env=environment | {"PATH": "", "CI": ci}, capture_output=True, text=True
    )
    assert (done.returncode, words in done.stdout) == (code, True)


@pytest.mark.parametrize(("ci", "code"), [("", 0), ("true", 1)])
def test_where_nothing_can_be_installed(tmp_path, ci, code):
    (tmp_path / "id").symlink_to(shutil.which("id"))
    command = [shutil.which("bash"), ROOT / ".ci/install", "chromium"]
    done = subprocess.run(command, env={"PATH": tmp_path, "CI": ci}, capture_output=True, text=True)
    assert (done.returncode, "Cannot install chromium" in done.stderr) == (code, True)
