"""Mutate correct stores by rule, and see that the gate fails each mutant that is not equivalent."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mutation.rules import MOVE_OUT, SPLIT, mutations, shape

HERE = Path(__file__).parent / "mutation"
FEWEST = 150
#: Invariants whose findings are not folded under another.
MOST_LEADS = 2
REFERENCE = "deadheat.reference.target:Reference"
ON_POSTGRES = "Releasing AdvisoryLock TableLock SerializableRetry TryLockLoop Sweeping Receipts"
CONTRACTS = ("claims", "transcript", "queue")
#: Each store with its database and contract.
STORES = [
    *((REFERENCE, db, c) for db in ("sqlite", "postgres") for c in CONTRACTS),
    *((f"postgres_claims:{name}", "postgres", "claims") for name in ON_POSTGRES.split()),
    ("real_callers:Rooms", "postgres", "claims"),
    ("sqlite_claims:Immediate", "sqlite", "claims"),
    ("sqlite_claims:RollbackJournal", "sqlite", "claims"),
    ("transcripts:Log", "postgres", "transcript"),
    ("transcripts:Thrifty", "postgres", "transcript"),
    ("transcripts:Lite", "sqlite", "transcript"),
]
#: The quickest first. A mutant is left as soon as one has failed it.
ENGINES = ("model", "explore", "faults", "contend")
AFTER_A_SPLIT = ("faults", "explore", "model", "contend")
PROGRAM = HERE.parents[1] / "tests/stores/programs/python_store.py"
CONTROL = ("begin", "commit", "rollback", "set", "create", "pragma", "show")


class Mutant(NamedTuple):
    store: str
    database: str
    contract: str
    rule: str
    site: str
    statement: str

    def __str__(self) -> str:
        store = self.store.rpartition(":")[2]
        what = f"{self.rule} `{self.site}`" if self.site else self.rule
        return f"{store}, {self.contract}, {self.database}: {what} in `{self.statement}`"


def check(
    mutant: dict[str, str], engine: str, as_program: bool = False, depth: str = "--fail-fast"
) -> dict:
    flags = [f"--db={mutant['database']}", f"--contract={mutant['contract']}", f"--engine={engine}"]
    target = f"{HERE}/store.py:Store"
    target = f"exec:{sys.executable} {PROGRAM} {target}" if as_program else target
    command = ["deadheat.harness", "check", target, *flags, "--seed=1", depth, "--json"]
    # What a store does as it starts is not mutated, so racing that would only take time.
    command += ["--timeout=5", "--waive=concurrent-setup"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-P", "-m", *command],
            cwd=folder,
            env={**os.environ, "MUTANT": json.dumps(mutant)},
            capture_output=True,
            text=True,
        )
    return json.loads(done.stdout) if done.stdout else {"verdict": "unusable", "why": done.stderr}


def mutants_of(store: str, database: str, contract: str) -> list[Mutant]:
    """From the statements that it sends, which is why no store needs to be known here."""
    with tempfile.NamedTemporaryFile("r") as listing:
        unchanged = {"store": store, "database": database, "contract": contract}
        result = check({**unchanged, "listing": listing.name}, "model")
        assert result["verdict"] == "pass", result
        sent = [json.loads(line) for line in listing]
    statements = " ".join(sql for sql, _ in sent if not sql.lstrip().lower().startswith("create"))
    found = {}
    for sql, place in sent:
        lowered = sql.lower().lstrip()
        table = re.match(r"create table (\w+)", lowered)
        # A driver's own questions, and the tables of the contract that is not being checked.
        if "pg_catalog" in lowered or (table and not re.search(rf"\b{table[1]}\b", statements)):
            continue
        changes = [(each.rule, each.site) for each in mutations(sql)]
        if place and not lowered.startswith(CONTROL):
            changes += [(SPLIT, "")] * (place > 1) + [(MOVE_OUT, "")] * lowered.startswith("select")
        for rule, site in changes:
            found[Mutant(store, database, contract, rule, site, shape(sql))] = None
    return list(found)


def fate(mutant: Mutant, as_program: bool = False, blame: bool = False) -> tuple[str, str]:
    """What became of it, and by which engine."""
    doubt = ""
    for engine in AFTER_A_SPLIT if mutant.rule == SPLIT else ENGINES:
        result = check(mutant._asdict(), engine, as_program)
        if result["verdict"] == "fail":
            findings = result["findings"]
            if blame:
                whole = check(mutant._asdict(), engine, as_program, "--preemptions=1")
                findings = whole["findings"] or findings
            leads = dict.fromkeys(f["invariant"] for f in findings if not f.get("folded_under"))
            status = "killed" if len(leads) <= MOST_LEADS else "killed, with too many findings"
            return status, f"{engine}: {', '.join(leads)}"
        if result["verdict"] == "unusable":
            return "does not run", result["why"].strip()[:150]
        doubt = doubt or "".join(result["reasons"][:1])
    return "survived", doubt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the mutants to run")
    parser.add_argument("--list", action="store_true", help="name them, and run none")
    parser.add_argument("--skip-equivalent", action="store_true", help="which take the longest")
    parser.add_argument("--as-program", action="store_true", help="run each store over exec:")
    parser.add_argument("--blame", action="store_true", help="run the killing engine to its end")
    parser.add_argument("--contract", choices=CONTRACTS, help="only the stores of this one")
    args = parser.parse_args()
    equivalent = tomllib.loads((HERE / "equivalent.toml").read_text())["equivalent"]

    def is_equivalent(mutant: Mutant) -> bool:
        return any(re.search(each["mutants"], str(mutant)) for each in equivalent)

    tally: Counter[tuple[str, str]] = Counter()
    stores = [each for each in STORES if args.contract in (None, each[2])]
    with ThreadPoolExecutor(2) as pool:
        every = [m for found in pool.map(mutants_of, *zip(*stores, strict=True)) for m in found]
        chosen = [mutant for mutant in every if re.search(args.only, str(mutant))]
        chosen = [m for m in chosen if not (args.skip_equivalent and is_equivalent(m))]
        if args.list:
            print(*chosen, sep="\n")
            return 0
        fates = pool.map(partial(fate, as_program=args.as_program, blame=args.blame), chosen)
        for mutant, (status, detail) in zip(chosen, fates, strict=True):
            if is_equivalent(mutant):
                status = "equivalent" if status == "survived" else f"listed as equivalent, {status}"
            tally[mutant.rule, status] += 1
            print(f"{status} ({detail}) {mutant}".replace(" ()", "", 1), flush=True)
    statuses = sorted({status for _, status in tally})
    print(f"\n| Rule | {' | '.join(statuses)} |\n|---|{'--:|' * len(statuses)}")
    for rule in sorted({rule for rule, _ in tally}):
        print(f"| {rule} | {' | '.join(str(tally[rule, status]) for status in statuses)} |")
    running = sum(count for (_, status), count in tally.items() if status != "does not run")
    enough = args.only or args.contract or running >= FEWEST
    return int(not enough or not {"killed", "equivalent", "does not run"}.issuperset(statuses))


if __name__ == "__main__":
    sys.exit(main())
