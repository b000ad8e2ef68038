"""The memory of `deadheat load` must not grow with the duration.

It sums the resident memory of the command and all that it starts, ten times a second, from start
to end: while loading, and while checking afterwards. The server is not among them.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from deadheat.targets.database_kinds import open_databases

SHORT, TIMES, TARGET = 3, 10, 1.5


def measure(url, seconds):
    """The peak in MiB, and the number of operations recorded."""
    command = [sys.executable, "-m", "deadheat.harness", "load", "--db", url, "--claimers", "16"]
    with tempfile.TemporaryDirectory() as folder:
        process = psutil.Popen(
            [*command, "--duration", str(seconds), "--out", folder],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"deadheat load exited with {process.returncode}.")
        with Path(folder, "load-postgres-herd-16.history.jsonl").open("rb") as history:
            return peak / 2**20, sum(1 for _ in history) - 1


def main():
    with open_databases("postgres") as server:
        runs = {each: measure(server.private.url, each) for each in (SHORT, SHORT * TIMES)}
    print("| duration | operations | peak memory |\n|---:|---:|---:|")
    for seconds, (peak, operations) in runs.items():
        print(f"| {seconds} s | {operations:,} | {peak:.0f} MiB |")
    ratio = runs[SHORT * TIMES][0] / runs[SHORT][0]
    print(f"\n{TIMES} times as long: {ratio:.2f} times the memory (target: at most {TARGET}).")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
