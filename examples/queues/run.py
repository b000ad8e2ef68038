"""Install each published queue, check and load-test its adapter, and print the table that
examples/README.md has. Exits 1 unless each verdict is the expected one."""

import argparse
import json
import re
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
    ("reference", "", []),
]
WORKERS = (1, 4, 16)
#: The table calls these the basic ones.
BASIC = [
    *("one-worker", "only-what-was-put", "done-stays-done", "no-lost-job", "redelivery"),
    *("no-leaked-error", "progress"),
]
COLUMNS = ["Package", "Adapter", "Broken", "Holds", "Stale calls that land"]
STALE = re.compile(r"A stale (\w+) (?:took effect|said true) after (another|the same) worker")


def installed(package: str, adapter: str, folder: Path) -> tuple[Path, str]:
    """The Python to run deadheat with, and the target."""
    if not adapter:
        return Path(sys.executable), package
    if "==" in package:
        return environment_with(folder, package), str(HERE / adapter)
    # Node looks for packages beside the file that imports them.
    shutil.copytree(HERE, folder, dirs_exist_ok=True)
    quiet = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", "install", "--prefix", folder, *quiet, package], check=True)
    return Path(sys.executable), f"exec:node {shlex.quote(str(folder))}/{adapter}"


def deadheat(python: Path, *arguments: object) -> dict:
    common = ["--contract=queue", "--db=postgres", "--timeout=30", "--json"]
    command = [python, "-P", "-m", "deadheat.harness", *arguments, *common]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def with_status(result: dict, status: str) -> list[str]:
    return [name for name, each in result["invariants"].items() if each == status]


def is_as_expected(name: str, result: dict, expected: list[str]) -> bool:
    """Also says so, on stderr."""
    broken = with_status(result, "violated")
    right = broken == expected and result["verdict"] != "inconclusive"
    verdict = " ".join([result["verdict"], *broken])
    lines = [f"{name}: {result['command']}: {verdict}, {'as expected' if right else 'WRONG'}"]
    print("\n  ".join([*lines, *result["reasons"], *result["notes"]]), file=sys.stderr)
    return right


def verdict_cells(result: dict) -> list[str]:
    held, broken = with_status(result, "held"), with_status(result, "violated")
    lacking = [name for name in BASIC if name not in held]
    basic = f"basic but {', '.join(f'`{name}`' for name in lacking)}" if lacking else "basic"
    landed = {match.groups() for match in map(STALE.match, result["notes"]) if match}
    stale = [
        f"`{op}`" + " (same worker only)" * ((op, "another") not in landed and not fence_broke)
        for op in ("ack", "fail", "extend")
        if (fence_broke := f"fenced-{op}" in broken) or op in dict(landed)
    ]
    return [
        ", ".join(f"`{name}`" for name in broken),
        ", ".join([basic, *(f"`{name}`" for name in held if name not in BASIC)]),
        ", ".join(stale) or "none",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to deadheat check.", allow_abbrev=False
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="packages with that in them")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep packages and reports there")
    parser.add_argument("--skip", choices=("check", "load"), help="leave its columns empty")
    args, flags = parser.parse_known_args()
    if not (chosen := [run for run in RUNS if args.only in run[0]]):
        parser.error(f"no package has {args.only} in its name")
    wrong, rows = 0, []
    with tempfile.TemporaryDirectory() as scratch:
        for package, adapter, expected in chosen:
            folder = (args.keep or Path(scratch)).resolve() / package
            python, target = installed(package, adapter, folder)
            name, verdicts, rates = f"{package} {adapter}".strip(), [""] * 3, {}
            if args.skip != "check":
                result = deadheat(python, "check", target, "--out", folder / "reports", *flags)
                wrong += not is_as_expected(name, result, expected)
                verdicts = verdict_cells(result)
            # The speed of a set-up that is known to be wrong is of no use.
            if args.skip != "load" and not expected:
                steps = f"--claimers={','.join(map(str, WORKERS))}"
                result = deadheat(python, "load", target, "--out", folder / "load", steps)
                wrong += not is_as_expected(name, result, [])
                rates = {s["claimers"]: s["figures"]["jobs_per_second"] for s in result["load"]}
            label = re.sub(r"(\[.*])?(==|@)", " ", package)
            setup = re.sub(r"^.*(\.py:|\.mjs ?)", "", adapter).replace(FENCED, "all three fences")
            speeds = [f"{rates[count]:,.0f}" if count in rates else "" for count in WORKERS]
            rows.append([label, setup, *verdicts, *speeds])
    heading = [*COLUMNS, *(f"Jobs/s, {count}" for count in WORKERS)]
    for row in (heading, ["---"] * len(COLUMNS) + ["--:"] * len(WORKERS), *rows):
        print(f"| {' | '.join(row)} |")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
