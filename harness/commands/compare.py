"""`deadheat compare`: whether a load test has become slower."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from ...models import jsontext
from ...models.errors import UsageError
from ...models.files import read_document
from ...models.load import LoadStep
from ...models.result import EXIT_CODES, FORMAT
from .. import options


@click.command()
@click.argument("old_file", type=options.PATH, metavar="OLD.json")
@click.argument("new_file", type=options.PATH, metavar="NEW.json")
@click.option(
    "--tolerance",
    type=options.whole_number(0, 99),
    metavar="PERCENT",
    help="The loss of throughput that never counts. p50 may grow by twice this, and p99 by four "
    "times. By default 10, or 25 unless both tests have --repeats.",
)
@options.as_json
def compare(old_file: Path, new_file: Path, tolerance: int | None, as_json: bool) -> int:
    """Compare the report.json files of two load tests, and exit 1 on a real slowdown."""
    from ...reports.load_table import change_lines
    from ...reports.text import printable
    from ...stress.load.comparison import changes, grouped

    (old_verdict, old_steps), (new_verdict, new_steps) = _read(old_file), _read(new_file)
    old, new = grouped(old_steps), grouped(new_steps)
    if not (both := [key for key in old if key in new]):
        raise UsageError(
            f"{old_file} and {new_file} have no step in common. Run both with the same --db, "
            "--workload, --claimers and --rate."
        )
    share = None if tolerance is None else tolerance / 100
    found = [change for key in both for change in changes(old[key], new[key], share)]
    statuses = {change.status for change in found}
    failures = ["It has become slower."] * ("slower" in statuses)
    failures += [f"{new_file} failed its own checks."] * (new_verdict == "fail")
    doubts = [
        f"{new_file} lacks the step of {claimers} claimers ({workload}, {database})."
        for database, workload, claimers, _ in sorted(old.keys() - new.keys(), key=str)
    ]
    doubts += [f"{new_file} is inconclusive."] * (new_verdict == "inconclusive")
    if "unclear" in statuses:
        doubts.append("The noise could hide a halving. Raise --duration and --repeats.")
    notes = [f"{old_file} did not pass."] * (old_verdict != "pass")
    notes += dict.fromkeys(
        f"The tests differ in {setting}: {before} and {after}."
        for key in both
        for setting in ("durability", "workers", "concurrency")
        if (before := getattr(old[key][0], setting)) != (after := getattr(new[key][0], setting))
    )
    verdict = "fail" if failures else "inconclusive" if doubts else "pass"
    if as_json:
        result = {"format": 1, "command": "compare", "verdict": verdict, "changes": found}
        sys.stdout.write(jsontext.pretty({**result, "reasons": failures + doubts, "notes": notes}))
    else:
        remarks = [*(f"Note: {each}" for each in notes), *(f"Not settled: {x}" for x in doubts)]
        summary = " ".join(failures) or "No slowdown beyond the noise." * (not doubts)
        ending = [*remarks, f"{verdict.upper()}  {summary}".rstrip()]
        print("\n".join([*change_lines(found), "", *map(printable, ending)]))
    return EXIT_CODES[verdict]


def _read(path: Path) -> tuple[Any, list[LoadStep]]:
    document = read_document(path / "report.json" if path.is_dir() else path, "report", FORMAT)
    remedy = "Use the report.json that `deadheat load` wrote."
    try:
        steps = msgspec.convert(document.get("load", []), list[LoadStep])
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} has a load step that is not valid: {error}. {remedy}") from None
    if not steps:
        raise UsageError(f"{path} has no load steps. {remedy}")
    if not all(0 <= x < 1e15 for s in steps for x in (s.per_second, s.p50_ms, s.p99_ms)):
        raise UsageError(f"{path} has a figure that is negative or out of range. {remedy}")
    if document.get("verdict") not in [*EXIT_CODES]:
        raise UsageError(f"{path} has no verdict. {remedy}")
    return document["verdict"], steps
