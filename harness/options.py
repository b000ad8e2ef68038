"""The flags that several commands share, and showing a result as they ask."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..models.result import Result

TARGET_HELP = (
    "reference (the default), regression:NAME, path/file.py:Class, package.module:Class, "
    "exec:COMMAND, or the http://… URL of a test instance: it is written to, and its clock is moved"
)
INTERRUPTED = "The run was interrupted."


def whole_number(least: int, most: int = 2**63) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if least <= (value := int(text)) <= most:
                return value
        except ValueError:
            pass
        limits = f"from {least} to {most}" if most < 2**63 else f"of {least} or more"
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {limits}")

    return parse


def seconds(text: str) -> float:
    try:
        if 0 < (value := float(text)) < 1e6 and math.isfinite(value):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def add_database(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        action="append",
        help="sqlite, postgres (a private server), or the postgresql://… URL of a server on which "
        "to create a scratch database; repeatable (default: all that the target names)",
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="(default: a new one, which is printed)"
    )


def add_preemptions(parser: argparse.ArgumentParser, default: int | None) -> None:
    parser.add_argument(
        "--preemptions",
        type=whole_number(0),
        default=default,
        metavar="N",
        help="the explorer tries every schedule with up to this many (default: 2)",
    )


def add_reach(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--header",
        action="append",
        metavar="'NAME: VALUE'",
        help="sent to an http:// target and shown in no report; repeatable",
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=10.0,
        metavar="SECONDS",
        help="until an operation counts as stuck; starting gets three times this (default: 10)",
    )


def add_output(parser: argparse.ArgumentParser, out: bool = True) -> None:
    if out:
        parser.add_argument(
            "--out",
            type=Path,
            default=Path(".deadheat"),
            metavar="DIR",
            help="for the reports and replay files (default: .deadheat)",
        )
    parser.add_argument("--json", action="store_true", help="print the result alone, as JSON")


def deliver(result: Result, args: argparse.Namespace) -> int:
    """Print the result, write the reports if the command has `--out`, and give the exit code."""
    from ..models import jsontext
    from ..models.errors import UsageError
    from ..models.result import EXIT_CODES
    from ..reports.files import write_reports
    from ..reports.terminal import render
    from ..reports.text import printable

    out = getattr(args, "out", None)
    try:
        if out is not None:
            write_reports(result, out)
    except UsageError as error:
        # A broken invariant is the graver news, and the terminal still shows it.
        out = None
        if result.verdict != "fail":
            raise
        print(f"deadheat: {printable(str(error))}", file=sys.stderr)
    finally:
        sys.stdout.write(jsontext.pretty(result) if args.json else render(result, sys.stdout, out))
    return EXIT_CODES[result.verdict]
