"""`deadheat verify`: judge a history that was recorded elsewhere."""

from __future__ import annotations

import argparse
import gc
import time
from pathlib import Path

from .. import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "history",
        type=Path,
        nargs="+",
        metavar="HISTORY",
        help="a file of JSON lines, plain or gzip, or - for stdin; several are one history",
    )
    parser.add_argument("--contract")
    options.add_output(parser, out=False)


def run(args: argparse.Namespace) -> int:
    from ...models.contracts import find_contract
    from ...models.history_file import read_history
    from ...models.result import NOTHING_CONTENDED, Finding, Run, conclude

    # Nothing here forms a cycle, and the collector would walk a large history again and again.
    gc.disable()
    started = time.monotonic()
    history = read_history(
        *dict.fromkeys(args.history), contract=args.contract and find_contract(args.contract)
    )
    contract, operations = history.contract, history.operations
    judgement = contract.judge(history.profile, operations)
    run = Run("verify", contract.name, "")
    run.record(contract, operations, judgement)
    run.seconds = round(time.monotonic() - started, 3)
    findings = [
        Finding(
            each.invariant, "verify", each.reason, None, contract.name, operations=each.operations
        )
        for each in judgement.violations.values()
    ]
    result = conclude(
        "verify",
        " ".join(map(str, args.history)),
        history.profile,
        [contract],
        [run],
        findings,
        reasons=history.doubts,
        notes=history.notes,
    )
    if result.verdict == "pass" and all(op.actor == operations[0].actor for op in operations):
        result.caveat = f"{NOTHING_CONTENDED}: the history has one actor"
    return options.deliver(result, args)
