"""A result's tables as plain text, for the terminal, the HTML report and the Markdown summary."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import rich.table
from rich.console import Console
from rich.text import Text

from ..models.contracts import INVARIANTS
from ..models.load import Latency, LoadStep
from ..models.result import ENGINES, RegressionOutcome, Result, Route, Run
from .findings import at_route, is_limit
from .text import both_ends, grouped_by

#: So that a status can be told from the others without colour.
MARKS = {
    **dict.fromkeys(("pass", "held", "caught", "raced"), "✓"),
    **dict.fromkeys(("fail", "violated", "missed"), "✗"),
    **dict.fromkeys(("waived", "not-checked", "only read", "accepted"), "–"),
    **dict.fromkeys(("inconclusive", "not raced"), "?"),
}
_MOST_ROWS = 200
#: How `conclude` words a note or a reason of one run.
_OF_A_PAIR = re.compile(r"([^:.]+ with [^:.]+): (.*)", re.DOTALL)
_OF_A_RUN = re.compile(rf"({'|'.join(ENGINES)}) \((\w+), (\w+)\): (.*)", re.DOTALL)
_FIGURE = re.compile(r"([-+]?[\d,.]+%?( \(max \d+\))?)?")


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    #: The columns that hold figures, which are aligned on the right.
    figures: list[str]


def table(title: str, records: Iterable[dict[str, str]]) -> Table:
    """Each record has the cells of one row, by column."""
    records = list(records)
    columns = list(records[0]) if records else []
    figures = [name for name in columns if all(_FIGURE.fullmatch(each[name]) for each in records)]
    rows = [
        [f"… {row:,} more", *[""] * (len(columns) - 1)] if isinstance(row, int) else [*row.values()]
        for row in both_ends(records, _MOST_ROWS)
    ]
    return Table(title, columns, rows, figures)


def aligned(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """No cell is cut, wrapped or read as markup. `right` has the columns to align on the right."""
    grid = rich.table.Table.grid(padding=(0, 2, 0, 0))
    for row in rows:
        grid.add_row(*map(Text, row))
    for index, column in enumerate(grid.columns):
        column.justify = "right" if index in right else "left"
    Console(file=(text := io.StringIO()), width=10**6, color_system=None).print(grid)
    return [line.rstrip() for line in text.getvalue().splitlines()] if grid.rows else []


def summary(result: Result) -> str:
    """The table of verdicts in one sentence."""
    if result.command == "regressions":
        caught = sum(outcome.status == "caught" for outcome in result.regressions)
        return f"Caught {caught} of {len(result.regressions)} regressions."
    statuses = list(result.invariants.values())
    counts = [
        f"{statuses.count(status)} {status.replace('-', ' ')}"
        for status in ("violated", "held", "waived", "not-checked")
        if status in statuses
    ]
    limits = ", ".join(dict.fromkeys(f.invariant for f in result.findings if is_limit(f)))
    missed = f" Limits missed: {limits}." if limits else ""
    return f"Invariants: {', '.join(counts) or 'none checked'}.{missed}"


def verdicts(result: Result) -> Table:
    """A row for each regression, or else for each invariant."""
    if result.command == "regressions":
        return table("Regressions", map(_regression, result.regressions))
    return table("Invariants", (_invariant(result, name) for name in result.invariants))


def _regression(outcome: RegressionOutcome) -> dict[str, str]:
    return {
        "regression": outcome.name,
        "status": outcome.status,
        "breaks": outcome.breaks,
        "engines": ", ".join(outcome.engines),
        "seconds": f"{outcome.seconds:.1f}",
    }


def _invariant(result: Result, name: str) -> dict[str, str]:
    return {
        "invariant": name,
        "status": result.invariants[name],
        "meaning": INVARIANTS[name].meaning if name in INVARIANTS else "",
        "evidence": result.evidence.get(name, "").partition("\n")[0],
    }


def routes(result: Result) -> Table:
    """Those with a finding first, and those that only read last."""
    order = ["violated", "accepted", "not raced", "raced", "only read"]
    rows = [_route(result, each) for each in result.routes]
    return table("Routes", sorted(rows, key=lambda row: order.index(row["status"])))


def _route(result: Result, route: Route) -> dict[str, str]:
    found, known = (at_route(route.name, each) for each in (result.findings, result.accepted))
    return {
        "route": route.name,
        "status": "violated" if found else "accepted" if known else route.status,
        "lines": "; ".join(dict.fromkeys(it.source for it in (*found, *known) if it.source)),
        "left out": route.reason,
    }


def accepted(result: Result) -> Table:
    leads = (each for each in result.accepted if not each.folded_under)
    return table(
        "Accepted findings",
        (
            {"finding": it.summary.partition("\n")[0], "line": it.source, "reason": it.reason}
            for it in leads
        ),
    )


def runs(result: Result) -> Table:
    return table("Runs", map(_run, result.runs))


def _run(run: Run) -> dict[str, str]:
    remarks = (
        run.covered,
        run.not_checked and f"Not checked: {run.not_checked}",
        run.inconclusive and f"Not settled: {run.inconclusive}",
    )
    return {
        "engine": run.engine,
        "contract": run.contract,
        "database": run.database,
        "seconds": f"{run.seconds:.1f}",
        "operations": f"{run.operations:,}",
        "overlapped": f"{run.overlapped:,}",
        "covered": ". ".join(filter(None, remarks)),
    }


def coverage(run: Run) -> str:
    """What an exploration covered, for its `covered`."""
    text = f"{run.schedules:,} schedules of {run.scenarios} scenario{'s' * (run.scenarios != 1)}"
    return text + _reach(run) + f"; {run.dropped:,} duplicate pairs dropped" * bool(run.dropped)


def _reach(run: Run) -> str:
    if run.exhaustive:
        return ": all there are"
    if run.inconclusive or run.preemptions is None:
        return ""
    bound = f"{run.preemptions} preemption{'s' * (run.preemptions != 1)}"
    if run.bursts:
        stepped = f"those with up to {bound} that could be stepped"
        return f": {stepped}; and {run.bursts:,} bursts, to sample the others"
    text = f": {run.exhausted} searched fully, the rest up to {bound}"
    return text + " (see the notes)" * bool(run.missed or run.gaps)


def load(result: Result) -> Table:
    return table("Load", map(load_step, result.load))


def workload_figures(steps: Sequence[LoadStep]) -> Table:
    """The workloads' own figures. It has no rows if no step has any."""
    names = dict.fromkeys(name for step in steps for name in step.figures)
    rows = (_place(step) | figure_cells(step, names) for step in steps if step.figures)
    return table("Workload", rows)


