"""A load test's figures, and the comparison of two, for the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..models.load import Change, LoadStep
from . import tables
from .text import grouped_by, printable

_TOTALS = ("per second", "won per second", "overlap", "evenness", "lock waits", "errors")
_FIGURES = {"per_second": "ops/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms"}


def load_blocks(steps: Sequence[LoadStep]) -> Iterator[list[str]]:
    """One table of all the figures would be too wide, so the latencies have their own."""
    for group in grouped_by(steps, lambda step: (step.database, step.workload, step.durability)):
        first = group[0]
        heading = (
            f"{tables.workload(first)} on {first.database} ({first.durability}); {first.workers} "
            f"worker{'s' * (first.workers != 1)}, stores in {first.concurrency}"
        )
        cells = map(tables.load_step, group)
        totals = ({name: row[name] for name in ("claimers", *_TOTALS)} for row in cells)
        yield [printable(heading), *_lines(totals)]
        if names := dict.fromkeys(name for step in group for name in step.figures):
            yield _lines(
                {"claimers": f"{step.claimers:,}", **tables.figure_cells(step, names)}
                for step in group
            )
        yield _lines(row for step in group for row in _latency_rows(step))
        yield [printable(f"  {warning}") for warning in tables.load_warnings(group)]


def _latency_rows(step: LoadStep) -> Iterator[dict[str, str]]:
    yield {"claimers": f"{step.claimers:,}", "calls": "all", **tables.latencies(step)}
    for calls, latency in (("winners", step.winners), ("losers", step.losers)):
        if latency and step.losers:
            yield {"claimers": "", "calls": calls, **tables.latencies(latency)}
    if step.in_store and step.in_generator and (step.in_generator.max_ms or step.rate):
        yield {"claimers": "", "calls": "in the store", **tables.latencies(step.in_store)}
        yield {"claimers": "", "calls": "in the generator", **tables.latencies(step.in_generator)}


def step_line(step: LoadStep) -> str:
    return (
        f"{step.database:9}{step.workload} {step.claimers:>4}: {step.per_second:,.0f} ops/s, "
        f"p99 {step.p99_ms:,.2f} ms, {step.overlap:.0%} overlapped"
        + ", limited by the generator"
        * step.generator_limited
    )


def change_lines(changes: Sequence[Change]) -> list[str]:
    return _lines(map(_change, changes))


def _change(change: Change) -> dict[str, str]:
    rate = change.figure == "per_second"
    return {
        "database": change.database,
        "workload": change.workload,
        "claimers": str(change.claimers),
        "figure": _FIGURES[change.figure],
        "old": f"{change.old:,.{0 if rate else 2}f}",
        "new": f"{change.new:,.{0 if rate else 2}f}",
        "change": f"{change.new / change.old - 1:+.0%}" if change.old else "",
        "allowed": f"{(1 / change.allowed if rate else change.allowed) - 1:+.0%}",
        "": "" if change.status == "same" else change.status,
    }


def _lines(records: Iterable[dict[str, str]]) -> list[str]:
    _, columns, rows, figures = tables.table("", records)
    cells = ([*map(printable, row)] for row in (columns, *rows))
    return [f"  {line}" for line in tables.aligned(cells, [*map(columns.index, figures)])]
