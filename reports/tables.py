"""The tables that the HTML report and the Markdown summary share, as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..models.contracts import INVARIANTS
from ..models.load import LoadStep
from ..models.result import Result, Run
from .lanes import both_ends

#: So that a status can be told from the others without colour.
MARKS = {
    **dict.fromkeys(("pass", "held", "caught"), "✓"),
    **dict.fromkeys(("fail", "violated", "missed"), "✗"),
    **dict.fromkeys(("waived", "not-checked"), "–"),
    "inconclusive": "?",
}
_MOST_ROWS = 200


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The columns that hold figures.
    figures: Sequence[str] = ()


def _table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], figures: Sequence[str] = ()
) -> Table:
    shown = [
        [f"… {row:,} more", *[""] * (len(columns) - 1)] if isinstance(row, int) else row
        for row in both_ends(list(rows), _MOST_ROWS)
    ]
    return Table(title, columns, shown, figures)


def verdicts(result: Result) -> Table:
    """A row for each regression, or else for each invariant."""
    if result.command == "regressions":
        return _table(
            "Regressions",
            ("regression", "status", "breaks", "engines", "seconds"),
            (
                (
                    each.name,
                    each.status,
                    each.breaks,
                    ", ".join(each.engines),
                    f"{each.seconds:.1f}",
                )
                for each in result.regressions
            ),
            ("seconds",),
        )
    return _table(
        "Invariants",
        ("invariant", "status", "meaning", "evidence"),
        (
            (name, status, _meaning(name), result.evidence.get(name, "").partition("\n")[0])
            for name, status in result.invariants.items()
        ),
    )


def _meaning(name: str) -> str:
    return INVARIANTS[name].meaning if name in INVARIANTS else ""


def runs(result: Result) -> Table:
    figures = ("seconds", "operations", "overlapped")
    columns = ("engine", "contract", "database", *figures, "covered")
    return _table("Runs", columns, map(_run, result.runs), figures)


def _run(run: Run) -> list[str]:
    remarks = (
        run.covered,
        run.not_checked and f"Not checked: {run.not_checked}",
        run.inconclusive and f"Not settled: {run.inconclusive}",
    )
    figures = (f"{run.seconds:.1f}", f"{run.operations:,}", f"{run.overlapped:,}")
    return [run.engine, run.contract, run.database, *figures, ". ".join(filter(None, remarks))]


def load(result: Result) -> Table:
    figures = (
        *("claimers", "operations", "per second", "won per second"),
        *("p50 ms", "p95 ms", "p99 ms", "max ms", "overlap", "evenness", "lock waits", "errors"),
    )
    return _table("Load", ("database", "workload", *figures), map(_step, result.load), figures)


def _step(step: LoadStep) -> list[str]:
    return [
        step.database,
        workload(step) + (f", run {step.repeat}" if step.repeat > 1 else ""),
        *(f"{n:,.0f}" for n in (step.claimers, step.operations, step.per_second)),
        f"{step.won_per_second:,.0f}",
        *(f"{ms:,.2f}" for ms in (step.p50_ms, step.p95_ms, step.p99_ms, step.max_ms)),
        f"{step.overlap:.0%}",
        "" if step.fairness is None else f"{step.fairness:.2f}",
        "" if step.lock_waits is None else f"{step.lock_waits.mean:.1f}",
        f"{sum(step.errors.values()):,}",
    ]


def workload(step: LoadStep) -> str:
    return step.workload + (f" at {step.rate:g} a second" if step.rate else "")


def notes(result: Result) -> list[str]:
    """With the load steps' warnings, each given once with the steps that it is about."""
    warnings: dict[tuple[str, str], dict[str, None]] = {}
    for step in result.load:
        for warning in step.warnings:
            warnings.setdefault((step.database, warning), {})[str(step.claimers)] = None
    return [
        *([f"In this pass, {result.caveat}."] if result.caveat else []),
        *result.notes,
        *(
            f"On {database}, at {', '.join(claimers)}: {warning}"
            for (database, warning), claimers in warnings.items()
        ),
    ]
