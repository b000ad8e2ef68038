"""`deadheat verify`: judge a history that was recorded elsewhere."""

from __future__ import annotations

import argparse
import gc
import time
from pathlib import Path

from .. import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("history", type=Path, metavar="HISTORY", help="a file of JSON lines")
    options.add_output(parser, out=False)


def run(args: argparse.Namespace) -> int:
    from ...models.checker import judge
    from ...models.history_file import read_history
    from ...models.result import Finding, Run, conclude

    # Nothing here forms a cycle, and the collector would walk a large history again and again.
    gc.disable()
    started = time.monotonic()
    contract, profile, lines = read_history(args.history)
    operations = list(lines)
    judgement = judge(contract, profile, operations)
    run = Run("verify", contract, "")
    run.record(operations, judgement)
    run.seconds = round(time.monotonic() - started, 3)
    findings = [
        Finding(each.invariant, "verify", each.reason, None, contract, operations=each.operations)
        for each in judgement.violations.values()
    ]
    target = str(args.history)
    result = conclude("verify", target, profile, [contract], [run], findings, lenient=True)
    return options.deliver(result, args)
