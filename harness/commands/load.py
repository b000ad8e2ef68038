"""`deadheat load`: Locust claimers, with every outcome checked."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from ...models.contracts import WORKLOADS, find_contract
from ...models.errors import UsageError
from .. import options
from ..options import number, seconds, whole_number

if TYPE_CHECKING:
    from ...stress.load.sweep import Sweep
    from ...targets.environment import InspectedTarget
    from ...targets.target import Target

_MOST_CLAIMERS = 10_000
_MOST_CONNECTIONS = 1100
_LOOPBACK, _PORT = "127.0.0.1", 5557
_ANY_PORT = whole_number(0, 65535)


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(whole_number(1, _MOST_CLAIMERS), text.split(","))))


def _warmup(text: str) -> float:
    return 0.0 if text in ("0", "0.0") else seconds(text)


@click.command(epilog=options.TARGET_HELP)
@options.target
@options.db
@options.contract
@click.option("--workload", type=click.Choice(WORKLOADS), help="By default, the contract's first.")
@click.option(
    "--claimers", type=_counts, default="1,4,16", metavar="N,N,…", help="A step for each."
)
@click.option(
    "--duration",
    type=seconds,
    default=5,
    help="The measured time of each step. It is longer if two calls for each claimer take longer.",
)
@click.option(
    "--warmup",
    type=_warmup,
    metavar="SECONDS",
    help="The time before that, which is checked but not measured.",
    show_default="duration / 4, up to 2",
)
@click.option("--repeats", type=whole_number(1), default=1, help="Of the whole sweep.")
@click.option(
    "--rate",
    type=number,
    help="Claims, writes or takes (in mix, calls) a second, of all claimers together.",
)
@options.waive
@click.option("--isolate", is_flag=True, help="Give each claimer's store a process of its own.")
@click.option("--no-fsync", is_flag=True, help="Run the private server without durability.")
@options.header
@options.timeout
@options.out
@options.as_json
@click.option("--max-p99", type=number, metavar="MS", help="Exit 1 if a step's p99 is higher.")
@click.option("--min-rate", type=number, help="Exit 1 if a step has fewer operations a second.")
@click.option(
    "--processes",
    type=whole_number(1, 256),
    help="Workers to start here. By default one for every two cores, but no more than 8 or than "
    "half of the claimers; or none with --expect-workers.",
)
@click.option("--expect-workers", type=whole_number(1), help="Workers that are started elsewhere.")
@click.option("--expect-workers-max-wait", type=seconds, default=120)
@click.option("--master-bind-host", metavar="HOST", show_default=_LOOPBACK)
@click.option("--master-bind-port", type=_ANY_PORT, show_default=str(_PORT))
@click.option("--worker", is_flag=True, help="Work for a master that was started elsewhere.")
@click.option("--master-host", metavar="HOST", help="With --worker.", show_default=_LOOPBACK)
@click.option("--master-port", type=_ANY_PORT, help="With --worker.", show_default=str(_PORT))
def load(**flags: Any) -> int:
    """Load-test a store, checking every outcome."""
    from ...models.profile import Profile
    from ...models.result import NOTHING_CONTENDED, ONLY_SAMPLED, conclude
    from ...reports.files import prepare_folder
    from ...reports.load_table import step_line
    from ...reports.progress import say, status_line
    from ...reports.replay_file import write_store_replays
    from ...reports.text import printable
    from ...stress.load.findings import missed_limits
    from ...stress.load.sweep import Sweep
    from ...targets.secrets import hide
    from ...targets.stores.store import TargetDied
    from ..built_in_targets import REFERENCE, resolve_target
    from ..signals import ignore_signals

    args = SimpleNamespace(**flags)
    target = resolve_target(args.target, args.header)
    _check_roles(args)
    args.contract = find_contract(args.contract) if args.contract else WORKLOADS.get(args.workload)
    target = target.held_to(args.contract)
    if args.worker:
        return _work(args, target)
    prepare_folder(args.out)
    warmup = min(args.duration / 4, 2) if args.warmup is None else args.warmup
    mistake = False
    with ExitStack() as stack:
        sweep = Sweep(
            *(args.claimers, args.repeats, args.rate, warmup, args.duration, args.out),
            on_progress=_Progress(stack.enter_context(status_line()), say),
            on_step=lambda step: say(step_line(step)),
        )
        try:
            _lead(args, target, sweep, stack)
        except KeyboardInterrupt:
            sweep.reasons.append(options.INTERRUPTED)
        except UsageError as error:
            died = isinstance(error, TargetDied) and sweep.begun
            if not (died or sweep.steps or sweep.findings):
                raise
            sweep.reasons.append(hide(str(error)))
            say(f"deadheat: {printable(sweep.reasons[-1], lines=True)}")
            mistake = not died
        finally:
            ignore_signals()
    inspected, findings = sweep.inspected, list(sweep.findings.values())
    notes: list[str] = []
    contracts = inspected.contracts[:1] if inspected else []
    if inspected is not None:
        notes += [*inspected.hints, *write_store_replays(findings, inspected, args.out)]
        findings += missed_limits(contracts[0].name, sweep.steps, args.max_p99, args.min_rate)
        if inspected.skipped:
            (notes if args.target == REFERENCE else sweep.reasons).append(inspected.skipped)
    result = conclude(
        "load",
        target.name,
        inspected.profile if inspected else Profile(),
        contracts,
        list(sweep.runs.values()),
        findings,
        reasons=sweep.reasons,
        notes=notes,
    )
    result.load = sweep.steps
    if result.verdict == "pass":
        alone = max(args.claimers) == 1
        result.caveat = f"{NOTHING_CONTENDED}: there was one claimer" if alone else ONLY_SAMPLED
    status = options.deliver(result, args.as_json, args.out)
    return 2 if mistake and result.verdict != "fail" else status


def _check_roles(args: SimpleNamespace) -> None:
    binds = args.master_bind_host is not None or args.master_bind_port is not None
    if args.worker and (args.expect_workers or binds):
        raise UsageError("A --worker is no master. Give it --master-host and --master-port.")
    if not args.worker and (args.master_host is not None or args.master_port is not None):
        raise UsageError("--master-host and --master-port are for a worker. Add --worker.")
    if binds and not args.expect_workers:
        raise UsageError(
            "The master listens only for workers that it expects. Add --expect-workers."
        )


def _lead(args: SimpleNamespace, target: Target, sweep: Sweep, stack: ExitStack) -> None:
    from ...reports.progress import say
    from ...stress.load.locust_process import LocustProcess, default_workers
    from ...stress.load.preparation import Preparation
    from ...stress.load.protocol import Layout
    from ...targets.environment import Environment

    def listening(port: int) -> None:
        if expected:
            say(f"Waiting for {expected} worker{'s' * (expected != 1)} on {host}:{port}.")

    if target.kind == "serve":
        raise UsageError("load does not start a service. Start it yourself, and give its URL.")
    if target.kind == "http":
        say("The service is written to, and its clock is moved: it must be a test instance.")
    expected, host = args.expect_workers or 0, args.master_bind_host or _LOOPBACK
    layout = Layout(
        target,
        contract=args.contract.location if args.contract else "",
        processes=args.processes or (0 if expected else default_workers(max(args.claimers))),
        expected=expected,
        patience=args.expect_workers_max_wait,
        host=host,
        port=(_PORT if expected else 0) if args.master_bind_port is None else args.master_bind_port,
    )
    # First, so that Locust is imported while the server starts.
    locust = stack.enter_context(closing(LocustProcess(layout)))
    # A store may keep a few connections, or close one while it opens the next.
    connections = min(max(3 * max(args.claimers) + 20, 300), _MOST_CONNECTIONS)
    env = stack.enter_context(Environment(args.timeout, not args.no_fsync, connections))
    inspected = env.examine(target, args.db, args.waive, args.contract)
    _check_databases(args, inspected)
    preparation = Preparation(env, inspected, args.workload, args.isolate)
    # It was started before the database server, yet it must also end before that does.
    stack.callback(locust.close)
    locust.await_workers(listening)
    sweep.run(preparation, locust)


def _check_databases(args: SimpleNamespace, inspected: InspectedTarget) -> None:
    private = any(source.is_ours for source in inspected.sources)
    if args.expect_workers and private:
        raise UsageError(
            "Workers that are started separately cannot reach a private server. Give the master "
            "and each worker a server's URL with --db, or use --processes."
        )
    if args.no_fsync and not private:
        raise UsageError(
            "--no-fsync applies only to a private server, as of --db postgres. Drop it."
        )


def _work(args: SimpleNamespace, target: Target) -> int:
    from ...reports.progress import say
    from ...stress.load.locust_process import LocustProcess
    from ...stress.load.protocol import Layout
    from ...targets.database_kinds import open_databases

    servers = [each for each in args.db if "://" in each]
    for url in servers:
        open_databases(url)  # checks the URL, and keeps its password out of the output
    layout = Layout(
        target,
        contract=args.contract.location if args.contract else "",
        processes=args.processes or 1,
        host=args.master_host or _LOOPBACK,
        port=args.master_port or _PORT,
        joining=True,
        server=servers[0] if servers else None,
    )
    say(f"Working for the master at {layout.host}:{layout.port}.")
    with closing(LocustProcess(layout)) as locust:
        locust.serve()
    return 0


class _Progress:
    """On a terminal one line that is redrawn. In a log, a line now and then while it measures."""

    def __init__(self, redraw: Callable[[str], None], say: Callable[[str], None]) -> None:
        self._terminal = sys.stderr.isatty()
        self._show = redraw if self._terminal else say
        self._phase, self._shown, self._operations = "", 0.0, 0

    def __call__(self, name: str, phase: str, operations: int) -> None:
        now, line = time.monotonic(), f"{name}: {phase}"
        if phase == self._phase:
            if phase != "measuring" or now - self._shown < (0.5 if self._terminal else 5):
                return
            rate = (operations - self._operations) / (now - self._shown)
            line += f", {operations:,} calls so far, {rate:,.0f} a second"
        self._phase, self._shown, self._operations = phase, now, operations
        if self._terminal or phase == "measuring":
            self._show(line)
