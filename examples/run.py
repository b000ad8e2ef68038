"""Install each version of each example's package, and see that deadheat gives the right verdict."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from environment import environment_with

HERE = Path(__file__).resolve().parent


@dataclass
class Example:
    requirement: str
    #: None for a package that is only meant to pass.
    broken: str | None
    fixed: str
    #: A file of race() tests, or a target for `deadheat check`.
    subject: str
    #: What the broken version's failure must say.
    sign: str = "FAIL"
    also: tuple[str, ...] = ()


EXAMPLES = {
    "pgqueuer": Example("pgqueuer[asyncpg]", "1.3.2", "1.4.0", "race_pgqueuer.py", "FAIL race"),
    "eventsourcing": Example(
        "eventsourcing",
        "9.0.3",
        "9.1.0",
        "race_eventsourcing.py",
        "FAIL race",
        ("psycopg2-binary",),
    ),
    "openai-agents": Example(
        "openai-agents[sqlalchemy]",
        "0.12.5",
        "0.25.0",
        "openai_agents/session_store.py:Sessions",
        "FAIL no-leaked-error",
    ),
    "procrastinate": Example("procrastinate", None, "3.10.0", "race_procrastinate.py"),
    "langgraph": Example(
        "langgraph-checkpoint-postgres",
        None,
        "3.2.0",
        "race_langgraph.py",
        also=("langgraph==1.3.6",),
    ),
}


def verdict_on(example: Example, python: Path, folder: Path) -> tuple[str, str]:
    if example.subject.endswith(".py"):
        command = ["pytest", "-qs", "-p", "no:cacheprovider", example.subject]
    else:
        # The first import of a large package has to compile it.
        command = ["deadheat.harness", "check", example.subject, "--timeout=30"]
        command += ["--out", str(folder / "reports")]
    done = subprocess.run(
        [python, "-P", "-m", *command],
        cwd=HERE,
        env={**os.environ, "LANGSMITH_TRACING": "false"},
        capture_output=True,
        text=True,
    )
    output = done.stdout + done.stderr
    if done.returncode == 1 and example.sign in output:
        return "fail", output
    return "pass" if done.returncode == 0 else "no verdict", output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(EXAMPLES)}")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments there")
    parser.add_argument("--show", action="store_true", help="print each run's output")
    args = parser.parse_args()
    for name in set(args.names) - EXAMPLES.keys():
        parser.error(f"there is no example {name}; choose from {', '.join(EXAMPLES)}")
    wrong = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or EXAMPLES:
            example = EXAMPLES[name]
            for version, expected in ((example.broken, "fail"), (example.fixed, "pass")):
                if version is None:
                    continue
                folder = (args.keep or Path(scratch)).resolve() / f"{name}-{version}"
                python = environment_with(
                    folder, f"{example.requirement}=={version}", *example.also
                )
                verdict, output = verdict_on(example, python, folder)
                if args.show or verdict != expected:
                    print(output)
                remark = "as expected" if verdict == expected else f"WRONG: expected {expected}"
                print(f"{name} {version}: {verdict}, {remark}", flush=True)
                wrong += verdict != expected
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