def figure_cells(step: LoadStep, names: Iterable[str]) -> dict[str, str]:
    return {name.replace("_", " "): _figure(name, step.figures.get(name)) for name in names}


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return ""
    if name.endswith("_share"):
        return f"{value:.1%}"
    whole = name.endswith("_per_second") or (value % 1 == 0 and not name.endswith("_ms"))
    return f"{value:,.{0 if whole else 2}f}"


def _place(step: LoadStep) -> dict[str, str]:
    return {
        "database": step.database,
        "workload": workload(step) + (f", run {step.repeat}" if step.repeat > 1 else ""),
        "claimers": f"{step.claimers:,}",
    }


def load_step(step: LoadStep) -> dict[str, str]:
    waits = step.lock_waits
    return {
        **_place(step),
        "operations": f"{step.operations:,}",
        "per second": f"{step.per_second:,.0f}",
        "won per second": f"{step.won_per_second:,.0f}",
        **latencies(step),
        "p50 ms in the store": f"{step.in_store.p50_ms:,.2f}" if step.in_store else "",
        "overlap": f"{step.overlap:.0%}",
        "evenness": "" if step.fairness is None else f"{step.fairness:.2f}",
        "lock waits": "" if waits is None else f"{waits.mean:.1f} (max {waits.most})",
        "errors": f"{sum(step.errors.values()):,}",
    }


def latencies(of: LoadStep | Latency) -> dict[str, str]:
    return {f"{p} ms": f"{getattr(of, f'{p}_ms'):,.2f}" for p in ("p50", "p95", "p99", "max")}


def workload(step: LoadStep) -> str:
    return step.workload + (f" at {step.rate:g} a second" if step.rate else "")


def notes(result: Result) -> list[str]:
    caveat = [f"In this pass, {result.caveat}."] if result.caveat else []
    return [*caveat, *each_once(result.notes), *load_warnings(result.load)]


def each_once(remarks: Iterable[str]) -> list[str]:
    """Notes or reasons. What several runs of one engine say alike becomes one, which names them."""
    places: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for remark in _pairs_together(remarks):
        if of_a_run := _OF_A_RUN.fullmatch(remark):
            engine, contract, database, text = of_a_run.groups()
            places.setdefault((engine, text), []).append((contract, database))
        else:
            places.setdefault(("", remark), [])
    return [
        f"{engine} ({_places(runs)}): {text}" if runs else text
        for (engine, text), runs in places.items()
    ]


def _pairs_together(remarks: Iterable[str]) -> Iterator[str]:
    """What is said alike of several pairs of requests is said once, after all their names."""
    parts = [it.groups() if (it := _OF_A_PAIR.fullmatch(each)) else ("", each) for each in remarks]
    for same in grouped_by(parts, lambda part: part[1]):
        names = "; ".join(dict.fromkeys(name for name, _ in same if name))
        yield f"{names}: {same[0][1]}" if names else same[0][1]


def _places(runs: Sequence[tuple[str, str]]) -> str:
    """Contracts and their databases, such as `claims and queue, sqlite and postgres`."""
    contracts: dict[str, list[str]] = {}
    for same in grouped_by(runs, lambda run: run[0]):
        databases = " and ".join(database for _, database in same)
        contracts.setdefault(databases, []).append(same[0][0])
    return "; ".join(f"{' and '.join(names)}, {where}" for where, names in contracts.items())


def load_warnings(steps: Sequence[LoadStep]) -> list[str]:
    """Each once, with the numbers of claimers of the steps that it is about."""
    warnings: dict[tuple[str, str], dict[str, None]] = {}
    for step in steps:
        errors = ", ".join(f"{count:,} {kind}" for kind, count in step.errors.items())
        for warning in [*step.warnings, *([f"Errors: {errors}."] if errors else [])]:
            warnings.setdefault((step.database, warning), {})[str(step.claimers)] = None
    return [
        f"On {database}, at {', '.join(claimers)}: {warning}"
        for (database, warning), claimers in warnings.items()
    ]
