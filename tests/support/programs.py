"""The programs that tests need. Without one, CI fails, and any other run lists what it skips."""

import os
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from deadheat.targets.mysql.private_server import find_binaries as find_mysql
from deadheat.targets.postgres.private_server import find_binaries

_LEFT_OUT = "Left out for want of "


@cache
def _find(program):
    if program == "PostgreSQL":
        return find_binaries()
    if program == "MariaDB or MySQL":
        return find_mysql()
    if program == "Node.js":
        return shutil.which("npm") and shutil.which("node")
    if program == "a C compiler with SQLite":
        return Path("/usr/include/sqlite3.h").exists() and shutil.which("cc")
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def need(program):
    """Where PostgreSQL, MariaDB or MySQL, Node.js, Chromium or a C compiler with SQLite is."""
    if found := _find(program):
        return found
    if os.environ.get("CI"):
        pytest.fail(f"{program} is not installed, and CI may leave out no test.", pytrace=False)
    pytest.skip(_LEFT_OUT + program)


def list_what_was_left_out(terminal):
    reasons = ((each.longrepr[2], each.location[0]) for each in terminal.stats.get("skipped", ()))
    counts = Counter(pair for pair in reasons if _LEFT_OUT in pair[0])
    if counts:
        terminal.section("not tested on this machine", yellow=True)
    for (reason, file), count in sorted(counts.items()):
        terminal.line(f"{reason.removeprefix('Skipped: ')}: {count} in {file}")
