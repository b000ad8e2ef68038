"""`deadheat load`: Locust claimers, with every outcome checked."""

from __future__ import annotations

import argparse
import math
import shutil
import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ...models.contracts import CONTRACTS
from ...models.errors import UsageError
from ...models.load import WORKLOADS, LoadStep
from .. import options

if TYPE_CHECKING:
    from ...stress.load.sweep import Sweep
    from ...targets.environment import InspectedTarget
    from ...targets.target import Target

_MOST_CLAIMERS = 10_000
_MOST_CONNECTIONS = 1100
_LOOPBACK, _PORT = "127.0.0.1", 5557


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", nargs="?", default="reference", metavar="TARGET", help=options.TARGET_HELP
    )
    options.add_database(parser)
    add = parser.add_argument
    add("--workload", choices=WORKLOADS, help="(default: herd; hot-chat if there is no claim)")
    add("--claimers", type=_counts, default=[1, 4, 16], metavar="N,N,…", help="(default: 1,4,16)")
    add("--duration", type=options.seconds, default=5.0, metavar="S", help="a step's (default: 5)")
    add("--warmup", type=_warmup, metavar="S", help="(default: a quarter of the duration, up to 2)")
    add("--repeats", type=options.whole_number(1), default=1, metavar="N", help="of the sweep")
    add("--rate", type=_positive, metavar="N", help="claims or writes a second, of all claimers")
    add("--waive", action="append", metavar="INVARIANT", help="do not check it; repeatable")
    add("--isolate", action="store_true", help="give each claimer's store a process of its own")
    add("--no-fsync", action="store_true", help="run the private PostgreSQL without durability")
    options.add_reach(parser)
    options.add_output(parser)
    add = parser.add_argument_group("limits; a step that misses one exits 1").add_argument
    add("--max-p99", type=_positive, metavar="MS")
    add("--min-rate", type=_positive, metavar="N", help="operations a second")
    add = parser.add_argument_group("workers").add_argument
    port = options.whole_number(0, 65535)
    add(
        "--processes",
        type=options.whole_number(1, 256),
        metavar="N",
        help="workers to start here (default: 1, or none with --expect-workers)",
    )
    add("--expect-workers", type=options.whole_number(1), metavar="N", help="started elsewhere")
    add("--expect-workers-max-wait", type=options.seconds, default=120.0, metavar="S")
    add("--master-bind-host", metavar="HOST", help=f"(default: {_LOOPBACK})")
    add("--master-bind-port", type=port, metavar="PORT", help=f"(default: {_PORT})")
    add("--worker", action="store_true", help="work for a master that was started elsewhere")
    add("--master-host", metavar="HOST", help=f"with --worker (default: {_LOOPBACK})")
    add("--master-port", type=port, metavar="PORT", help=f"with --worker (default: {_PORT})")


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(options.whole_number(1, _MOST_CLAIMERS), text.split(","))))


