"""`deadheat verify`: judge a history that was recorded elsewhere."""

from __future__ import annotations

import gc
import time
from pathlib import Path

import click

from .. import options


@click.command()
@click.argument("files", type=options.PATH, nargs=-1, required=True, metavar="HISTORY...")
@options.contract
@options.as_json
def verify(files: list[Path], contract: str | None, as_json: bool) -> int:
    """Judge a recorded history.

    HISTORY is a file of JSON lines, plain or gzip, or - for stdin. Several are one history.
    """
    from ...models.contracts import find_contract
    from ...models.history_file import read_history
    from ...models.result import NOTHING_CONTENDED, Finding, Run, conclude

    # Nothing here forms a cycle, and the collector would walk a large history again and again.
    gc.disable()
    started = time.monotonic()
    given = find_contract(contract) if contract else None
    history = read_history(*dict.fromkeys(files), contract=given)
    name, operations = history.contract.name, history.operations
    judgement = history.contract.judge(history.profile, operations)
    run = Run("verify", name, "")
    run.record(history.contract, operations, judgement)
    run.seconds = round(time.monotonic() - started, 3)
    findings = [
        Finding(each.invariant, "verify", each.reason, None, name, operations=each.operations)
        for each in judgement.violations.values()
    ]
    result = conclude(
        "verify",
        " ".join(map(str, files)),
        history.profile,
        [history.contract],
        [run],
        findings,
        reasons=history.doubts,
        notes=history.notes,
    )
    if result.verdict == "pass" and all(op.actor == operations[0].actor for op in operations):
        result.caveat = f"{NOTHING_CONTENDED}: the history has one actor"
    return options.deliver(result, as_json)
