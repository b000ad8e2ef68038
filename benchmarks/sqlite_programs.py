"""Schedules a second on one SQLite store: stepped inside Python, and from outside as a program."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

STORES = Path(__file__).resolve().parent.parent / "tests" / "stores"
ROUNDS, TARGET = 3, 0.5
CHECKS = {
    "claims alone, WAL": (f"{STORES}/sqlite_claims.py:Immediate", "claims"),
    "claims alone, rollback journal": (f"{STORES}/sqlite_claims.py:RollbackJournal", "claims"),
    "the reference's claims": ("reference", "claims"),
}


def rate(target: str, contract: str) -> float:
    flags = ["--db=sqlite", "--engine=explore", f"--contract={contract}", "--json"]
    # Each of its schedules starts the program anew, which would time Python's imports.
    flags += ["--waive=concurrent-setup"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "deadheat.harness", "check", target, *flags]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    (run,) = json.loads(done.stdout)["runs"]
    return run["schedules"] / run["seconds"]


def main() -> int:
    print("| Store | In Python | As a program | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for name, (store, contract) in CHECKS.items():
        targets = (store, f"exec:{sys.executable} {STORES}/programs/python_store.py {store}")
        rounds = [[rate(target, contract) for target in targets] for _ in range(ROUNDS)]
        inside, outside = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(outside / inside)
        print(f"| {name} | {inside:,.0f} | {outside:,.0f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedians of {ROUNDS}. The target is {TARGET}.")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
