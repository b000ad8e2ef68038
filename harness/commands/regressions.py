"""`deadheat regressions`: the harness's own test, on stores with one known fault each."""

from __future__ import annotations

from pathlib import Path

import click

from .. import options


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--list", "only_list", is_flag=True, help="List them, and run none.")
@click.option(
    "--engine",
    type=options.ENGINE,
    multiple=True,
    help="Only the regressions that this engine must catch, and by it alone. Repeatable.",
)
@click.option(
    "--db",
    help=f"{options.DATABASES}. Only the regressions that run there. By default, each runs on "
    "SQLite or else on PostgreSQL, and one that only MySQL has runs if it is named.",
)
@options.seed
@options.out
@options.as_json
def regressions(
    names: list[str],
    only_list: bool,
    engine: list[str],
    db: str | None,
    seed: int,
    out: Path,
    as_json: bool,
) -> int:
    """Show that each known fault is caught, or each of those named."""
    from ...models import jsontext
    from ...models.errors import UsageError
    from ...reference.regressions import CATALOGUE
    from ...reports.tables import aligned
    from ..built_in_targets import regression

    named = [regression(name.removeprefix("regression:")) for name in names or CATALOGUE]
    chosen = [
        entry for entry in dict.fromkeys(named) if {*entry.engines} & {*(engine or entry.engines)}
    ]
    if not chosen:
        raise UsageError("None of those regressions is that engine's to catch. See --list.")
    if db or not only_list:
        from ..catalogue import run_catalogue, runs_on

        fitting = [entry for entry in chosen if runs_on(entry, db) or (names and not db)]
        for entry in (each for each in chosen if names and each not in fitting):
            raise UsageError(f"{entry.name} does not run on that database. Leave out --db.")
        chosen = fitting
    if not only_list:
        return options.deliver(run_catalogue(chosen, engine, seed, out, db), as_json, out)
    if as_json:
        keys = ("name", "fault", "breaks", "engines")
        listed = [{key: getattr(entry, key) for key in keys} for entry in chosen]
        print(jsontext.pretty({"format": 1, "regressions": listed}), end="")
    else:
        rows = ([each.name, each.breaks, ", ".join(each.engines), each.fault] for each in chosen)
        print("\n".join(aligned(rows)))
    return 0
