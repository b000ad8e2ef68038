"""The flags that several commands share, and showing a result as they ask."""

from __future__ import annotations

import math
import random
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ..models.result import Result

INTERRUPTED = "The run was interrupted."
TARGET_HELP = (
    "TARGET is reference (the default), regression:NAME, path/file.py:Class, package.module:Class, "
    "exec:COMMAND, serve:COMMAND, or the http://… URL of a test instance, which is written to and "
    "has its clock moved."
)
ENGINE = click.Choice(("model", "contend", "explore", "faults"))
#: Whoever opens the file says what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)


def whole_number(least: int, most: int = 2**63) -> Callable[[str], int]:
    def n(text: str) -> int:  # Click's help shows this name for the value.
        with suppress(ValueError):
            if least <= (value := int(text)) <= most:
                return value
        limits = f"from {least} to {most}" if most < 2**63 else f"of {least} or more"
        raise click.BadParameter(f"{text!r} is not a whole number {limits}")

    return n


def number(text: str, below: float = math.inf, unit: str = "") -> float:
    with suppress(ValueError):
        if 0 < (value := float(text)) < below:
            return value
    raise click.BadParameter(f"{text!r} is not a positive number{unit}")


def seconds(text: str) -> float:
    return number(text, 1e6, " of seconds")


target = click.argument("target", default="reference")
contract = click.option(
    "--contract", help="A built-in contract's name, or a class of your own as file.py:Class."
)
DATABASES = (
    "sqlite, postgres or mysql (a private server), or the postgresql://… or mysql://… URL of a "
    "server on which to create a scratch database"
)
db = click.option(
    "--db",
    multiple=True,
    help=f"{DATABASES}. Repeatable. By default, all that the target names.",
)
waive = click.option(
    "--waive", multiple=True, metavar="INVARIANT", help="Do not check it. Repeatable."
)
seed = click.option(
    "--seed",
    type=whole_number(0),
    default=lambda: random.randrange(1_000_000),
    help="Fixes what is drawn at random, such as calls and sampled schedules.",
    show_default="a new one, which is printed",
)
header = click.option(
    "--header",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="Sent to an http:// target, and shown in no report. Repeatable.",
)
allow = click.option(
    "--allow",
    multiple=True,
    metavar="WHAT",
    help="Let a race file's commands or a serve: target reach this HOST:PORT, host, socket or "
    "SQLite file, or with '*' anything. Repeatable.",
)
budget = click.option("--budget", type=seconds, help="Stop after this long, as inconclusive.")
timeout = click.option(
    "--timeout",
    type=seconds,
    default=10,
    help="Until an operation counts as stuck. Starting gets three times this.",
)
fresh_setup = click.option(
    "--fresh-setup",
    is_flag=True,
    help="Run a race file's setup, even if the database that it made before could be reused.",
)
out = click.option(
    "--out", type=PATH, default=".deadheat", help="The folder for reports and replay files."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result alone, as JSON.")


def with_allow(command: str, entries: Sequence[str]) -> str:
    """A finding's command, which needs the same flags as the run that found it."""
    return " ".join([command, *(f"--allow {shlex.quote(entry)}" for entry in entries)])


def deliver(result: Result, as_json: bool, out: Path | None = None) -> int:
    """Print the result, write the reports if there is a folder for them, and give the exit code."""
    from ..models import jsontext
    from ..models.errors import UsageError
    from ..models.result import EXIT_CODES
    from ..reports.files import write_reports
    from ..reports.terminal import render
    from ..reports.text import printable

    try:
        if out is not None:
            write_reports(result, out)
    except UsageError as error:
        # A broken invariant matters more than a missing report, so it keeps its exit code.
        out = None
        if result.verdict != "fail":
            raise
        print(f"deadheat: {printable(str(error))}", file=sys.stderr)
    finally:
        sys.stdout.write(jsontext.pretty(result) if as_json else render(result, sys.stdout, out))
    return EXIT_CODES[result.verdict]
