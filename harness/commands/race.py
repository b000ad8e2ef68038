"""`deadheat race`: race an application's requests."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .. import options


@click.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--db",
    multiple=True,
    help=f"{options.DATABASES}. By default, the file's database.",
)
@click.option(
    "--request",
    multiple=True,
    metavar="NAME",
    help="Race only the requests that are named so, with themselves and with each other.",
)
@click.option("--pair", multiple=True, nargs=2, metavar="NAME NAME", help="Race only such pairs.")
@click.option(
    "--preemptions",
    type=options.whole_number(0),
    help="Try every schedule with up to this many.",
    show_default="2, but for record only as far as a pair has 100 schedules",
)
@click.option(
    "--accept",
    is_flag=True,
    help="Record this run's findings beside the file, so that only a new one fails from now on.",
)
@options.seed
@options.budget
@click.option(
    "--workers",
    type=options.whole_number(1),
    help="Race up to this many pairs at once, each on its own database and instances of the "
    "service. One is used if those could see each other.",
    show_default="one for each core, up to 4",
)
@options.fresh_setup
@options.allow
@options.timeout
@options.out
@options.as_json
def race(file: Path, **flags: Any) -> int:
    """Start the service that a TOML file names, and race its requests, or those of its tests."""
    from ..race_run import run_race_file

    return run_race_file(file, **flags)