def _positive(text: str) -> float:
    try:
        if 0 < (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _warmup(text: str) -> float:
    return 0.0 if text in ("0", "0.0") else options.seconds(text)


def run(args: argparse.Namespace) -> int:
    from ...models.profile import Profile
    from ...models.result import NOTHING_CONTENDED, ONLY_SAMPLED, conclude
    from ...reports.files import prepare_folder
    from ...reports.text import printable
    from ...stress.context import Settings
    from ...stress.load.findings import missed_limits
    from ...stress.load.sweep import Course, Sweep
    from ...targets.secrets import hide
    from ...targets.stores.store import TargetDied
    from ..naming import REFERENCE, resolve_target
    from ..replay_file import write_replays
    from ..signals import ignore_signals

    target = resolve_target(args.target, args.header or ())
    _check_roles(args)
    if args.worker:
        return _work(args, target)
    prepare_folder(args.out)
    warmup = min(args.duration / 4, 2) if args.warmup is None else args.warmup
    course = Course(args.claimers, args.duration, warmup, args.out, args.repeats, args.rate)
    live = _Live()
    sweep, mistake = Sweep(course, live.progress, live.step), None
    with ExitStack() as stack:
        try:
            _lead(args, target, sweep, stack, live)
        except KeyboardInterrupt:
            sweep.reasons.append(options.INTERRUPTED)
        except UsageError as error:
            died = isinstance(error, TargetDied) and sweep.begun
            if not (died or sweep.steps or sweep.findings):
                raise
            sweep.reasons.append(hide(str(error)))
            live.say(f"deadheat: {printable(sweep.reasons[-1], lines=True)}")
            mistake = not died
        finally:
            ignore_signals()
            live.clear()
    inspected, findings = sweep.inspected, list(sweep.findings.values())
    notes: list[str] = []
    if inspected is not None:
        notes += [*inspected.hints, *write_replays(findings, inspected, Settings(seed=0), args.out)]
        if inspected.skipped:
            (notes if args.target == REFERENCE else sweep.reasons).append(inspected.skipped)
    result = conclude(
        "load",
        target.name,
        inspected.profile if inspected else Profile(),
        [CONTRACTS[WORKLOADS[sweep.workload]]],
        list(sweep.runs.values()),
        [*findings, *missed_limits(sweep.steps, args.max_p99, args.min_rate)],
        reasons=sweep.reasons,
        notes=notes,
    )
    result.load = sweep.steps
    if result.verdict == "pass":
        alone = max(args.claimers) == 1
        result.caveat = f"{NOTHING_CONTENDED}: there was one claimer" if alone else ONLY_SAMPLED
    status = options.deliver(result, args)
    return 2 if mistake and result.verdict != "fail" else status


def _check_roles(args: argparse.Namespace) -> None:
    binds = args.master_bind_host is not None or args.master_bind_port is not None
    if args.worker and (args.expect_workers or binds):
        raise UsageError("A --worker is no master. Give it --master-host and --master-port.")
    if not args.worker and (args.master_host is not None or args.master_port is not None):
        raise UsageError("--master-host and --master-port are for a worker. Add --worker.")
    if binds and not args.expect_workers:
        raise UsageError(
            "The master listens only for workers that it expects. Add --expect-workers."
        )


def _lead(
    args: argparse.Namespace, target: Target, sweep: Sweep, stack: ExitStack, live: _Live
) -> None:
    from ...stress.load.preparation import Preparation
    from ...stress.load.swarm import Layout, Swarm
    from ...targets.environment import Environment

    def listening(port: int) -> None:
        if expected:
            live.say(f"Waiting for {expected} worker{'s' * (expected != 1)} on {host}:{port}.")

    if target.kind == "http":
        live.say("The service is written to, and its clock is moved: it must be a test instance.")
    expected, host = args.expect_workers or 0, args.master_bind_host or _LOOPBACK
    layout = Layout(
        target,
        processes=args.processes or (0 if expected else 1),
        expected=expected,
        patience=args.expect_workers_max_wait,
        host=host,
        port=(_PORT if expected else 0) if args.master_bind_port is None else args.master_bind_port,
    )
    # First, so that Locust is imported while the server starts.
    swarm = stack.enter_context(Swarm(layout))
    # A store may keep a few connections, or close one while it opens the next.
    connections = min(max(3 * max(args.claimers) + 20, 300), _MOST_CONNECTIONS)
    env = stack.enter_context(Environment(args.timeout, not args.no_fsync, connections))
    contract = args.workload and CONTRACTS[WORKLOADS[args.workload]]
    inspected = env.examine(target, args.db or (), args.waive or (), contract)
    workload = args.workload or inspected.contracts[0].workloads[0]
    _check_databases(args, inspected)
    preparation = Preparation(env, inspected, workload, args.isolate)
    # Entered before the lab, yet it must end before the lab's server does.
    stack.callback(swarm.end)
    swarm.gather(listening)
    sweep.run(env, inspected, preparation, swarm)


def _check_databases(args: argparse.Namespace, inspected: InspectedTarget) -> None:
    private = any(source.is_ours for source in inspected.sources)
    if args.expect_workers and private:
        raise UsageError(
            "Workers that are started separately cannot reach a private server. Give the master "
            "and each worker --db postgresql://…, or use --processes."
        )
    if args.no_fsync and not private:
        raise UsageError("--no-fsync applies only to --db postgres, the private server. Drop it.")


def _work(args: argparse.Namespace, target: Target) -> int:
    from ...stress.load.swarm import Layout, Swarm
    from ...targets.database_choice import open_databases

    servers = [each for each in args.db or () if "://" in each]
    for url in servers:
        open_databases(url)  # checks the URL, and keeps its password out of the output
    layout = Layout(
        target,
        processes=args.processes or 1,
        host=args.master_host or _LOOPBACK,
        port=args.master_port or _PORT,
        joining=True,
        server=servers[0] if servers else None,
    )
    print(f"Working for the master at {layout.host}:{layout.port}.", file=sys.stderr, flush=True)
    with Swarm(layout) as swarm:
        swarm.serve()
    return 0


class _Live:
    """Progress on stderr: one line that is redrawn on a terminal, and now and then one in a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._phase = ""
        self._shown, self._operations = 0.0, 0

    def progress(self, name: str, phase: str, operations: int) -> None:
        now, line = time.monotonic(), f"{name}: {phase}"
        if phase != self._phase:
            if not self._terminal and phase != "measuring":
                self._phase = phase
                return
        elif now - self._shown < (0.5 if self._terminal else 5) or phase != "measuring":
            return
        else:
            rate = (operations - self._operations) / (now - self._shown)
            line += f", {operations:,} calls so far, {rate:,.0f} a second"
        self._phase, self._shown, self._operations = phase, now, operations
        if self._terminal:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)
        else:
            self.say(line)

    def step(self, step: LoadStep) -> None:
        from ...reports.load_table import step_line

        self.say(step_line(step))

    def say(self, line: str) -> None:
        self.clear()
        print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
