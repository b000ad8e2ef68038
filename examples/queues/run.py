"""Install each published queue, check its adapter, and see that the verdict is the expected one."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from environment import environment_with  # noqa: E402

FENCED = "fenced-ack fenced-fail fenced-extend"
#: The package, the adapter with what it is to promise, and the invariants that it breaks.
RUNS = [
    ("pgqueuer[asyncpg]==1.6.0", "pgqueuer_store.py:PgQueuer", []),
    ("procrastinate==3.10.0", "procrastinate_store.py:Procrastinate", ["one-worker"]),
    ("procrastinate==3.10.0", "procrastinate_store.py:Locked", []),
    ("graphile-worker@0.18.0", "graphile-worker.mjs", []),
    ("pg-boss@12.34.0", "pg-boss.mjs", []),
    ("pg-boss@12.34.0", "pg-boss.mjs fenced-ack", ["fenced-ack"]),
    ("pg-boss@12.35.0", f"pg-boss.mjs {FENCED}", []),
]


def installed(package: str, adapter: str, folder: Path) -> tuple[Path, str]:
    """The Python to run deadheat with, and the target."""
    if "==" in package:
        return environment_with(folder, package), str(HERE / adapter)
    # Node looks for packages beside the file that imports them.
    shutil.copytree(HERE, folder, dirs_exist_ok=True)
    quiet = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", "install", "--prefix", folder, *quiet, package], check=True)
    return Path(sys.executable), f"exec:node {shlex.quote(str(folder))}/{adapter}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to deadheat check.", allow_abbrev=False
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="packages with that in them")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep packages and reports there")
    args, flags = parser.parse_known_args()
    if not (chosen := [run for run in RUNS if args.only in run[0]]):
        parser.error(f"no package has {args.only} in its name")
    wrong = 0
    with tempfile.TemporaryDirectory() as scratch:
        for package, adapter, expected in chosen:
            folder = (args.keep or Path(scratch)).resolve() / package
            python, target = installed(package, adapter, folder)
            command = [python, "-P", "-m", "deadheat.harness", "check", target, "--json"]
            command += ["--timeout=30", "--out", folder / "reports", *flags]
            done = subprocess.run(command, capture_output=True, text=True)
            if not done.stdout:
                raise SystemExit(done.stderr)
            result = json.loads(done.stdout)
            broken = [name for name, each in result["invariants"].items() if each == "violated"]
            right = broken == expected and result["verdict"] != "inconclusive"
            verdict = " ".join([result["verdict"], *broken])
            print(f"{package}, {adapter}: {verdict}, {'as expected' if right else 'WRONG'}")
            for line in (*result["reasons"], *result["notes"]):
                print(f"  {line}", flush=True)
            wrong += not right
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
