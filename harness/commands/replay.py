"""`deadheat replay`: is a finding still there?"""

from __future__ import annotations

import shlex
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from .. import options


@click.command()
@click.argument("file", type=options.PATH)
@click.argument("target", required=False)
@options.contract
@options.db
@click.option(
    "--preemptions",
    type=options.whole_number(0),
    help="The explorer tries every schedule with up to this many.",
    show_default="the file's, and at least 2",
)
@options.header
@options.fresh_setup
@options.allow
@options.timeout
@options.out
@options.as_json
def replay(**flags: Any) -> int:
    """Play the finding in a replay file again, and exit 0 once it is fixed.

    TARGET is as for `check`. It is needed unless the file names the reference or a regression.
    For a finding of `race`, it is the race file.
    """
    from ...models.contracts import CONTRACTS, find_contract
    from ...models.errors import UsageError
    from ...models.result import Run
    from ...reports.progress import say
    from ...reports.replay_file import command_for, is_of_a_race, read_store_replay
    from ...reports.text import printable
    from ...stress.subjects.store.context import Settings
    from ...stress.subjects.store.replay import fitted, run_replay
    from ..built_in_targets import is_built_in
    from ..check_run import CheckRun
    from ..gate import plan_crashes
    from ..jobs import Job

    args = SimpleNamespace(**flags)
    # A pipe can be read only once.
    if args.target is not None and args.file.is_file() and is_of_a_race(args.file):
        return _replay_race(args)
    given = args.contract and find_contract(args.contract)
    replay = read_store_replay(args.file, given)
    if args.target is None and not is_built_in(replay.target):
        raise UsageError(
            f"{args.file} was found on {replay.target}. A file cannot choose what code runs, so "
            f"name the target yourself: deadheat replay {shlex.quote(str(args.file))} TARGET"
        )
    say(printable(f"Replaying {replay.invariant}, found on {replay.target}."))
    bound = max(replay.preemptions, 2) if args.preemptions is None else args.preemptions
    contract, name = given or CONTRACTS[replay.scenario.contract], args.target or replay.target
    with CheckRun("replay", name, args.out, args.timeout, replay.seed, args.allow) as check:
        inspected = check.examine(
            name, args.db, replay.waive, contract, replay.database, args.header
        )
        if not inspected.profile.holds(replay.invariant):
            check.reasons.append(
                f"The target no longer promises {replay.invariant}, so that was not checked."
            )
        if replay.one_process and not inspected.profile.concurrent:
            check.notes.append("The target is not concurrent, so each actor had an instance.")
        shared = replay.one_process and inspected.profile.concurrent
        shared &= inspected.target.kind != "http"
        settings = Settings(replay.seed, preemptions=bound, one_process=shared)
        scenarios = [
            fitted(scenario, inspected, replay.ttl)
            for scenario in filter(None, (replay.scenario, replay.shrunk_from))
        ]
        work = partial(
            run_replay,
            scenarios=scenarios,
            schedule=replay.schedule,
            fault=replay.fault,
            beyond_explorer=replay.beyond_explorer,
        )
        jobs = [
            Job(inspected, source, settings, Run(replay.engine, contract.name, source.kind), work)
            for source in inspected.sources
        ]
        if replay.server_crashes > 0:
            crashes = min(max(replay.server_crashes, 5), 50)
            jobs = plan_crashes(inspected, crashes, settings, scenarios[0])
        check.run(jobs)
    result = check.result(replaying=True)
    for finding in result.findings:
        finding.replay = str(args.file)
        finding.command = options.with_allow(
            command_for(args.file, result.target, contract), args.allow
        )
    return options.deliver(result, args.as_json, args.out)


def _replay_race(args: SimpleNamespace) -> int:
    from ..race_run import run_race_file

    return run_race_file(
        Path(args.target),
        db=args.db,
        allow=args.allow,
        preemptions=2 if args.preemptions is None else args.preemptions,
        timeout=args.timeout,
        out=args.out,
        as_json=args.as_json,
        replay_path=args.file,
        fresh_setup=args.fresh_setup,
    )
