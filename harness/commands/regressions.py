"""`deadheat regressions`: the harness's own test, on stores with one known fault each."""

from __future__ import annotations

import argparse

from .. import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")
    parser.add_argument("--list", action="store_true", help="list them, and run none")
    parser.add_argument(
        "--engine",
        action="append",
        choices=("model", "contend", "explore", "faults"),
        help="only the regressions that this engine must catch, and by it alone; repeatable",
    )
    options.add_seed(parser)
    options.add_output(parser)
    parser.set_defaults(timeout=10.0)


def run(args: argparse.Namespace) -> int:
    from ...models.errors import UsageError
    from ...reference.regressions import CATALOGUE
    from ..naming import regression

    named = [regression(name.removeprefix("regression:")) for name in args.names or CATALOGUE]
    chosen = [
        entry
        for entry in dict.fromkeys(named)
        if {*entry.engines} & {*(args.engine or entry.engines)}
    ]
    if not chosen:
        raise UsageError("None of those regressions is that engine's to catch. See --list.")
    if not args.list:
        from ..catalogue import run_catalogue

        return options.deliver(run_catalogue(chosen, args), args)
    if args.json:
        from ...models import jsontext

        keys = ("name", "fault", "breaks", "engines")
        listed = [{key: getattr(entry, key) for key in keys} for entry in chosen]
        print(jsontext.pretty({"format": 1, "regressions": listed}), end="")
    else:
        for entry in chosen:
            print(f"{entry.name:28}{entry.breaks:22}{', '.join(entry.engines):18}{entry.fault}")
    return 0
