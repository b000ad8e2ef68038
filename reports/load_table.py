"""A load test's figures, and the comparison of two, for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from ..models.load import Change, Latency, LoadStep
from .text import printable

_FIGURES = {"per_second": "ops/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms"}


def load_blocks(steps: Sequence[LoadStep]) -> list[list[str]]:
    groups: dict[tuple[str, ...], list[LoadStep]] = {}
    for step in steps:
        groups.setdefault((step.database, step.workload, step.durability), []).append(step)
    return [block for group in groups.values() for block in _blocks(group)]


def step_line(step: LoadStep) -> str:
    return (
        f"{step.database:9}{step.workload} {step.claimers:>4}: {step.per_second:,.0f} ops/s, "
        f"p99 {_ms(step.p99_ms)} ms, {step.overlap:.0%} overlapped"
    )


def change_lines(changes: Sequence[Change]) -> list[str]:
    rows = [["database", "workload", "claimers", "figure", "old", "new", "change", "allowed", ""]]
    for each in changes:
        rate = each.figure == "per_second"
        rows.append(
            [
                *(printable(each.database), printable(each.workload), str(each.claimers)),
                _FIGURES[each.figure],
                *(f"{value:,.0f}" if rate else _ms(value) for value in (each.old, each.new)),
                f"{each.new / each.old - 1:+.0%}" if each.old else "-",
                f"{(1 / each.allowed if rate else each.allowed) - 1:+.0%}",
                "" if each.status == "same" else each.status,
            ]
        )
    return _aligned(rows)


def _blocks(steps: list[LoadStep]) -> list[list[str]]:
    first = steps[0]
    facts = [f"{first.workload} on {first.database} ({first.durability})"]
    facts += [f"{first.workers} worker{'s' * (first.workers != 1)}, stores in {first.concurrency}"]
    facts += [f"{first.rate:,g} arrivals a second"] if first.rate else []
    totals = [["claimers", "ops/s", "won/s", "overlap", "evenness", "lock waits", "errors"]]
    times = [["claimers", "ms", "p50", "p95", "p99", "max"]]
    remarks: dict[str, list[str]] = {}
    for step in steps:
        name, waits = str(step.claimers), step.lock_waits
        totals.append(
            [
                *(name, f"{step.per_second:,.0f}", f"{step.won_per_second:,.0f}"),
                f"{step.overlap:.0%}",
                "-" if step.fairness is None else f"{step.fairness:.2f}",
                "-" if waits is None else f"{waits.mean:.1f} (max {waits.most})",
                f"{sum(step.errors.values()):,}",
            ]
        )
        overall = Latency(step.operations, step.p50_ms, step.p95_ms, step.p99_ms, step.max_ms)
        apart = {"winners": step.winners, "losers": step.losers} if step.losers else {}
        for label, each in {"all": overall, **apart}.items():
            if each is not None:
                figures = (each.p50_ms, each.p95_ms, each.p99_ms, each.max_ms)
                times.append([name if each is overall else "", label, *map(_ms, figures)])
        errors = ", ".join(f"{count:,} {kind}" for kind, count in step.errors.items())
        for remark in [*step.warnings, *([f"Errors: {errors}."] if errors else [])]:
            remarks.setdefault(remark, []).append(name)
    notes = [
        printable(f"  At {', '.join(dict.fromkeys(names))}: {remark}")
        for remark, names in remarks.items()
    ]
    return [[printable("; ".join(facts)), *_aligned(totals)], _aligned(times), notes]


def _ms(value: float) -> str:
    return f"{value:,.2f}" if value < 100 else f"{value:,.0f}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(cell.rjust(width + 2) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]
