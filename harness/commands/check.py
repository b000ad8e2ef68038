"""`deadheat check`: the gate."""

from __future__ import annotations

import time
from types import SimpleNamespace
from typing import Any

import click

from .. import options
from ..options import whole_number


@click.command(epilog=options.TARGET_HELP)
@options.target
@options.db
@click.option("--engine", type=options.ENGINE, multiple=True, help="Repeatable. By default, all.")
@options.contract
@options.waive
@options.seed
@click.option(
    "--actors",
    type=whole_number(2, 64),
    default=8,
    help="Processes that contend. With 2, the explorer leaves out its scenarios of three actors.",
)
@click.option(
    "--rounds",
    type=whole_number(1),
    help="Contend plays each scenario until its writers have overlapped in this many rounds, or "
    "in a tenth as many for a pair of calls or a large scenario. It gives up after eight times as "
    "many. A long script is played 12 calls at a time, and those count as a round.",
    show_default="20 or more, by the number of scenarios",
)
@click.option(
    "--preemptions",
    type=whole_number(0),
    default=2,
    help="The explorer tries every schedule with up to this many, of up to three actors.",
)
@click.option(
    "--scenario",
    default="",
    metavar="TEXT",
    help="Only the scenarios with this in their name, as a finding's heading gives it. This leaves "
    "out the model engine.",
)
@click.option("--fail-fast", is_flag=True, help="Stop once the first finding has been shrunk.")
@options.budget
@click.option(
    "--server-crashes",
    type=whole_number(0),
    default=0,
    help="Also crash a private server this many times under contention.",
)
@options.header
@options.allow
@options.timeout
@options.out
@options.as_json
def check(**flags: Any) -> int:
    """Check a store against each contract that it offers."""
    started, args = time.monotonic(), SimpleNamespace(**flags)
    from ...models.contracts import find_contract
    from ...models.result import ENGINES
    from ...stress.subjects.store.context import Settings
    from ..check_run import CheckRun
    from ..gate import caveat, plan, plan_crashes, unmet_requests

    settings = Settings(args.seed, args.actors, args.preemptions, args.rounds, args.scenario)
    with CheckRun("check", args.target, args.out, args.timeout, args.seed, args.allow) as check:
        contract = args.contract and find_contract(args.contract)
        inspected = check.examine(args.target, args.db, args.waive, contract, headers=args.header)
        jobs = plan(inspected, args.engine or ENGINES, settings)
        jobs += plan_crashes(inspected, args.server_crashes, settings)
        deadline = None if args.budget is None else started + args.budget
        check.run(jobs, deadline, fail_fast=args.fail_fast)
        check.reasons += unmet_requests(jobs) if args.engine else []
    result = check.result()
    if result.verdict == "pass":
        result.caveat = "only some scenarios were played" if args.scenario else caveat(result.runs)
    return options.deliver(result, args.as_json, args.out)
