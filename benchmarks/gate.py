"""How long `deadheat check` takes, from the command's start to its exit."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

LEASES = Path(__file__).resolve().parent.parent / "tests/stores/postgres_claims.py"


def timed(*args):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "deadheat.harness", *args]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        return time.perf_counter() - start, done.stdout


def main():
    missed = False
    print(
        "| Command | Seconds | Aim | Operations | Schedules | Faults |\n|---|---|---|---|---|---|"
    )
    for name, target, aim in (
        ("`check` on the reference, both databases", "reference", 60),
        ("`check` on a claim-only store", f"{LEASES}:Leases", 10),
        ("`check` on a store with release and expiry", f"{LEASES}:Expiring", 10),
    ):
        seconds, report = timed("check", target, "--seed", "1", "--json")
        runs, schedules = json.loads(report)["runs"], Counter()
        for run in runs:
            schedules[run["engine"]] += run["schedules"]
        missed |= seconds > aim
        print(
            f"| {name} | {seconds:.1f} | {aim}{' (missed)' * (seconds > aim)} | "
            f"{sum(run['operations'] for run in runs):,} | {schedules['explore']:,} | "
            f"{schedules['faults']:,} |"
        )
    print(f"| `--help` | {timed('--help')[0]:.2f} | | | | |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
