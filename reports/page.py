"""A result as one HTML page that needs no script and no network."""

from __future__ import annotations

import textwrap
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..models.result import Finding, Result
from . import charts, findings, lanes, tables
from .text import both_ends, for_a_file, operation_text


def render(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_finalized,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, lanes=lanes, findings=findings, tables=tables)
    environment.filters.update(both_ends=both_ends, operation_text=operation_text, sql=_tidy_sql)
    return environment.get_template("report.html").render(result=result, found=_findings(result))


def _findings(result: Result) -> list[tuple[str, Finding, bool]]:
    """Each with the invariant or regression that it is for, and whether it starts unfolded."""
    if result.command == "regressions":
        return [
            (outcome.name, finding, len(result.regressions) <= 3)
            for outcome in result.regressions
            for finding in findings.findings_for(result, outcome.name)
        ]
    groups = list(findings.clearest(result.findings))
    return [(best.invariant, best, not best.folded_under) for best, _ in groups] + [
        (other.invariant, other, False) for _, others in groups for other in others
    ]


def _finalized(value: object) -> object:
    """Every value passes through here before it is escaped."""
    return for_a_file(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _tidy_sql(sql: str) -> str:
    """A recorded statement is stripped, so only its later lines still have their indentation."""
    first, _, rest = sql.replace("\r\n", "\n").expandtabs(4).partition("\n")
    return f"{first}\n{textwrap.dedent(rest)}".rstrip()
