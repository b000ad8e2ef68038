"""`make bench`: each benchmark in turn, or those named. Exits 1 if any misses its target."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "gate",
    "checker",
    "unknown_outcomes",
    "explorer",
    "servers",
    "large_tables",
    "sqlite_programs",
    "service",
    "recorded_tests",
    "load_throughput",
    "queue_throughput",
    "load_memory",
    "strategies",
)

if __name__ == "__main__":
    chosen = sys.argv[1:] or BENCHMARKS
    if unknown := set(chosen) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    missed = []
    for name in chosen:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
            missed.append(name)
    sys.exit(f"\nMissed a target, or failed: {', '.join(missed)}" if missed else 0)
