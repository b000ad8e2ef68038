"""How long it takes to race the example shop's tests, and those tests ten times over."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHOP = Path(__file__).resolve().parents[1] / "examples/applications/tested_shop"
RACES, MOST_SECONDS, MOST_RATIO = 6, 60, 3
REPEATED = "\n@pytest.fixture(autouse=True, params=range({}))\ndef again():\n    pass\n"
COMMANDS = {
    "pytest --deadheat-race, SQLite": ["pytest", "--deadheat-race"],
    "record, SQLite": ["deadheat", "race", "race.toml", "--db", "sqlite"],
    "record, PostgreSQL": ["deadheat", "race", "race.toml"],
}


def time_a_run(command, repeats):
    """The seconds from the command's start to its exit, and the faults that it found."""
    with tempfile.TemporaryDirectory() as folder:
        shop = shutil.copytree(SHOP, Path(folder, "shop"), ignore=shutil.ignore_patterns(".*"))
        with (shop / "tests/conftest.py").open("a") as conftest:
            conftest.write(REPEATED.format(repeats))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        start = time.monotonic()
        subprocess.run(command, cwd=shop, env=os.environ | {"PATH": path}, capture_output=True)
        seconds = time.monotonic() - start
        findings = json.loads((shop / ".deadheat/report.json").read_text())["findings"]
    return seconds, sum("folded_under" not in each for each in findings)


def main():
    missed = False
    for name, command in COMMANDS.items():
        (once, found), (often, again) = time_a_run(command, 1), time_a_run(command, 10)
        print(
            f"{name}: {found} findings in {once:.1f} s. Ten times the tests: {again} in "
            f"{often:.1f} s, {often / once:.2f} times as long (at most {MOST_RATIO}).",
            flush=True,
        )
        missed |= {found, again} != {RACES} or once > MOST_SECONDS or often > MOST_RATIO * once
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
