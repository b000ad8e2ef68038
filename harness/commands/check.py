"""`deadheat check`: the gate."""

from __future__ import annotations

import argparse
import random
import time

from .. import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", nargs="?", default="reference", metavar="TARGET", help=options.TARGET_HELP
    )
    options.add_database(parser)
    parser.add_argument(
        "--engine",
        action="append",
        choices=("model", "contend", "explore", "faults"),
        help="repeatable (default: all)",
    )
    parser.add_argument("--contract", help="(default: all that the target offers)")
    parser.add_argument(
        "--waive", action="append", metavar="INVARIANT", help="do not check it; repeatable"
    )
    options.add_seed(parser)
    parser.add_argument(
        "--actors",
        type=options.whole_number(2, 64),
        default=8,
        metavar="N",
        help="processes that contend; the explorer steps at most three (default: 8)",
    )
    parser.add_argument(
        "--rounds",
        type=options.whole_number(1),
        metavar="N",
        help="contend plays each scenario until its writers have overlapped in this many rounds "
        "(default: 20 or more, by the number of scenarios)",
    )
    options.add_preemptions(parser, 2)
    parser.add_argument(
        "--budget",
        type=options.seconds,
        metavar="SECONDS",
        help="stop after this long; a run that is cut short is inconclusive",
    )
    parser.add_argument(
        "--server-crashes",
        type=options.whole_number(0),
        default=0,
        metavar="N",
        help="also crash a private PostgreSQL server N times under contention (default: 0)",
    )
    options.add_reach(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    from ...models.contracts import find_contract
    from ...models.result import ENGINES
    from ...stress.context import Settings
    from ..gate import caveat, plan, plan_crashes, unmet_requests
    from ..session import Session

    seed = random.randrange(1_000_000) if args.seed is None else args.seed
    settings = Settings(seed, args.actors, args.preemptions, args.rounds)
    with Session("check", args, seed) as session:
        inspected = session.examine(
            args.target,
            args.db or (),
            args.waive or (),
            args.contract and find_contract(args.contract),
        )
        jobs = plan(inspected, args.engine or ENGINES, settings)
        session.reasons += unmet_requests(jobs) if args.engine else []
        jobs += plan_crashes(inspected, args.server_crashes, settings)
        session.run(jobs, None if args.budget is None else started + args.budget)
    result = session.result()
    if result.verdict == "pass":
        result.caveat = caveat(result.runs)
    return options.deliver(result, args)
