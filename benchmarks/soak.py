"""The long runs behind the claims of dependability. Not part of `make bench`.

python benchmarks/soak.py seeds FIRST LAST [check flags]   the reference passes on each seed
python benchmarks/soak.py replays TIMES                    each race replays, with all cores busy
python benchmarks/soak.py reductions SCHEDULES             reduced and unreduced search agree
python benchmarks/soak.py generated FIRST LAST             the same, on generated programs
python benchmarks/soak.py blame SEED [NAME...]             each regression's own invariant leads
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from deadheat.models.contracts import CONTRACTS
from deadheat.models.setup import is_setup_scenario
from deadheat.models.user_code import load_class
from deadheat.reference.regressions import CATALOGUE
from deadheat.reports.replay_file import read_store_replay
from deadheat.stress.subjects.store.start import StartSubject
from deadheat.stress.subjects.store.subject import ScenarioSubject
from deadheat.targets.database_kinds import open_databases

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/support"))
from exploring import compare_reductions, scheduler_for
from generated_programs import programs, topics_of, what_is_lost


def deadheat(*args):
    command = [sys.executable, "-m", "deadheat.harness", *map(str, args), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, text=True).stdout)


@contextmanager
def busy_cores():
    """Each spinner ends by itself within an hour, should this process be killed."""
    spin = "import time\nend = time.time() + 3600\nwhile time.time() < end: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def seeds(first, last, *flags):
    for seed in range(int(first), int(last) + 1):
        result = deadheat("check", "--seed", seed, *flags)
        print(
            f"seed {seed}: {result['verdict']}", *result["reasons"], *result["findings"], flush=True
        )
        yield result["verdict"] == "pass"


def replays(times):
    """The schedule is played in one process, as `replay` plays it first, and by `replay` once."""
    names = [name for name, entry in CATALOGUE.items() if "explore" in entry.engines]
    findings = deadheat("regressions", "--engine", "explore")["findings"]
    yield len(findings) == len(names)
    with open_databases("postgres") as server:
        for finding in findings:
            replay = read_store_replay(Path(finding["replay"]))
            db = "sqlite" if replay.database == "sqlite" else server.private.url
            schedule = [ord(name) - ord("a") for name in replay.schedule]
            with scheduler_for(replay.target, db, replay.scenario.contract) as parts, busy_cores():
                play = ScenarioSubject(*parts, replay.scenario).play
                if is_setup_scenario(replay.scenario):
                    play = StartSubject(parts[0], 2).play
                results = (play(schedule) for _ in range(int(times)))
                count = sum(replay.invariant in result.violated for result in results)
            verdicts = [
                deadheat("replay", finding["replay"], target, "--db", db)["verdict"]
                for target in (replay.target, "reference")
            ]
            print(
                f"{replay.target}: {count} of {times}; replay, then on the reference: {verdicts}",
                flush=True,
            )
            yield count == int(times) and verdicts == ["fail", "pass"]


def reductions(most, *targets):
    for target in targets or ["reference"]:
        for db in ("sqlite", "postgres") if target == "reference" else ("postgres",):
            for contract in CONTRACTS if target == "reference" else ("claims",):
                with scheduler_for(target, db, contract) as (context, scheduler):
                    chosen = context.scenarios.races(triples=True)
                    compared, full, reduced = compare_reductions(context, scheduler, int(most))
                print(
                    f"{target}, {db}, {contract}: the same outcomes in all {compared} of "
                    f"{len(chosen)} scenarios small enough; {reduced} schedules, not {full}",
                    flush=True,
                )
                yield compared > 0


def generated(first, last):
    for seed, kind in product(range(int(first), int(last) + 1), ("sqlite", "postgres")):
        for topic in topics_of(kind):
            lost, full, reduced = what_is_lost(kind, kind, pair := programs(kind, topic, seed))
            loss = f"; {pair} lost {lost}" * bool(lost)
            print(
                f"seed {seed}, {kind}, {topic}: {reduced} schedules, not {full}{loss}", flush=True
            )
            yield not lost


def blame(seed, *names):
    """A whole check of each, on one database: the first finding, and those not folded under it."""
    for entry in map(CATALOGUE.get, names or CATALOGUE):
        store = load_class(entry.location)
        flags = ["--contract", entry.contract, "--db", store.databases[0], "--seed", seed]
        findings = deadheat("check", f"regression:{entry.name}", *flags)["findings"]
        leads = [*dict.fromkeys(f["invariant"] for f in findings if not f.get("folded_under"))]
        print(f"{entry.name}, which breaks {entry.breaks}: {', '.join(leads)}", flush=True)
        yield leads[:1] == [entry.breaks] and len(leads) <= 2


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        soaks = seeds, replays, reductions, generated, blame
        soak = {each.__name__: each for each in soaks}[sys.argv[1]]
        results = list(soak(*sys.argv[2:]))
    print(f"{sum(results)} of {len(results)} as they should be")
    sys.exit(not all(results))
