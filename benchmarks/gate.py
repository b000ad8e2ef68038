"""How long `deadheat check` takes, from the command's start to its exit, beside earlier commits.

Those are taken from this repository's history, and run with the same packages.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "examples"))
from environment import environment_with  # noqa: E402

#: The first release, and the last whose search had no footprints.
FIRST_RELEASE, NO_FOOTPRINTS = "25af14c", "1e5764f"
LEASES = ROOT / "tests/stores/postgres_claims.py"
SESSIONS = ROOT / "examples/openai_agents/session_store.py"
REFERENCE = [["reference", "--contract", each] for each in ("claims", "transcript")]


def unpack(commit, folder):
    """Returns the folder to put on Python's path."""
    (folder / "deadheat").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder / "deadheat", check=True)
    return folder


def measure(python, checks, **environment):
    """The seconds that the checks take one after another, and how much they play."""
    start, totals = time.perf_counter(), Counter()
    for args in checks:
        with tempfile.TemporaryDirectory() as folder:
            command = [python, "-m", "deadheat.harness", "check", *args, "--seed=1", "--json"]
            done = subprocess.run(
                command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
            )
        if done.returncode:
            sys.exit(f"check {' '.join(args)} did not pass:\n{done.stderr}")
        for run in json.loads(done.stdout)["runs"]:
            totals[run["engine"]] += run["schedules"]
    return time.perf_counter() - start, totals


def main():
    missed = False
    print("| `check` on | Beside | Seconds | Schedules | Faults | Ratio | At most |")
    print("|---|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        first, last = (unpack(each, Path(folder, each)) for each in (FIRST_RELEASE, NO_FOOTPRINTS))
        agents = environment_with(Path(folder, "agents"), "openai-agents[sqlalchemy]==0.25.0")
        # Neither side is to pay for compiling the library.
        subprocess.run([agents, "-c", "import session_store"], cwd=SESSIONS.parent, check=True)
        python = sys.executable
        for name, earlier, interpreter, checks, most in (
            ("The whole reference", last, python, [["reference"]], 0.4),
            ("The reference's claims and transcripts", first, python, REFERENCE, 0.5),
            ("openai-agents 0.25.0", first, agents, [[f"{SESSIONS}:Sessions"]], 0.4),
            ("A claim-only store", first, python, [[f"{LEASES}:Leases"]], None),
            ("A store with release and expiry", first, python, [[f"{LEASES}:Expiring"]], None),
        ):
            before, then = measure(interpreter, checks, PYTHONPATH=str(earlier))
            seconds, now = measure(interpreter, checks)
            over = most is not None and seconds > most * before
            missed |= over
            print(
                f"| {name} | {earlier.name} | {seconds:.1f} ({before:.1f}) | {now['explore']:,} "
                f"({then['explore']:,}) | {now['faults']:,} ({then['faults']:,}) | "
                f"{seconds / before:.2f} | {most or ''}{' (missed)' * over} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
